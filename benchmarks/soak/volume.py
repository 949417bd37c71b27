"""A million writes go through each journal, with no server behind it, to show that neither keeps growing."""

import asyncio
import gc
import time
from itertools import count

import psutil
import psycopg

from demo.stack import postgres
from toolcrib import Call, Position, Tool, ToolResult
from toolcrib._journal.identity import identify
from toolcrib._journal.journal import Journal, Outgoing
from toolcrib._journal.sql import SWEEP_SECONDS
from toolcrib._wire.settings import Deadline

TTL_SECONDS = 10
TOOL = Tool("write", "write", "", {}, {}, False, None)
RESULT = ToolResult.from_rows([{"message": "x" * 500}])


async def send():
    return RESULT


async def fill(journal, writes, measure):
    """Return a measurement after each tenth of the writes."""
    numbers, samples = count(), []

    async def writer(share):
        for _ in range(share):
            call = Call(TOOL, {"id": (n := next(numbers))}, position=Position(f"run {n // 3}", "first", str(n)))
            await journal.write(call, Outgoing("", call.arguments, identify({}, {}), Deadline(60), send))

    for _ in range(10):
        await asyncio.gather(*(writer(writes // 40) for _ in range(4)))
        samples.append(measure())
    return samples


def megabytes():
    gc.collect()
    return round(psutil.Process().memory_info().rss / 1e6)


def volume(options):
    memory = asyncio.run(fill(Journal(), options.writes, megabytes))
    print("MB after each tenth, in memory:", *memory, flush=True)
    with postgres() as database, psycopg.connect(database.url, autocommit=True) as connection:

        def rows():
            query = "SELECT count(*), count(*) FILTER (WHERE expires < %s) FROM toolcrib_journal"
            return connection.execute(query, [time.time() - 3 * SWEEP_SECONDS]).fetchone()

        journal = Journal.of({"journal": database.url, "journal_ttl_seconds": TTL_SECONDS})
        kept, overdue = zip(*asyncio.run(fill(journal, options.writes, rows)), strict=True)
    print(f"Rows after each tenth, in PostgreSQL with records of {TTL_SECONDS} s:", *kept)
    return {"writes in each journal": options.writes // 40 * 40}, {
        "MB of growth in the second half, beyond 2": max(0, memory[-1] - memory[4] - 2),
        "rows left three minutes after they expired": sum(overdue),
    }
