"""A toolkit under every kind of run."""

import asyncio
import inspect
import json
import subprocess
import sys

import pytest
from agno.run import RunStatus
from agno.team import Team
from agno.workflow import Step, Workflow

import toolcrib
from tests.support import sample_server
from tests.support.background import lets_go
from tests.support.model import script
from toolcrib.agno import MCPContextProvider, MCPToolbox, MCPTools, as_tool_factory, as_toolkit

GUEST = {"guest": lambda context: context.user_id}
ECHO = script(("echo", {}))


def guest(output):
    return json.loads(output.content)["guest"]


async def test_run_opens_the_toolkit_calls_as_its_user_and_lets_go(lab, runner, run, model):
    tools = MCPToolbox(lab.url, ["read"], bound_params=GUEST)
    assert guest(await run(runner(tools), ECHO, user_id="ann")) == "ann"
    assert model.offered[0]["echo"]["parameters"]["properties"].keys() == {"note"}
    assert await lets_go(tools)


async def test_run_leaves_a_connected_toolkit_open_and_only_calls(proxy, runner, run):
    tools = MCPToolbox(proxy.url, ["read"], bound_params=GUEST)
    await tools.connect()
    proxy.seen.clear()
    assert guest(await run(runner(tools), ECHO, user_id="ann")) == "ann"
    assert (tools.toolkit.initialized, len(proxy.seen)) == (True, 1)
    await tools.close()
    assert not tools.toolkit.initialized


async def test_dead_server_fails_the_run_and_the_next_one_recovers(proxy, runner, run, model):
    subject = runner(MCPToolbox(proxy.url, ["read"], bound_params=GUEST))
    proxy.always = "html"
    assert "Toolbox at 127.0.0.1" in (await run(subject, ECHO, user_id="ann")).content
    assert not model.requests
    proxy.always = None
    assert guest(await run(subject, ECHO, user_id="ann")) == "ann"


async def test_each_run_refreshes_once_and_a_failed_refresh_fails_it(proxy, runner, run, model):
    async with MCPToolbox(proxy.url, ["read"], refresh_connection=True) as tools:
        proxy.seen.clear()
        await run(runner(tools), "Hello")
        assert (len(proxy.listings), len(proxy.seen)) == (1, 2)
        proxy.always = "html"
        assert "Toolbox at 127.0.0.1" in (await run(runner(tools), "Hello")).content
    assert len(model.requests) == 1


async def test_toolkit_from_a_factory_is_not_skipped(lab, runner, run):
    tools = MCPToolbox(lab.url, ["read"], bound_params=GUEST)
    assert guest(await run(runner(tools=lambda: [tools]), ECHO, user_id="ann")) == "ann"
    assert await lets_go(tools)
    failed = await run(runner(tools=lambda: [MCPToolbox(lab.url, ["reed"])]), ECHO)
    assert "Did you mean 'read'?" in failed.content


async def test_loaded_functions_apply_their_bindings(lab, runner, run):
    functions = await MCPToolbox(lab.url).load_toolset("read", bound_params=GUEST)
    assert guest(await run(runner(*functions), ECHO, user_id="ann")) == "ann"


async def test_async_run_calls_on_its_own_loop(lab, runner):
    loop = asyncio.get_running_loop()

    async def same_loop():
        return str(asyncio.get_running_loop() is loop)

    tools = MCPToolbox(lab.url, ["read"], bound_params={"guest": same_loop})
    for given in (tools, await tools.load_tool("echo")):
        assert guest(await runner(given).arun(ECHO)) == "True"


async def test_client_is_opened_by_the_run(lab, sample_http, agent, run, model):
    servers = {"db": toolcrib.MCPToolbox(lab.url, "read"), "sample": toolcrib.MCPTools(url=sample_http)}
    client = toolcrib.MCPClient(servers)
    await run(agent(as_toolkit(client)), script([("db_rows", {"n": 1}), ("sample_echo", {"text": "hi"})]))
    assert model.tool_replies == ['{"id":1,"name":"row 1"}', '{"text":"hi"}']
    await client.close()
    assert not any(toolkit.initialized for toolkit in [client, *servers.values()])


async def test_wrapped_toolkit_is_left_to_whoever_opened_it(lab, agent, run):
    async with toolcrib.MCPToolbox(lab.url, "read", bound_params=GUEST) as toolbox:
        tools = as_toolkit(toolbox)
        assert tools.functions.keys() == {"rows", "echo"}
        assert guest(await run(agent(tools), ECHO, user_id="ann")) == "ann"
        await tools.close()
        assert toolbox.initialized
    assert not toolbox.initialized


async def test_sync_run_keeps_one_process_for_its_calls(agent):
    output = agent(MCPTools(sample_server.COMMAND)).run(script(*[("count", {})] * 3))
    assert output.content.splitlines()[-1] == '{"count":3}'


@pytest.mark.parametrize("threads", [False, True])
async def test_overlapping_runs_keep_their_own_users(lab, agent, threads):
    tools = MCPToolbox(lab.url, ["read"], bound_params=GUEST)
    shared, users = agent(tools), [f"user{n}" for n in range(12)]
    start = (lambda *a, **k: asyncio.to_thread(shared.run, *a, **k)) if threads else shared.arun
    outputs = await asyncio.gather(*(start(ECHO, user_id=user, session_id=user) for user in users))
    assert list(map(guest, outputs)) == users
    assert await lets_go(tools)


async def test_session_outlives_another_agents_run(sample_http, agent):
    tools = MCPTools(url=sample_http, include_tools=["count"])
    _, long = await asyncio.gather(agent(tools).arun("Hello"), agent(tools).arun(script(*[("count", {})] * 4)))
    assert long.content.splitlines()[-1] == '{"count":4}'
    assert await lets_go(tools)


async def test_session_outlives_a_shorter_run_of_the_same_agent(sample_http, runner):
    tools = MCPTools(url=sample_http, include_tools=["count"])
    shared = runner(tools)
    _, long = await asyncio.gather(shared.arun("Hello"), shared.arun(script(*[("count", {})] * 4)))
    assert long.content.splitlines()[-1] == '{"count":4}'
    assert await lets_go(tools)


async def test_cancelled_run_lets_go(lab, runner):
    async with MCPToolbox(lab.url, ["read"]) as tools:
        for ticks in range(1, 8):
            task = asyncio.create_task(runner(tools).arun("Hello"))
            for _ in range(ticks):
                await asyncio.sleep(0)
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
    assert not tools.toolkit.initialized


async def test_sync_continue_that_is_never_read_lets_go(lab, agent):
    tools = MCPToolbox(lab.url, ["read"], require_confirmation=True)
    paused = agent(tools).run(ECHO)
    paused.active_requirements[0].confirm()
    agent(tools).continue_run(paused, stream=True)
    assert await lets_go(tools)


async def test_overlapping_sync_runs_and_factories_refresh_too(proxy, runner):
    async with MCPToolbox(proxy.url, ["read"], refresh_connection=True) as tools:
        shared = runner(tools)
        proxy.seen.clear()
        first = shared.run("Hello", stream=True)
        next(first)
        shared.run("Hello")
        list(first)
        runner(tools=lambda: [tools]).run("Hello")
    assert (len(proxy.listings), len(proxy.seen)) == (3, 6)


async def test_async_run_lists_a_factorys_toolkit_on_its_own_loop(lab, agent):
    loops = set()

    async def headers():
        loops.add(asyncio.get_running_loop())
        return {}

    await agent(tools=lambda: [MCPToolbox(lab.url, ["read"], header_provider=headers)]).arun("Hello")
    assert loops == {asyncio.get_running_loop()}


async def test_team_member_calls_as_the_teams_user(lab, agent, llm, run):
    member = agent(MCPToolbox(lab.url, ["read"], bound_params=GUEST), id="clerk")
    task = script(("delegate_task_to_member", {"member_id": "clerk", "task": ECHO}))
    assert '"guest":"ann"' in (await run(Team(members=[member], model=llm), task, user_id="ann")).content


async def test_workflow_step_calls_as_the_workflows_user(lab, agent):
    flow = Workflow(steps=[Step(name="echo", agent=agent(MCPToolbox(lab.url, ["read"], bound_params=GUEST)))])
    assert guest(await flow.arun(ECHO, user_id="ann")) == "ann"
    assert guest(flow.run(ECHO, user_id="ben")) == "ben"


async def test_empty_selection_fails_the_run(lab, agent):
    output = await agent(MCPToolbox(lab.url, ["admin"], read_only=True)).arun("Hello")
    assert (output.status, "no tool to offer" in output.content) == (RunStatus.error, True)


@pytest.mark.parametrize(("kind", "factory"), [("MCPToolbox", False), ("MCPToolbox", True), ("MCPClient", True)])
async def test_neutral_toolkit_fails_the_run_and_names_the_adapter(lab, runner, run, model, kind, factory):
    toolkit = toolcrib.MCPToolbox(lab.url, "read")
    remedy = "from toolcrib.agno import MCPToolbox"
    if kind == "MCPClient":
        toolkit, remedy = toolcrib.MCPClient({"db": toolkit}), "toolcrib.agno.as_toolkit"
    assert remedy in (await run(runner(tools=(lambda: [toolkit]) if factory else [toolkit]), "Hello")).content
    assert not model.requests
    assert not toolkit.initialized


def test_neutral_toolkit_can_still_be_inspected():
    toolkit = toolcrib.MCPToolbox("http://127.0.0.1:1")
    assert "functions" in dict(inspect.getmembers(toolkit))
    assert not hasattr(toolkit, "fuctions")
    assert (getattr(toolkit, "__name__", None), f"{toolkit}") == (None, "<MCPToolbox 127.0.0.1:1: 0 tools>")


async def test_code_can_call_the_toolkit_after_an_unconnected_run(lab, agent, run):
    tools = MCPToolbox(lab.url, ["read"])
    await run(agent(tools), "Hello")
    assert (await tools.toolkit.call("rows", {"n": 1})).rows


async def test_each_unconnected_run_lists_once(proxy, runner, run):
    subject = runner(MCPToolbox(proxy.url, ["read"]))
    for runs in (1, 2):
        await run(subject, script(("rows", {"n": 1})))
        assert (len(proxy.listings), len(proxy.seen)) == (runs, 3 * runs)


async def test_run_goes_on_when_its_toolkit_is_closed(sample_http, agent):
    tools = MCPTools(url=sample_http, include_tools=["count"])

    async def close() -> str:
        await tools.close()
        return "Closed."

    output = await agent(tools, close).arun(script(("close", {}), ("count", {}), ("count", {})))
    assert output.content.splitlines()[-1] == '{"count":2}'
    with pytest.raises(toolcrib.ConnectError, match="is closed"):
        await tools.toolkit.call("count")
    assert await lets_go(tools)


async def test_failed_listing_does_not_fail_a_later_run(proxy, agent):
    first, second = MCPToolbox(proxy.url, ["read"]), MCPToolbox(proxy.url, ["admin"])
    proxy.always = "html"
    assert (await agent(first, second).arun("Hello")).status == RunStatus.error
    proxy.always = None
    async with first, second:
        assert (await agent(first, second).arun("Hello")).status == RunStatus.completed


async def test_wrapper_does_not_close_what_it_did_not_open(lab):
    toolbox = toolcrib.MCPToolbox(lab.url, "read")
    await toolbox.call("rows", {"n": 1})
    provider = MCPContextProvider("lab", toolkit=toolbox)
    for step in (provider.asetup, provider.aclose, as_toolkit(toolbox).close):
        await step()
    assert (await toolbox.call("rows", {"n": 1})).rows


async def test_program_still_gets_the_errors_of_a_forced_connect(proxy, agent):
    async with MCPToolbox(proxy.url, ["read"], refresh_connection=True) as tools:
        await agent(tools).arun("Hello")
        proxy.always = "html"
        assert not await tools.is_alive()
        with pytest.raises(toolcrib.ConnectError):
            await tools.connect(force=True)
        await tools.close()


IMPORT = """
import inspect, sys
import agno.agent, agno.context.mcp, agno.registry, agno.team, agno.tools.mcp, agno.workflow

def everything():
    found = {}
    for name, module in list(sys.modules.items()):
        for key, value in vars(module).items() if name.startswith("agno") else ():
            found[name, key] = value
            if inspect.isclass(value) and value.__module__ == name:
                found |= {(name, key, k): v for k, v in vars(value).items() if callable(v)}
    return found

before = everything()
import toolcrib.agno
after = everything()
print(len(before) > 1000, [key for key, value in before.items() if after[key] is not value])
"""


def test_import_changes_nothing_in_agno():
    assert subprocess.check_output([sys.executable, "-c", IMPORT], text=True) == "True []\n"


async def test_factory_in_a_list_fails_the_run(lab, runner, run, model):
    output = await run(runner(as_tool_factory(lab.toolkit(toolsets="read")), cache_callables=False), "Hello")
    assert ("with no list around it" in output.content, model.requests) == (True, [])
