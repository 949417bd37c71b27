import json

import pytest
from agno.context.mode import ContextMode
from agno.run import RunContext

import toolcrib
from demo.stack import toolbox_binary
from tests.support.model import script
from toolcrib.agno import MCPContextProvider, MCPToolbox

ONE_ROW = script(("rows", {"n": 1}))
INSERT = script(("insert", {"note": "x"}))


def query(question):
    return script(("query_mcp_lab", {"question": question}))


@pytest.fixture
async def provider(llm):
    made = []

    def make(**options):
        made.append(MCPContextProvider(server_name="lab", model=llm, **options))
        return made[-1]

    yield make
    for each in made:
        await each.aclose()


async def test_agent_queries_the_server_through_one_tool(provider, proxy, agent, model):
    lab = provider(
        transport="streamable-http",
        url=f"{proxy.url}/mcp",
        headers={"Authorization": "Bearer key"},
        mcp_kwargs={"include_tools": ["rows"]},
        query_timeout=60,
    )
    await lab.asetup()
    assert (await lab.astatus()).ok
    await agent(*lab.get_tools(), instructions=lab.instructions()).aprint_response(query(ONE_ROW))
    assert [list(offered) for offered in model.offered] == [["query_mcp_lab"], ["rows"], ["rows"], ["query_mcp_lab"]]
    assert "row 1" in model.tool_replies[0]
    assert proxy.calls[0].headers["authorization"] == "Bearer key"
    await lab.aclose()
    assert not lab.status().ok


@pytest.mark.parametrize("transport", ["stdio", "sse"])
async def test_direct_query_over_other_transports(provider, lab, transport):
    args = ["--stdio", "--disable-version-check", "--config", str(lab.config)]
    stdio = {"command": toolbox_binary(), "args": args, "env": lab.env}
    source = provider(
        transport=transport, id="data", **(stdio if transport == "stdio" else {"url": f"{lab.url}/mcp/sse"})
    )
    assert "row 1" in (await source.aquery(ONE_ROW)).text
    assert [tool.name for tool in source.get_tools()] == ["query_data"]
    with pytest.raises(NotImplementedError):
        source.query(ONE_ROW)


async def test_status_follows_the_server(provider, proxy):
    lab = provider(toolkit=toolcrib.MCPToolbox(proxy.url, "read"))
    proxy.always = "html"
    await lab.asetup()
    assert not lab.status().ok
    assert "ConnectError" in (await lab.astatus()).detail
    proxy.always = None
    assert (await lab.astatus()).detail == "mcp: lab (2 tools)"
    proxy.always = "html"
    assert not (await lab.astatus()).ok


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    "guest", [lambda c: c.user_id, lambda c: c.dependencies["guest"], lambda c: c.session_state["guest"]]
)
async def test_callers_identity_reaches_the_calls(provider, proxy, agent, guest, stream):
    toolbox = toolcrib.MCPToolbox(proxy.url, "read", bound_params={"guest": guest})
    lab = provider(toolkit=toolbox, stream_sub_agent_events=stream)
    for name in ("ann", "ben"):
        caller = {"user_id": name, "dependencies": {"guest": name}, "session_state": {"guest": name}}
        await agent(*lab.get_tools()).arun(query(script(("echo", {}))), **caller)
        await lab.aquery(script(("echo", {})), run_context=RunContext("run", name, **caller))
    assert [call.message["params"]["arguments"]["guest"] for call in proxy.calls] == ["ann", "ann", "ben", "ben"]


@pytest.mark.parametrize("option", ["require_confirmation", "requires_confirmation_tools"])
async def test_sub_agent_never_runs_what_needs_approval(provider, lab, agent, model, notes, option):
    source = provider(toolkit=MCPToolbox(lab.url, ["write"], **{option: ["insert"]}))
    await source.aquery(INSERT)
    assert model.offered[0].keys() == {"echo"}
    assert "approval, so you can't use them. Say so if asked: insert" in json.dumps(model.requests[0])
    await agent(*source.get_tools()).arun(query(INSERT))
    assert notes() == []


async def test_tools_mode_lets_the_calling_agent_ask(provider, lab, agent, notes):
    source = provider(toolkit=toolcrib.MCPToolbox(lab.url, "write", require_confirmation=True), mode=ContextMode.tools)
    assert (await agent(*source.get_tools()).arun(INSERT)).is_paused
    assert notes() == []


async def test_query_timeout_ends_a_slow_query(provider, lab, agent):
    source = provider(toolkit=toolcrib.MCPToolbox(lab.url, "query"), query_timeout=0.2)
    output = await agent(*source.get_tools()).arun(query(script(("sleep", {"seconds": 30}))))
    assert "timed out" in output.content


@pytest.mark.parametrize("stream", [True, False])
async def test_failed_sub_agent_is_no_answer(provider, lab, agent, llm, stream):
    source = provider(toolkit=toolcrib.MCPToolbox(lab.url, "read"), stream_sub_agent_events=stream)
    broken = "PLAN [unreadable"  # The scripted model answers this with a server error.
    with pytest.raises(toolcrib.ToolcribError, match="sub-agent for lab failed"):
        await source.aquery(broken)
    output = await agent(*source.get_tools()).arun(query(broken))
    assert "sub-agent for lab failed" in json.loads(output.content)["error"]


@pytest.mark.parametrize("stream", [True, False])
async def test_caller_is_told_that_a_failed_query_may_have_written(provider, lab, agent, stream):
    for toolset, writes in [("query", True), ("read", False)]:
        source = provider(toolkit=toolcrib.MCPToolbox(lab.url, toolset), stream_sub_agent_events=stream)
        output = await agent(*source.get_tools()).arun(query("PLAN [unreadable"))
        assert ("may have made changes" in output.content) == writes
    source = provider(toolkit=toolcrib.MCPToolbox(lab.url, "query"), stream_sub_agent_events=stream, query_timeout=0.2)
    await source.asetup()
    output = await agent(*source.get_tools()).arun(query(script(("sleep", {"seconds": 30}))))
    assert "may have made changes" in json.loads(output.content)["error"]


async def test_closing_leaves_the_owners_connection(provider, lab):
    async with toolcrib.MCPToolbox(lab.url, "read") as toolbox:
        source = provider(toolkit=toolbox)
        await source.asetup()
        await source.aclose()
        assert toolbox.initialized
    assert not toolbox.initialized


def test_server_is_given_in_exactly_one_way():
    toolbox = toolcrib.MCPToolbox("http://127.0.0.1:1")
    for options in ({}, {"toolkit": toolbox, "mcp_kwargs": {"include_tools": ["rows"]}}):
        with pytest.raises(ValueError, match="toolkit"):
            MCPContextProvider("lab", **options)
