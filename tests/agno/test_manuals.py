"""The ways in which Agno's manuals use its MCP classes. Only the import, the server and the model differ."""

import json
import shlex

import agno.tools.mcp
import httpx
import pytest
from agno.db.in_memory import InMemoryDb
from agno.os import AgentOS
from agno.team import Team
from agno.tools.function import Function
from agno.tools.mcp import SSEClientParams, StreamableHTTPClientParams
from mcp import ClientSession, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from toolbox_core import ToolboxClient

from demo.stack import toolbox_binary
from tests.support.background import lets_go
from tests.support.model import script
from toolcrib.agno import MCPToolbox, MCPTools

SEARCH = {"search-hotels-by-name", "search-hotels-by-location", "search-hotels-by-tier"}
BOOKING = {"book-hotel", "change-booking-dates", "cancel-booking"}
FIND = script(("search-hotels-by-location", {"location": "Bern"}))
ECHO = script(("echo", {"text": "ping"}))
ONE_ROW = script(("rows", {"n": 1}))


@pytest.fixture
def argv(lab):
    return [toolbox_binary(), "--stdio", "--disable-version-check", "--config", str(lab.config)]


async def test_unconnected_toolkit_is_opened_for_each_run(sample_http, agent, model):
    tools = MCPTools(transport="streamable-http", url=sample_http)
    assert isinstance(tools, agno.tools.mcp.MCPTools)
    for stream in (False, True):
        await agent(tools).aprint_response(ECHO, stream=stream)
        assert model.tool_replies == ['{"text":"ping"}']
        assert await lets_go(tools)


@pytest.mark.parametrize("options", [{}, {"refresh_connection": True}, {"protocol_mode": "auto", "timeout_seconds": 5}])
async def test_connect_and_close(sample_http, agent, model, options):
    tools = MCPTools(url=sample_http, **options)
    await tools.connect()
    try:
        await agent(tools).aprint_response(ECHO, stream=True)
        assert await tools.is_alive()
    finally:
        await tools.close()
    assert model.tool_replies == ['{"text":"ping"}']
    assert not await tools.is_alive()


async def test_command_with_env_and_an_allowlist(lab, argv, agent, model):
    async with MCPTools(command=shlex.join(argv), env=lab.env, include_tools=["rows", "echo"]) as tools:
        await agent(tools, instructions="Be brief.", markdown=True).aprint_response(ONE_ROW, stream=True)
    assert model.offered[0].keys() == {"rows", "echo"}
    assert "row 1" in model.tool_replies[0]


async def test_server_params(lab, argv, sample_http, sample_sse, agent):
    stdio = StdioServerParameters(command=argv[0], args=argv[1:], env=lab.env)
    assert "row 1" in (await agent(MCPTools(server_params=stdio)).arun(ONE_ROW)).content
    for transport, params in [
        ("streamable-http", StreamableHTTPClientParams(url=sample_http, headers={"X-Desk": "4"})),
        ("sse", SSEClientParams(url=sample_sse, headers={"X-Desk": "4"})),
    ]:
        tools = MCPTools(server_params=params, transport=transport, url=params.url)
        assert json.loads((await agent(tools).arun(script(("headers", {})))).content)["x-desk"] == "4"


async def test_callers_session(sample_http, agent):
    async with streamable_http_client(sample_http) as streams, ClientSession(*streams) as session:
        await session.initialize()
        tools = MCPTools(session=session)
        await tools.initialize()
        assert "ping" in (await agent(tools).arun(ECHO)).content
        await tools.close()
        assert (await session.list_tools()).tools


async def test_name_prefix_and_exclusion(sample_http, agent, model):
    tools = MCPTools(url=sample_http, name="sample", tool_name_prefix="s", exclude_tools=["crash"])
    assert "ping" in (await agent(tools).arun(script(("s_echo", {"text": "ping"})))).content
    assert (tools.name, "s_crash" in model.offered[0]) == ("sample", False)
    assert MCPTools(url=sample_http).name == MCPTools(url=sample_http).name


def by_name(agent=None, team=None, run_context=None):
    return {"X-Who": f"{run_context.user_id}/{(agent or team).name}"} if run_context else {}


async def by_keywords(**given):
    return by_name(**given)


@pytest.mark.parametrize(
    "provider",
    [
        by_name,
        by_keywords,
        lambda: {"X-Who": "ann/desk"},
        lambda run_context: {"X-Who": f"{run_context.user_id}/desk"},
        lambda *, run_context: {"X-Who": f"{run_context.user_id}/desk"},
    ],
)
async def test_static_and_dynamic_headers(proxy, runner, provider):
    tools = MCPToolbox(proxy.url, ["read"], headers={"X-Desk": "4"}, header_provider=provider)
    await runner(tools, name="desk").arun(ONE_ROW, user_id="ann")
    assert {"x-desk": "4", "x-who": "ann/desk"}.items() <= proxy.calls[0].headers.items()


async def test_team_with_a_connected_toolkit(sample_http, llm, model):
    async with MCPTools(url=sample_http) as tools:
        await Team(members=[], model=llm, tools=[tools]).aprint_response(ECHO)
    assert model.tool_replies == ['{"text":"ping"}']


async def test_agent_os_holds_the_connection_while_it_serves(lab, agent):
    tools = MCPToolbox(lab.url, ["read"])
    app = AgentOS(agents=[agent(tools, id="clerk")], telemetry=False).get_app()
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1")
    async with app.router.lifespan_context(app), client:
        assert "echo" in (await client.get("/agents/clerk")).text
        reply = await client.post("/agents/clerk/runs", data={"message": ONE_ROW, "stream": "false"})
        assert "row 1" in reply.json()["content"]
        assert tools.toolkit.initialized
    assert not tools.toolkit.initialized


async def test_one_toolset(hotel, agent, model):
    async with MCPToolbox(url=hotel.url, toolsets=["hotel-management"]) as toolbox:
        await agent(toolbox, instructions="Find hotels.").aprint_response(FIND)
    assert model.offered[0].keys() == SEARCH
    assert "The Slow Clock" in model.tool_replies[0]


async def test_several_toolsets_in_a_terminal_chat(hotel, agent, model, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda: "exit")
    async with MCPToolbox(url=hotel.url, toolsets=["hotel-management", "booking-system"]) as toolbox:
        assert toolbox.functions.keys() == SEARCH | BOOKING
        await agent(toolbox, add_history_to_context=True, db=InMemoryDb()).acli_app(input=FIND, stream=True)
    assert "The Slow Clock" in model.tool_replies[0]


async def test_toolbox_connected_by_hand_with_every_positional_argument(hotel, agent, model):
    toolbox = MCPToolbox(
        f"{hotel.url}/mcp", None, "search-hotels-by-location", {"X-Desk": "4"}, "streamable-http", False
    )
    try:
        await toolbox.connect()
        await agent(toolbox).aprint_response(FIND)
    finally:
        await toolbox.close()
    assert model.offered[0].keys() == {"search-hotels-by-location"}
    assert "The Slow Clock" in model.tool_replies[0]


def test_toolsets_and_tool_name_exclude_each_other():
    with pytest.raises(ValueError, match="not both"):
        MCPToolbox(url="http://127.0.0.1:1", toolsets=["a"], tool_name="b")


async def test_toolbox_methods(hotel):
    async with MCPToolbox(url=hotel.url, exclude_tools=["list-all-bookings"]) as toolbox:
        function = await toolbox.load_tool("book-hotel", {}, {})
        assert (isinstance(function, Function), function.name) == (True, "book-hotel")
        assert {f.name for f in await toolbox.load_toolset("booking-system", {}, {}, False)} == BOOKING
        both = await toolbox.load_multiple_toolsets(["hotel-management", "booking-system"], strict=False)
        assert {f.name for f in both} == SEARCH | BOOKING
        assert set(await toolbox.load_toolset_safe("hotel-management")) == SEARCH
        client = toolbox.get_client()
        assert isinstance(client, ToolboxClient)
