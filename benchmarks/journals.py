"""What each journal adds to a write, beside toolbox-core, which has none."""

import tempfile
from contextlib import asynccontextmanager
from functools import partial
from itertools import count

from benchmarks.clients import toolbox_core
from benchmarks.timing import opened, race
from toolcrib import MCPToolbox, Position


@asynccontextmanager
async def _recorded(url, journal):
    """Write as an agent does, three times in each run."""
    numbers = count()

    async def call(tool, n):
        run = f"run {(number := next(numbers)) // 3}"
        result = await toolbox.call(tool, {"n": n}, run_id=run, position=Position(run, "first", str(number)))
        assert not result.replayed
        return result.text

    async with MCPToolbox(url, "bench", journal=journal) as toolbox:
        yield call


async def journals(servers, scale):
    url = servers.small.url
    with tempfile.TemporaryDirectory() as folder:
        places = {"memory": None, "PostgreSQL": servers.hotel.postgres.url, "SQLite": f"sqlite:///{folder}/journal.db"}
        for place, journal in places.items():
            async with opened({"toolcrib": _recorded(url, journal), "toolbox-core": toolbox_core(url)}) as calls:
                for size, n in [("1 row", 1), ("100 rows", 100)]:
                    runs = {name: partial(call, "write", n) for name, call in calls.items()}
                    yield (
                        f"A write, journal in {place}, {size}",
                        "ms",
                        (await race(runs, max(1, int(40 * scale)), 15))[0],
                    )
