"""A Toolbox is known by what it says it is, and anything else gets the whole protocol."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.server.serving import running
from tests.support.canned import AS_TOOLBOX, READ, WRITE, canned, envelope, text
from tests.support.proxy import proxy_to
from toolcrib import (
    ArgumentError,
    ConnectError,
    MCPClient,
    MCPServer,
    MCPToolbox,
    MCPTools,
    OutcomeUnknownError,
    SelectionError,
    ToolError,
)


@pytest.mark.parametrize("entry", ["command", "url", "sse"])
async def test_toolbox_in_a_plain_config_entry(lab, entry, notes):
    command, *args = lab.address("stdio")["command"]
    entries = {"command": {"command": str(command), "args": args, "env": lab.env}}
    entries |= {"url": {"url": f"{lab.url}/mcp"}, "sse": {"url": f"{lab.url}/mcp/sse"}}
    async with MCPClient.from_config({"mcpServers": {"db": entries[entry]}}) as client:
        assert (await client.call("sql", {"query": "SELECT 1 AS id, 2 AS id"})).rows == [{"id": 1, "id_2": 2}]
        assert (await client.call("rows", {"n": 2})).text.startswith('2 rows:\n["id","name"]')
        with pytest.raises(ArgumentError, match="would round"):
            await client.call("rows", {"n": 2**53 + 1})
        with pytest.raises(ToolError, match="SQLSTATE 22021"):
            await client.call("insert", {"note": "\0"})


async def test_write_that_loses_its_database_through_plain_mcptools_is_unknown(lab, db):
    async with MCPTools(url=f"{lab.url}/mcp") as tools:
        write = asyncio.create_task(tools.call("slow-insert", {"seconds": 30}))
        slow = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
        while not db.execute(slow).fetchall():  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        with pytest.raises(OutcomeUnknownError):
            await write


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_toolbox_itself_keeps_the_direct_connection(lab, proxy, mode):
    async with MCPToolbox(proxy.url, "read", protocol_mode=mode) as toolbox:
        await toolbox.call("rows", {"n": 1})
    assert {seen.headers["user-agent"].partition("/")[0] for seen in proxy.seen} == {"Python"}


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_through_our_own_gateway(lab, notes, mode):
    async with (
        running(MCPServer("gateway", toolkits=[lab.toolkit(toolsets="query")])) as url,
        MCPToolbox(url, protocol_mode=mode) as toolbox,
    ):
        assert (await toolbox.call("rows", {"n": 2})).rows == [{"id": 1, "name": "row 1"}, {"id": 2, "name": "row 2"}]
        with pytest.raises(ToolError, match="SQLSTATE 22021"):
            await toolbox.call("insert", {"note": "\0"})
        await toolbox.call("insert", {"note": "a"})
    assert notes() == ["a"]


async def test_server_that_needs_a_session_gives_each_user_their_own(sample_http):
    with proxy_to(sample_http.removesuffix("/mcp")) as proxy:
        toolbox = MCPToolbox(proxy.url, protocol_mode="legacy", header_provider=lambda user: {"X-User": user})
        async with toolbox:
            assert [(await toolbox.call("count", context=user)).rows[0]["count"] for user in "aab"] == [1, 2, 1]
            assert len((await toolbox.call("media", context="a")).media) == 2


async def test_gateway_that_checks_accept_and_streams_under_toolboxs_name():
    async def listing(request, message):
        streams = "text/event-stream" in request.headers["accept"]
        return {"tools": [READ, WRITE], "_meta": AS_TOOLBOX} if streams else web.Response(status=406)

    async def call(request, message):
        event = f": still here\n\ndata: {envelope(message, text(json.dumps({'id': 1})))}\n\n"
        return web.Response(text=event, content_type="text/event-stream")

    with canned(listing=listing, call=call) as server:
        async with MCPToolbox(server.url) as toolbox:
            assert (await toolbox.call("write")).rows == [{"id": 1}]
    assert len(server.calls) == 1


async def test_gateway_that_ignores_the_toolset_does_not_widen_the_selection():
    with canned() as server, pytest.raises(SelectionError, match="serves tools for any toolset's name"):
        await MCPToolbox(server.url, "read").connect()


async def test_gateway_that_keeps_toolsets_apart_serves_one():
    async def listing(request, message):
        return {"tools": [READ]} if request.path == "/mcp/read" else web.Response(status=404)

    with canned(listing=listing) as server:
        async with MCPToolbox(server.url, "read") as toolbox:
            assert list(toolbox.functions) == ["read"]


async def test_gateway_that_is_too_busy_to_be_checked_is_not_trusted():
    async def listing(request, message):
        return {"tools": [READ, WRITE]} if request.path == "/mcp/read" else web.Response(status=429)

    with canned(listing=listing) as server, pytest.raises(ConnectError, match="429"):
        await MCPToolbox(server.url, "read").connect()


async def test_proxy_that_streams_a_slow_answer_unasked():
    async def listing(request, message):
        return {"tools": [WRITE], "_meta": AS_TOOLBOX}

    async def call(request, message):
        return web.Response(text=f": ping\n\ndata: {envelope(message, text('{}'))}\r\n\r\n")

    with canned(listing=listing, call=call) as server:
        assert (await MCPToolbox(server.url).call("write")).rows == [{}]


async def test_failure_that_a_gateway_adds_to_still_means_what_toolbox_said():
    async def call(request, message):
        lost = "error processing request: unable to execute query: read tcp 10.0.0.5:4000->10.0.0.9:5432: reset"
        return text(lost) | {"isError": True, "structuredContent": {"error": "x"}}

    with canned(call=call) as server, pytest.raises(OutcomeUnknownError) as raised:
        await MCPToolbox(server.url).call("write")
    assert "10.0.0" not in raised.value.for_model
