"""The servers that every contender is timed against."""

import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import psycopg

from demo.stack import hotel_stack
from tests.support.lab import lab, param, tool, toolset

SCHEMA = """
CREATE TABLE stays AS
SELECT g AS id, 'Hotel ' || (ARRAY['Alpenblick', 'du Lac', 'Krone', 'Bellevue', 'zur Post'])[g % 5 + 1] AS name,
       (ARRAY['Basel', 'Zürich', 'Bern'])[g % 3 + 1] AS city,
       (ARRAY['Budget', 'Midscale', 'Luxury'])[g % 3 + 1] AS tier, date '2030-01-01' + g % 300 AS check_in,
       date '2030-01-04' + g % 300 AS check_out, g % 2 = 0 AS booked
FROM generate_series(1, 200000) g;
CREATE INDEX ON stays (id);
ANALYZE stays;
"""
SHAPES = {
    "rows": "SELECT * FROM stays WHERE id <= $1",
    "wide": f"SELECT {', '.join(f'id * {n}.5 AS c{n}' for n in range(200))} FROM stays WHERE id <= $1",
    "long": "SELECT id, repeat(name || ' <b>\"é\" ', 4000) AS essay FROM stays WHERE id <= $1",
    "nested": "SELECT id, jsonb_build_object('a', to_jsonb(s), 'b', jsonb_build_array(to_jsonb(s), to_jsonb(s))) AS doc"
    " FROM stays s WHERE id <= $1",
    "joined": "SELECT * FROM stays a JOIN stays b ON a.id = b.id WHERE a.id <= $1 AND b.id <= $1",
}
COUNT = param("n", "integer")
MAIN = [
    *(tool(name, statement, COUNT) for name, statement in SHAPES.items()),
    tool("write", SHAPES["rows"], COUNT, writes=True),
    toolset("bench", *SHAPES, "write"),
]


def fillers(count):
    """Tools in toolsets of ten."""
    names = [f"tool-{n}" for n in range(count)]
    tools = [tool(name, "SELECT $1::text, $2::int", param("query"), COUNT) for name in names]
    return [*tools, *(toolset(f"set-{n // 10}", *names[n : n + 10]) for n in range(0, count, 10))]


BIG = [*fillers(1003), *(toolset(f"size-{size}", *(f"tool-{n}" for n in range(size))) for size in (10, 120, 1000))]


@contextmanager
def servers():
    """Yield the hotel stack, and three Toolbox servers on its database: `small`, `big` and `huge`."""
    with hotel_stack() as stack, tempfile.TemporaryDirectory() as folder:
        with psycopg.connect(stack.postgres.url) as connection:
            connection.execute(SCHEMA)

        def start(name, entries):
            (Path(folder) / name).mkdir()
            return lab(Path(folder) / name, stack.postgres.env, entries, args=["--log-level=error"])

        with start("small", MAIN) as small, start("big", BIG) as big, start("huge", fillers(5000)) as huge:
            yield SimpleNamespace(hotel=stack, small=small, big=big, huge=huge)
