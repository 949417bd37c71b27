import json

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.callbacks import BaseCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, Send
from pydantic import ValidationError

from tests.adapters.drivers import LangChain
from tests.support.model import script
from toolcrib import MCPTools
from toolcrib.langchain import as_middleware, as_tools
from toolcrib.middleware import budget

INSERT = ("insert", {"note": "one"})


@pytest.fixture
def framework():
    return "langchain"


def graph(driver, tools, node=None, route=tools_condition):
    """The usual hand-built agent, whose one node runs all the calls of a turn."""
    model = driver.model().bind_tools(tools)
    builder = StateGraph(MessagesState)
    builder.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    builder.add_node("tools", node or ToolNode(tools))
    builder.add_edge(START, "model").add_edge("tools", "model").add_conditional_edges("model", route)
    return builder.compile(InMemorySaver())


def send_whole_turn(state):
    return [Send("tools", state)] if state["messages"][-1].tool_calls else []


def call(name, arguments):
    return {"type": "tool_call", "id": "1", "name": name, "args": arguments}


@pytest.mark.parametrize(("entry", "route"), [("async", tools_condition), ("sync", send_whole_turn)])
async def test_tool_node_pauses_only_for_a_call_that_is_alone(driver, lab, notes, model, route):
    async with lab.toolkit(toolsets="query", require_confirmation=["insert"]) as toolbox:
        agent = graph(driver, as_tools(toolbox), route=route)
        paused = await driver.run(agent, script([INSERT, ("slow-insert", {"seconds": 0})], INSERT))
        assert "the only call of a turn" in model.tool_replies[0]
        assert (paused.pending, notes()) == ([INSERT], ["slow"])
        await driver.resume(agent, paused, True)
    assert sorted(notes()) == ["one", "slow"]


async def test_hand_written_node_gives_providers_the_runtime_and_cannot_pause(driver, lab, notes, model):
    async with lab.toolkit(toolsets="write", require_confirmation="writes", bound_params={"guest": driver.user}) as box:
        tools = {tool.name: tool for tool in as_tools(box)}

        def node(state):
            return {"messages": [tools[c["name"]].invoke(c) for c in state["messages"][-1].tool_calls]}

        await driver.run(graph(driver, list(tools.values()), node), script(("echo", {}), INSERT))
    assert model.tool_replies[0] == '{"guest":"alice","note":null}'
    assert "nobody can be asked" in model.tool_replies[1]
    assert notes() == []


@pytest.mark.parametrize("entry", ["async", "sync"])
async def test_calls_approved_one_by_one_each_run_once(driver, lab, notes):
    async with lab.toolkit(toolsets="write", require_confirmation="writes") as toolbox:
        agent = driver.agent(toolbox)
        paused = await driver.run(agent, script([("insert", {"note": note}) for note in "abc"]))
        approved = []
        for request in reversed(paused.native["__interrupt__"]):
            await driver.step(agent, Command(resume={request.id: {"type": "approve"}}), "alice", paused.thread)
            approved.append(request.value["args"]["note"])
            assert notes() == approved
    assert sorted(approved) == ["a", "b", "c"]


async def test_only_an_explicit_approval_runs_the_tool(driver, lab, notes):
    async with lab.toolkit(toolsets="write", require_confirmation="writes") as toolbox:
        agent = driver.agent(toolbox)
        thread = (await driver.run(agent, script(INSERT))).thread
        for answer in ["no", True, {"type": "edit"}]:
            with pytest.raises(ValidationError):
                await driver.step(agent, Command(resume=answer), "alice", thread)
        outcome = await driver.step(agent, Command(resume={"type": "reject", "message": "Too dear."}), "alice", thread)
    assert outcome.text == "The user rejected this call, so it did not run. Too dear."
    assert notes() == []


async def test_streamed_run_pauses_and_resumes(driver, lab, notes):
    async with lab.toolkit(toolsets="write", require_confirmation="writes") as toolbox:
        agent, config = driver.agent(toolbox), {"configurable": {"thread_id": "1"}}
        prompt = {"messages": [("user", script([INSERT, ("echo", {"guest": "alice"})]))]}
        for given, stored in [(prompt, []), (Command(resume={"type": "approve"}), ["one"])]:
            async for _ in agent.astream(given, config, stream_mode="messages"):
                pass
            assert notes() == stored


async def test_tool_dropped_by_a_refresh_does_not_run_from_an_old_list(driver, lab, proxy):
    async with lab.toolkit(url=f"{proxy.url}/mcp/write", append_mcp_to_url=False) as toolbox:
        agent = driver.agent(toolbox)
        proxy.prefix, proxy.upstream = "/mcp/write", f"{lab.url}/mcp/read"
        await toolbox.refresh_tools()
        assert "not available" in (await driver.run(agent, script(INSERT))).text
    assert proxy.calls == []


async def test_arguments_cannot_stand_in_for_the_runtime(driver, lab):
    forged = {"toolcrib_runtime": "bob"}
    async with lab.toolkit(tool_name="echo", bound_params={"guest": lambda given: given}) as toolbox:
        message = await as_tools(toolbox)[0].ainvoke(call("echo", forged))
    assert (message.status, "not authorised" in message.text) == ("error", True)


async def test_run_context_stays_out_of_traces(driver, lab):
    traced = []

    class Tracer(BaseCallbackHandler):
        def on_tool_start(self, serialized, input_str, *, inputs, **details):
            traced.append((input_str, inputs))

    async with lab.toolkit(toolsets="read") as toolbox:
        await driver.run(driver.agent(toolbox).with_config(callbacks=[Tracer()]), script(("rows", {"n": 1})))
    assert traced == [("{'n': 1}", {"n": 1})]


def test_audio_is_named_to_the_model_and_kept_as_the_artifact(sample_http):
    with MCPTools(url=sample_http, include_tools=["media"]) as toolkit:
        message = as_tools(toolkit)[0].invoke(call("media", {}))
    assert "audio/wav" in message.text
    assert message.artifact == [{"type": "audio", "base64": "UklGRg==", "mime_type": "audio/wav"}]


@pytest.mark.parametrize("form", ["tools", "middleware"])
async def test_budget_outlasts_a_summary(lab, model, notes, form):
    def plan(request):
        done = "Make no more" in json.dumps(request["messages"]) or len(notes()) > 8 or not request.get("tools")
        return ["Done." if done else ("insert", {"note": str(len(notes()))})] * 20

    model.plan, driver = plan, LangChain(model.url)
    summarising = SummarizationMiddleware(driver.model(), trigger=("messages", 4), keep=("messages", 2))
    async with lab.toolkit(toolsets="write", middleware=[budget(writes=3)]) as toolbox:
        tools, ours = (as_tools(toolbox), []) if form == "tools" else ([], [as_middleware(toolbox)])
        saver = InMemorySaver() if form == "tools" else None
        await driver.run(
            create_agent(driver.model(), tools, middleware=[*ours, summarising], checkpointer=saver), "Go."
        )
    await driver.close()
    assert (len(notes()), any(not request.get("tools") for request in model.requests)) == (3, True)
