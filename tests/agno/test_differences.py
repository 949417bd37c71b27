"""The situations that Agno's own `MCPToolbox` gets wrong."""

import asyncio

import pytest
from agno.run import RunStatus

from tests.support.background import lets_go
from tests.support.model import script
from toolcrib import SelectionError
from toolcrib.agno import MCPToolbox

READ = {"rows", "echo"}
ONE_ROW = script(("rows", {"n": 1}))


async def test_refresh_keeps_the_selection(proxy, agent, model):
    async with MCPToolbox(proxy.url, ["read"], refresh_connection=True) as tools:
        for _ in range(2):
            await agent(tools).arun(script(("sql", {"query": "SELECT 1"})))
    assert [offered.keys() for offered in model.offered] == [READ] * 4
    assert not proxy.calls


async def test_misspelt_toolset_fails_every_run(lab, agent, model):
    subject = agent(MCPToolbox(lab.url, ["reed"]))
    for _ in range(2):
        output = await subject.arun("Hello")
        assert (output.status, "Did you mean 'read'?" in output.content) == (RunStatus.error, True)
    assert not model.requests


async def test_first_of_two_runs_to_end_does_not_break_the_other(lab, agent, model):
    tools = MCPToolbox(lab.url, ["read"])
    shared = agent(tools)
    _, long = await asyncio.gather(shared.arun("Hello"), shared.arun(script(*[("rows", {"n": 1})] * 4)))
    assert long.content.count("row 1") == 4
    assert all(offered.keys() == READ for offered in model.offered)
    assert await lets_go(tools)


async def test_toolsets_work_with_a_prefix_in_any_run(lab, agent, run, model):
    output = await run(agent(MCPToolbox(lab.url, ["read"], tool_name_prefix="db")), script(("db_rows", {"n": 1})))
    assert (model.offered[0].keys(), "row 1" in output.content) == ({"db_rows", "db_echo"}, True)


async def test_headers_bindings_and_tokens_reach_the_call(proxy, issuer, agent, model):
    bindings = {
        "bound_params": {"guest": "ann"},
        "auth_token_getters": {"login": lambda context: context.dependencies["token"]},
    }
    steps = script(("echo", {}), ("whoami", {}), ("echo", {"guest": "ben"}))
    loaded = await MCPToolbox(proxy.url, headers={"X-Desk": "4"}).load_toolset("private", **bindings)
    for tools in ([MCPToolbox(proxy.url, ["private"], headers={"X-Desk": "4"}, **bindings)], loaded):
        await agent(*tools).arun(steps, dependencies={"token": issuer.token("ann@example.com")})
        echoed, known, refused = model.tool_replies
        assert ('"ann"' in echoed, "ann@example.com" in known, "no parameter 'guest'" in refused) == (True,) * 3
    assert [call.headers["x-desk"] for call in proxy.calls] == ["4"] * 4


@pytest.mark.parametrize("option", ["requires_confirmation_tools", "external_execution_required_tools"])
async def test_misspelt_approval_list_stops_the_write(lab, agent, run, notes, option):
    tools = MCPToolbox(lab.url, ["write"], **{option: ["insrt"]})
    with pytest.raises(SelectionError, match=f"{option} names 'insrt'"):
        await tools.connect()
    assert not tools.toolkit.initialized
    with pytest.raises(SelectionError):
        await tools.load_tool("insert")
    for subject in (agent(tools), agent(tools=lambda: [tools])):
        assert "Did you mean 'insert'?" in (await run(subject, script(("insert", {"note": "x"})))).content
    assert (notes(), await lets_go(tools)) == ([], True)


async def test_call_during_an_outage_breaks_nothing(proxy, agent):
    tools = MCPToolbox(proxy.url, ["read"])
    await tools.connect()
    proxy.always = "html"
    during = await agent(tools).arun(ONE_ROW)
    assert (during.tools[0].tool_call_error, "unavailable" in during.content) == (True, True)
    proxy.always = None
    assert "row 1" in (await agent(tools).arun(ONE_ROW)).content
    await tools.connect(force=True)
    assert tools.functions.keys() == READ
    await tools.close()
    assert not tools.toolkit.initialized


@pytest.mark.parametrize("how", ["slash", "stdio", "sse"])
async def test_toolsets_work_at_any_address(lab, agent, model, how):
    address = {"url": f"{lab.url}/"} if how == "slash" else lab.address(how)
    assert "row 1" in (await agent(MCPToolbox(toolsets=["read"], **address)).arun(ONE_ROW)).content
    assert model.offered[0].keys() == READ
