import asyncio
import json

import pytest
from mcp import MCPError

from tests.server.serving import answer, complaint, connected, names, running, served
from tests.support import lab as labs
from tests.support.background import serve
from tests.support.sample_server import PIXEL
from toolcrib import MCPClient, MCPServer, MCPTools, OutcomeUnknownError, SelectionError, Tool
from toolcrib.server._replies import checked


def listings(proxy):
    return sum(seen.message.get("method") == "tools/list" for seen in proxy.seen)


async def test_gateway_offers_the_selection_with_its_bindings(lab, era):
    toolkit = lab.toolkit(toolsets=["read"], bound_params={"guest": "ana"}, tool_name_prefix="db")
    async with served(era=era, toolkits=[toolkit]) as client:
        listed = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert {n: t.input_schema for n, t in listed.items()} == {n: t.parameters for n, t in toolkit.functions.items()}
        assert listed.keys() == {"db_rows", "db_echo"}
        assert listed["db_rows"].annotations.read_only_hint
        assert json.loads(await answer(client, "db_echo", {"note": None})) == {"guest": "ana", "note": None}
        assert await answer(client, "db_rows", {"n": 2}) == '2 rows:\n["id","name"]\n[1,"row 1"]\n[2,"row 2"]'
    assert not toolkit.initialized


@pytest.mark.parametrize("name", ["wipe", "db_wipe", "db_echo", "rows"])
async def test_tool_that_is_not_offered_is_refused_with_no_upstream_call(lab, proxy, era, name):
    toolkit = lab.toolkit(url=proxy.url, toolsets=["read"], exclude_tools=["echo"], tool_name_prefix="db")
    async with served(era=era, toolkits=[toolkit]) as client:
        with pytest.raises(MCPError, match=f"There is no tool '{name}'"):
            await client.call_tool(name)
    assert proxy.calls == []


async def test_bad_arguments_never_reach_upstream(lab, proxy):
    toolkit = lab.toolkit(url=proxy.url, toolsets=["read"], bound_params={"guest": "ana"})
    async with served(toolkits=[toolkit]) as client:
        assert "no parameter 'guest'" in await complaint(client, "echo", {"guest": "ben"})
        assert "is not of type 'integer'" in await complaint(client, "rows", {"n": "two"})
        assert "'n' is a required property" in await complaint(client, "rows", {"n": None})
        assert "beyond 2^53" in await complaint(client, "rows", {"n": 2**53 + 1})
    assert proxy.calls == []


async def test_awkward_names_and_shapes_pass_the_check(lab):
    odd = {name: name.upper() for name in labs.ODD_NAMES}
    shapes = {"list": [1, 2], "map": {"a": [None]}, "size": 3, "ratio": 0.5}
    async with served(toolkits=[lab.toolkit(toolsets=["odd"])]) as client:
        assert json.loads(await answer(client, "odd-names", odd)) == odd
        assert json.loads(await answer(client, "shapes", shapes)) == shapes
        assert "ratio: 'half' is not of type" in await complaint(client, "shapes", shapes | {"ratio": "half"})


def test_reference_in_a_schema_is_never_fetched():
    seen = []

    async def record(request):
        seen.append(request.path)

    with serve(record) as url:
        schema = {"type": "object", "properties": {"a": {"$ref": f"{url}/schema"}}}
        assert checked(Tool("far", "far", "", schema, {}, False, None), {"a": 1}) == {"a": 1}
    assert seen == []


async def test_callers_headers_never_reach_upstream(lab, proxy, era):
    headers = {"authorization": "Bearer s3cret", "cookie": "a=s3cret", "login_token": "s3cret"}
    toolkit = lab.toolkit(url=proxy.url, toolsets=["read"], refresh_connection=True)
    async with served(era=era, headers=headers, toolkits=[toolkit]) as client:
        await client.list_tools()
        await answer(client, "rows", {"n": 1})
    assert len(proxy.calls) == 1
    assert "s3cret" not in str(proxy.seen)


async def test_providers_read_the_headers_of_their_own_call(lab, era):
    toolkit = lab.toolkit(toolsets=["read"], bound_params={"guest": lambda context: context.headers["X-User"]})

    async def guests(url, user):
        async with connected(url, era, {"x-user": user}) as client:
            replies = await asyncio.gather(*(answer(client, "echo") for _ in range(5)))
        return {json.loads(reply)["guest"] for reply in replies}

    async with running(MCPServer("test", toolkits=[toolkit])) as url:
        assert await asyncio.gather(*(guests(url, user) for user in "abcd")) == [{user} for user in "abcd"]
        async with connected(url, era) as stranger:
            assert "not authorised" in await complaint(stranger, "echo")


async def test_failures_are_errors_that_do_not_name_the_upstream(lab, proxy, notes):
    async with served(toolkits=[lab.toolkit(url=proxy.url, toolsets=["query"])]) as client:
        failed = await complaint(client, "sql", {"query": "SELECT 1/0"})
        proxy.faults.append("lose-reply")
        lost = await complaint(client, "insert", {"note": "once"})
    assert "division by zero" in failed
    assert "may have been applied" in lost
    assert "127.0.0.1" not in failed + lost
    assert notes() == ["once"]


async def test_media_and_structured_content_pass_through(sample_http):
    async with served(toolkits=[MCPClient({"sample": MCPTools(url=sample_http)})]) as client:
        text, image, sound = (await client.call_tool("sample_media")).content
        assert await answer(client, "sample_structured") == '{"price":1.5}'
        assert [await answer(client, "sample_count") for _ in "12"] == ['{"count":1}', '{"count":2}']
    assert (text.text, image.data, sound.mime_type) == ("A dot.", PIXEL, "audio/wav")


@pytest.mark.parametrize("refresh", [False, True])
async def test_only_a_listing_refreshes_and_only_on_request(lab, proxy, refresh):
    async with served(toolkits=[lab.toolkit(url=proxy.url, toolsets=["read"], refresh_connection=refresh)]) as client:
        before = listings(proxy)
        await client.list_tools()
        after = listings(proxy)
        await answer(client, "rows", {"n": 1})
        assert (after > before, listings(proxy)) == (refresh, after)


async def test_failed_refresh_keeps_the_last_listing(lab, proxy, caplog):
    async with served(toolkits=[lab.toolkit(url=proxy.url, toolsets=["read"], refresh_connection=True)]) as client:
        proxy.always = 403
        assert sorted(await names(client)) == ["echo", "rows"]
    assert "could not be refreshed" in caplog.text


async def test_listing_follows_a_hot_reload(own_lab):
    tools = [labs.ROWS, labs.ECHO, labs.INSERT]
    own = own_lab([*tools, labs.toolset("some", "rows", "echo")])
    async with served(toolkits=[own.toolkit(toolsets=["some"], refresh_connection=True)]) as client:
        await answer(client, "rows", {"n": 1})
        labs.write_config(own.config, [*tools, labs.toolset("some", "insert", "echo")])
        async with asyncio.timeout(20):
            while sorted(await names(client)) != ["echo", "insert"]:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
        with pytest.raises(MCPError, match="There is no tool 'rows'"):
            await client.call_tool("rows", {"n": 1})


async def test_collision_stops_the_start_and_closes_the_toolkits(lab):
    toolkits = [lab.toolkit(toolsets=[name], name=name) for name in ("read", "write")]
    with pytest.raises(SelectionError, match="read and write both offer a tool as 'echo'"):
        await MCPServer("test", toolkits=toolkits).run_http(port=0)
    assert not any(toolkit.initialized for toolkit in toolkits)


async def test_later_collision_fails_the_listing_and_neither_tool_runs(lab, caplog):
    server = MCPServer("test", tools={"echo": lambda: "mine"})
    toolkit = lab.toolkit(toolsets=["read"], name="read")
    async with served(server) as client:
        server.add_toolkit(toolkit)
        with pytest.raises(MCPError, match="have one name"):
            await client.list_tools()
        with pytest.raises(MCPError, match="There is no tool 'echo'"):
            await client.call_tool("echo")
    assert "test and read both offer a tool as 'echo'" in caplog.text
    assert not toolkit.initialized


async def test_single_tool_keeps_its_binding_and_its_toolkit_stays_open(lab):
    async with lab.toolkit(toolsets=["read"]) as toolkit:
        tool = await toolkit.load_tool("echo", bound_params={"guest": "ana"})
        async with served(tools={"mine": tool}, toolkits=[toolkit]) as client:
            assert json.loads(await answer(client, "mine"))["guest"] == "ana"
        assert toolkit.initialized


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_rows_outcomes_and_structured_content_survive_a_gateway(lab, proxy, sample_http, mode):
    upstream = [lab.toolkit(url=proxy.url, toolsets="query", max_result_chars=200), MCPTools(url=sample_http)]
    async with running(MCPServer("test", toolkits=upstream)) as url, MCPTools(url=url, protocol_mode=mode) as tools:
        for n in (0, 1, 2, 50):
            assert (await tools.call("rows", {"n": n})).rows == (await upstream[0].call("rows", {"n": n})).rows
        assert (await tools.call("structured")).structured_content == {"price": 1.5}
        proxy.faults = [502]
        with pytest.raises(OutcomeUnknownError):
            await tools.call("insert", {"note": "x"})
        async with connected(url) as other:
            assert "toolcrib/rows" not in ((await other.call_tool("rows", {"n": 50})).meta or {})
