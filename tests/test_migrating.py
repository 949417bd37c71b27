"""Runs the toolcrib column of docs/migrating.md, as it is written there."""

import ast
import asyncio
import inspect
import re
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import pytest
from agno.agent import Agent
from agno.models.openai import OpenAIChat
from agno.workflow import Step, StepOutput, Workflow

from demo.stack import free_port
from tests.support.background import lets_go
from tests.support.model import script
from tests.support.sample_server import COMMAND
from toolcrib import ConnectError, MCPClient, MCPServer, MCPTools, SelectionError
from toolcrib.agno import as_toolkit

PAGE = (Path(__file__).parents[1] / "docs/migrating.md").read_text(encoding="utf-8")
ROWS = [
    (theirs.replace("`", ""), ours.strip("`"))
    for theirs, ours in re.findall(r"^\| (.+?) \| (.+?) \|", PAGE, re.MULTILINE)
    if ours != "toolcrib"
]
tested = []


def rows(*names):
    """Run a test on each of these rows. Its `code` is the row's toolcrib cell."""
    tested.extend(names)
    return pytest.mark.parametrize("code", [dict(ROWS)[name] for name in names], ids=names)


async def run(code, **names):
    names |= {"Agent": Agent, "MCPClient": MCPClient, "MCPServer": MCPServer, "MCPTools": MCPTools}
    source = code.replace(": ...", ": body()") if code.endswith(": ...") else f"value = {code}"
    names |= {"as_toolkit": as_toolkit, "value": None}
    outcome = eval(compile(source, "migrating.md", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    if inspect.iscoroutine(outcome):
        await outcome
    return names["value"]


def greet(name: str) -> str:
    """Greet someone."""
    return f"Hello, {name}!"


@pytest.fixture
def servers(lab):
    return {"a": lab.toolkit(toolsets="read"), "b": lab.toolkit(tool_name="insert")}


@pytest.fixture
def client(servers):
    return MCPClient(servers)


@pytest.fixture
async def chat(model):
    from openai import AsyncOpenAI

    async with AsyncOpenAI(base_url=model.url, api_key="none") as api:
        yield OpenAIChat(id="scripted", async_client=api)


@asynccontextmanager
async def served(server, code="await server.run_http(host, port, path)"):
    port = free_port()
    serving = asyncio.create_task(run(code, server=server, host="127.0.0.1", port=port, path="/here"))
    remote = MCPTools(url=f"http://127.0.0.1:{port}/here")
    try:
        async with asyncio.timeout(20):
            while not remote.initialized:
                with suppress(ConnectError):
                    await remote.connect()
        yield remote
    finally:
        await remote.close()
        serving.cancel()
        await asyncio.wait([serving])


def test_every_row_has_a_test():
    assert sorted(tested) == sorted(name for name, _ in ROWS)


@rows("MCPClient(id=name)")
async def test_client_has_a_name(code):
    assert (await run(code, name="mine")).name == "mine"


@rows("MCPToolkit(config=MCPConfig(servers=[...]))")
async def test_client_takes_toolkits(code, servers):
    async with await run(code, name="db", toolkit=servers["b"]) as client:
        assert list(client.functions) == ["db_insert"]


@rows("add_stdio_server", 'MCPServerConfig(transport="stdio", command=, args=)')
async def test_stdio_server_gets_its_arguments(code):
    async with await run(code, client=MCPClient(), name="s", command=COMMAND[0], args=[COMMAND[1], "a b"]) as toolkit:
        assert (await toolkit.call("process")).rows[0]["argv"] == ["a b"]


@rows("add_streamable_http_server")
async def test_http_server_is_added(code, lab):
    async with await run(code, client=MCPClient(), name="s", url=f"{lab.url}/mcp/read") as client:
        assert list(client.functions) == ["s_rows", "s_echo"]


@rows("add_sse_server")
async def test_sse_server_gets_the_key(code, sample_sse):
    async with await run(code, client=MCPClient(), name="s", url=sample_sse, key="k") as client:
        assert (await client.call("headers")).rows[0]["authorization"] == "Bearer k"


@rows("connect()", "initialize()")
async def test_connected_client_outlasts_a_run(code, client, chat):
    await run(code, client=client)
    await Agent(model=chat, tools=[as_toolkit(client)]).arun(script(("a_rows", {"n": 1})))
    assert client.connected_servers() == ["a", "b"]
    await client.close()


@rows("disconnect()", "shutdown()")
async def test_close_closes_every_server(code, client):
    await client.connect()
    await run(code, client=client)
    assert not any(server.initialized for server in client.servers.values())


@rows("async with mcp", "async with toolkit", "with toolkit", "async with Agent(toolkits=[toolkit])")
async def test_block_holds_it_open(code, client):
    inside = []
    await run(code, client=client, body=lambda: inside.extend(client.connected_servers()))
    assert (inside, client.connected_servers()) == (["a", "b"], [])


@rows("Agent(tools=mcp.get_tools())", "Agent(toolkits=[toolkit])", "Agent(tools=[function], toolkits=[toolkit])")
async def test_agent_opens_and_uses_it(code, client, chat, model):
    agent = await run(code, model=chat, client=client, function=greet)
    for _ in range(2):
        assert "row 2" in (await agent.arun(script(("a_rows", {"n": 2})))).content
        assert await lets_go(client)
    assert set(model.offered[-1]) == {"a_rows", "a_echo", "b_insert", *["greet"] * ("function" in code)}


@rows("list_tools()")
async def test_tools_are_listed_with_their_servers(code, client):
    async with client:
        listing = await run(code, client=client)
    assert {server: list(tools) for server, tools in listing.items()} == {"a": ["rows", "echo"], "b": ["insert"]}


@rows("list_server_tools(server)")
async def test_one_servers_tools_are_listed(code, client):
    async with client:
        assert list(await run(code, client=client, server="b")) == ["insert"]


@rows("toolkit.tools")
async def test_tools_have_names_and_descriptions(code, client):
    async with client:
        *_, last = await run(code, client=client)
    assert (last.name, last.description) == ("b_insert", "The insert tool.")


@rows("call_tool(server, name, args)", "call_tool_auto(name, args)")
async def test_tool_is_called_by_its_own_name(code, client):
    async with client:
        result = await run(code, client=client, server="a", name="rows", args={"n": 1})
    assert result.rows == [{"id": 1, "name": "row 1"}]


@rows("result.get_text()")
async def test_result_has_text(code, client):
    async with client:
        assert await run(code, result=await client.call("rows", {"n": 1})) == '{"id":1,"name":"row 1"}'


@rows("is_connected(server)", "connected_servers()")
async def test_connection_is_reported(code, client):
    async with client:
        assert await run(code, client=client, server="a") in (True, ["a", "b"])
    assert not await run(code, client=client, server="a")


@rows("refresh_tools()")
async def test_refresh_finds_new_tools(code, client, lab):
    async with client:
        await run(code, client=client.add_server("c", lab.toolkit(toolsets="admin")))
        assert "c_wipe" in client.functions


@rows('tool_name_prefix="mcp_"')
async def test_prefix_gives_the_same_names(code, servers):
    async with await run(code, servers=servers) as client:
        assert list(client.functions) == ["mcp_a_rows", "mcp_a_echo", "mcp_b_insert"]


@rows("include_server_prefix=False")
async def test_server_prefix_can_be_left_out(code, servers):
    async with await run(code, servers=servers) as client:
        assert list(client.functions) == ["rows", "echo", "insert"]
    with pytest.raises(SelectionError, match="both offer"):
        await (await run(code, servers=servers | {"again": servers["a"]})).connect()


@rows("require_confirmation=True")
async def test_agent_pauses_for_confirmation(code, servers, chat, notes):
    agent = Agent(model=chat, tools=[as_toolkit(await run(code, servers=servers))])
    assert (await agent.arun(script(("b_insert", {"note": "x"})))).is_paused
    assert notes() == []


@rows("MCPServer(id=, name=, version=, tools=, agents=)")
async def test_server_takes_tools_and_agents(code):
    server = await run(code, name="mine", version="1.0", tools={"greet": greet}, agents={"helper": Agent()})
    async with served(server) as remote:
        assert set(remote.functions) == {"greet", "helper"}


@rows("@tool and add_tool")
async def test_function_is_served(code):
    async with served(await run(code, server=MCPServer("s"), name="hi", function=greet)) as remote:
        assert (await remote.call("hi", {"name": "Ana"})).text == "Hello, Ana!"


@rows("add_agent", "add_workflow")
async def test_agent_or_workflow_is_served(code, chat):
    workflow = Workflow(steps=[Step(name="only", executor=lambda step_input: StepOutput(content="Done."))])
    server = await run(code, server=MCPServer("s"), name="job", agent=Agent(model=chat), workflow=workflow)
    async with served(server) as remote:
        assert (await remote.call("job", {"input": script("Done.")})).text == "Done."


@rows("Prompts")
async def test_prompt_is_served(code):
    async with served(await run(code, server=MCPServer("s"), name="hi", prompt=greet)) as remote:
        assert (await remote.get_prompt("hi", {"name": "Ana"})).messages[0].content.text == "Hello, Ana!"


@rows("run_http(host, port, path)")
async def test_server_runs_over_http(code):
    async with served(MCPServer("s", tools=[greet]), code) as remote:
        assert list(remote.functions) == ["greet"]


@rows("run_stdio()")
async def test_server_runs_over_stdio(code):
    program = f"""
import asyncio, toolcrib
server = toolcrib.MCPServer("s", tools={{"ping": lambda: "pong"}})
async def main(): {code}
asyncio.run(main())
"""
    async with MCPTools([sys.executable, "-c", program]) as remote:
        assert (await remote.call("ping")).text == "pong"
