import os
import subprocess
import sys

from demo.stack import TOOLS


def test_tour_shows_each_step_within_80_columns():
    demo = subprocess.run(
        [sys.executable, "-W", "error", "-m", "demo"],
        cwd=TOOLS.parent.parent,
        env={**os.environ, "COLUMNS": "80", "PYTHONUTF8": "1", "TTY_COMPATIBLE": "0"},
        capture_output=True,
        encoding="utf-8",
        timeout=120,
    )
    assert (demo.returncode, demo.stderr) == (0, "")
    assert "…" not in demo.stdout  # what a table puts in place of text that does not fit

    rest = " ".join(demo.stdout.split())
    for expected in [
        "admin, booking-system, hotel-management, my-bookings",
        "book-hotel check_in, check_out, hotel_id",
        "Nachtfalter Rooms Zürich Budget 95.00",
        "✓ Booked room 1 at Nachtfalter Rooms",
        "= Not sent again",
        "✗ This guest has no booking with that id",
        "✓ Cancelled room 1 at Nachtfalter Rooms",
        "✗ SelectionError",
        "120,000 rows, too many to show",
        '["location","chf"] ["Zürich",',
        "tokens. The rows would have taken",
    ]:
        assert expected in rest
        rest = rest.partition(expected)[2]
