"""A request that is sent again is not run again, and any worker takes an approval."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from tests.server.serving import HELLO, http, running, served
from tests.server.test_confirmation import YES, User
from toolcrib import MCPServer


@asynccontextmanager
async def session(url):
    """Yield a function that posts a call with the id it is given, and returns the reply's text."""
    async with http() as web:
        web.headers["mcp-session-id"] = (await web.post(url, json=HELLO)).headers["mcp-session-id"]
        await web.post(url, json={"jsonrpc": "2.0", "method": "notifications/initialized"})

        async def post(request_id, name, **arguments):
            message = {"jsonrpc": "2.0", "id": request_id, "method": "tools/call"}
            return (await web.post(url, json=message | {"params": {"name": name, "arguments": arguments}})).text

        yield post


@pytest.fixture
def gateway(lab, db, journal):
    def store(note: str) -> str:
        db.execute("INSERT INTO notes VALUES (%s)", [note])
        return note

    def crash(note: str) -> None:
        raise RuntimeError(store(note))

    toolkit = lab.toolkit(toolsets="query", journal=journal)
    return MCPServer("test", tools=[store, crash], toolkits=[toolkit], journal=journal)


@pytest.mark.parametrize("tool", ["insert", "store", "crash"])
async def test_resent_request_runs_once(gateway, notes, tool):
    async with running(gateway) as url, session(url) as post, session(url) as other:
        first, second = [await post(2, tool, note="Zed") for _ in range(2)]
        assert ("not sent" in first, "not sent" in second, "Zed" in second) == (False, True, tool != "crash")
        assert notes() == ["Zed"]
        await post(3, tool, note="Zed")
        await post(3, tool, note="Under a reused id")
        await other(2, tool, note="Zed")
    assert notes() == ["Zed", "Zed", "Under a reused id", "Zed"]


async def test_request_that_is_resent_after_its_connection_dropped(gateway, notes):
    async with running(gateway) as url, session(url) as post:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(post(2, "slow-insert", seconds=0.4), 0.2)
        assert '"isError":false' in await post(2, "slow-insert", seconds=0.4)
        await asyncio.sleep(0.3)
    assert notes() == ["slow"]


@pytest.mark.parametrize("journal", ["postgresql", "sqlite"], indirect=True)
async def test_any_worker_takes_an_approval_and_only_once(lab, journal, notes):
    def worker():
        return served(toolkits=[lab.toolkit(toolsets="write", require_confirmation=True, journal=journal)], ask=User())

    def attempt(client, **more):
        return client.session.call_tool("insert", {"note": "x"}, allow_input_required=True, **more)

    async with worker() as first, worker() as second, worker() as third:
        ticket = (await attempt(first)).request_state
        answers = (attempt(each, input_responses=YES, request_state=ticket) for each in (second, third))
        assert sorted(result.is_error for result in await asyncio.gather(*answers)) == [False, True]
    assert notes() == ["x"]
