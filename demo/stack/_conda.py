"""A script that installs a conda-forge package in a folder."""

import asyncio
import signal
import sys
from pathlib import Path

import rattler


async def fetch(spec: str, prefix: Path) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        [spec],
        gateway=rattler.Gateway(cache_dir=prefix.parent / "index", show_progress=True),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=prefix.parent / "packages", show_progress=True)
    print(file=sys.stderr)  # the progress bars leave their line open


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # no traceback for Ctrl-C
    try:
        asyncio.run(fetch(sys.argv[1], Path(sys.argv[2])))
    except Exception as error:  # rattler's errors share no base class
        sys.exit(str(error))
