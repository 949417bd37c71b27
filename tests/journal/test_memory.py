"""The memory journal's bounds."""

import asyncio

import pytest

from toolcrib import ToolResult
from toolcrib._core.tool import Call, Tool
from toolcrib._journal import store
from toolcrib._journal.identity import identify
from toolcrib._journal.journal import Journal, Outgoing
from toolcrib._wire.settings import Deadline

TOOL = Tool("pay", "pay", "", {}, {}, False, None)


async def paid():
    return ToolResult.from_rows([{"paid": "x" * 100}])


def write(journal, key, send=paid):
    return journal.write(
        Call(TOOL, {}, idempotency_key=str(key)), Outgoing("", {}, identify({}, {}), Deadline(9), send)
    )


@pytest.fixture
def journal():
    return Journal(store.MemoryStore(10))


async def test_results_go_before_the_fact_of_a_write(journal, monkeypatch):
    monkeypatch.setattr(store, "MOST_RESULT_BYTES", 300)
    for key in range(11):
        await write(journal, key)
    results = [await write(journal, key) for key in (10, 9, 8, 1, 0)]
    assert ["paid" in result.text for result in results[:4]] == [True, True, False, False]
    assert [result.replayed for result in results] == [True, True, True, True, False]


async def test_write_in_flight_is_never_dropped(journal):
    release = asyncio.Event()

    async def slowly():
        await release.wait()
        return await paid()

    first = asyncio.create_task(write(journal, "slow", slowly))
    await asyncio.sleep(0)
    for key in range(50):
        await write(journal, key)
    release.set()
    assert [result.replayed for result in await asyncio.gather(write(journal, "slow"), first)] == [True, False]
