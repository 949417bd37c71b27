"""A write runs once through each framework's resumes and retries, and one that is meant twice runs twice."""

import asyncio
from contextlib import suppress
from copy import deepcopy

import agents
import pydantic_ai
import pytest
from google.adk.agents.run_config import RunConfig, StreamingMode
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware, before_model, wrap_tool_call
from langchain.messages import AIMessage, HumanMessage, RemoveMessage
from langchain.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.prebuilt import ToolNode
from langgraph.types import RetryPolicy, Send
from pydantic_ai.messages import ModelMessagesTypeAdapter

from tests.adapters.test_langchain import graph
from tests.support import lab as labs
from tests.support.model import cut_short, in_turn, insisting, script
from toolcrib.langchain import as_tools
from toolcrib.middleware import audit

INSERT = ("insert", {"note": "x"})
SLOW = ("slow-insert", {"seconds": 0})
READ = ("rows", {"n": 1})
THREAD = {"configurable": {"thread_id": "1"}}
AT_ONCE = RetryPolicy(initial_interval=0, jitter=False, retry_on=Exception)

langchain = pytest.mark.parametrize("framework", ["langchain"])


@pytest.fixture
async def toolbox(lab, proxy):
    async with lab.toolkit(url=proxy.url, toolsets="query") as toolbox:
        yield toolbox


@pytest.mark.parametrize("reused", [False, True])
async def test_deliberate_and_parallel_repeats_and_separate_runs_all_write(
    driver, toolbox, model, notes, framework, reused
):
    model.reuses_call_ids = reused and framework != "openai-agents"  # That SDK refuses a reused id itself.
    agent = driver.agent(toolbox)
    for _ in range(2):
        await driver.run(agent, script(INSERT, INSERT, [INSERT, INSERT]))
    assert notes() == ["x"] * 8


async def test_write_whose_outcome_is_unknown_is_refused_until_the_model_has_looked(
    driver, toolbox, proxy, model, notes
):
    proxy.faults = ["lose-reply"]
    await driver.run(driver.agent(toolbox), script(INSERT, INSERT, INSERT))
    assert (notes(), len(proxy.calls)) == (["x"], 1)
    assert all("read the current state first" in reply for reply in model.tool_replies[1:])
    proxy.faults = [502]
    await driver.run(driver.agent(toolbox), script(INSERT, READ, INSERT))
    assert notes() == ["x", "x"]


async def twice(driver, framework, agent, paused):
    """Submit one approval two times, as two requests would."""
    if framework == "openai-agents":
        for stored in [paused.native.to_state().to_string()] * 2:
            state = await agents.RunState.from_string(agent, stored)
            state.approve(state.get_interruptions()[0])
            await agents.Runner.run(agent, state)
    elif framework == "adk":  # Two workers, each of which has read the session before the other writes to it.
        for service in [deepcopy(agent.session_service.sessions) for _ in range(2)]:
            agent.session_service.sessions = service
            await driver.resume(agent, paused, True)
    elif framework == "pydantic-ai":
        results = pydantic_ai.DeferredToolResults(approvals={paused.native.output.approvals[0].tool_call_id: True})
        for stored in [paused.native.all_messages_json()] * 2:
            history = ModelMessagesTypeAdapter.validate_json(stored)
            await agent.run(message_history=history, deferred_tool_results=results, deps="alice")
    else:
        await asyncio.gather(*(driver.resume(agent, paused, True) for _ in range(2)))


@pytest.mark.parametrize("framework", ["pydantic-ai", "langchain", "openai-agents", "adk", "llamaindex"])
async def test_approval_used_twice_writes_once_and_so_does_what_follows(driver, lab, model, notes, framework, journal):
    async with lab.toolkit(toolsets="query", require_confirmation=["insert"], journal=journal) as toolbox:
        agent = driver.agent(toolbox)
        await twice(driver, framework, agent, await driver.run(agent, script(SLOW, INSERT, SLOW, SLOW)))
    assert notes() == ["slow", "x", "slow", "slow"]
    assert "not sent again" in str(model.requests)


@pytest.mark.parametrize("framework", ["pydantic-ai"])
async def test_history_that_a_client_rebuilt_without_run_ids(driver, lab, notes):
    async with lab.toolkit(toolsets="write", require_confirmation=True) as toolbox:
        agent = driver.agent(toolbox)
        paused = await driver.run(agent, script(INSERT))
        for message in paused.native.all_messages():
            message.run_id = None
        await twice(driver, "pydantic-ai", agent, paused)
    assert notes() == ["x"]


@pytest.mark.parametrize("framework", ["pydantic-ai"])
async def test_each_prompt_that_follows_one_history_is_its_own_run(driver, toolbox, notes):
    agent = driver.agent(toolbox)
    history = (await driver.run(agent, script(INSERT))).native.all_messages()
    for given in (history, history, history[:-1], history[:-1]):
        await driver.run(agent, script(INSERT), message_history=given)
    assert notes() == ["x"] * 5


@langchain
async def test_resume_after_a_cancellation(driver, toolbox, proxy, model, notes):
    written = asyncio.Event()

    @wrap_tool_call
    async def linger(request, handler):
        result = await handler(request)
        if not written.is_set():
            written.set()
            await asyncio.Event().wait()
        return result

    agent = create_agent(driver.model(), as_tools(toolbox), middleware=[linger], checkpointer=InMemorySaver())
    run = asyncio.create_task(agent.ainvoke({"messages": [("user", script(INSERT))]}, THREAD))
    await written.wait()
    run.cancel()
    await asyncio.wait([run])
    await agent.ainvoke(None, THREAD)
    assert (notes(), "not sent again" in model.tool_replies[0]) == (["x"], True)


@langchain
async def test_resume_after_a_sibling_in_the_tool_node_raised(driver, toolbox, notes):
    failures = [RuntimeError()]

    @tool
    async def flaky() -> str:
        """Fail once, after the write."""
        await asyncio.sleep(0.2)
        if failures:
            raise failures.pop()
        return "Fine."

    agent = graph(driver, [*as_tools(toolbox), flaky])
    with pytest.raises(RuntimeError):
        await agent.ainvoke({"messages": [("user", script([INSERT, ("flaky", {})]))]}, THREAD)
    await agent.ainvoke(None, THREAD)
    assert notes() == ["x"]


@langchain
async def test_retry_middleware_around_a_tool(driver, toolbox, notes):
    @wrap_tool_call
    async def fail_afterwards(request, handler):
        await handler(request)
        raise ConnectionError

    middleware = [ToolRetryMiddleware(initial_delay=0, jitter=False), fail_afterwards]
    await create_agent(driver.model(), as_tools(toolbox), middleware=middleware).ainvoke(
        {"messages": [("user", script(INSERT))]}
    )
    assert notes() == ["x"]


@langchain
async def test_replay_from_an_earlier_checkpoint(driver, toolbox, notes):
    agent = driver.agent(toolbox)
    await agent.ainvoke({"messages": [("user", script(INSERT))]}, THREAD)
    before = [state async for state in agent.aget_state_history(THREAD) if state.next == ("model",)][-1]
    await agent.ainvoke(None, before.config)
    assert notes() == ["x"]


def around(node):
    return StateGraph(MessagesState).add_node("work", node, retry_policy=AT_ONCE).add_edge(START, "work").compile()


@langchain
async def test_retried_node_that_builds_a_new_prompt(driver, toolbox, model, notes):
    agent = create_agent(driver.model(), as_tools(toolbox))

    async def node(state):
        return await agent.ainvoke({"messages": [("user", script(INSERT, in_turn(500, 500, "Done.")))]})

    assert (await around(node).ainvoke({"messages": []}))["messages"][-1].text == "Done."
    assert (notes(), "may be a retry" in model.tool_replies[0]) == (["x"], True)


@langchain
async def test_node_that_runs_an_agent_for_each_item(driver, toolbox, notes):
    agent = create_agent(driver.model(), as_tools(toolbox))

    async def node(state):
        for item in "abc":
            await agent.ainvoke({"messages": [("user", f"{item} {script(INSERT)}")]})

    await around(node).ainvoke({"messages": []})
    assert notes() == ["x"] * 3


@langchain
async def test_retried_node_that_calls_the_tool_itself(driver, toolbox, notes):
    insert, failures = next(t for t in as_tools(toolbox) if t.name == "insert"), [ConnectionError()] * 2

    async def node(state):
        for _ in range(2):
            await insert.ainvoke({"note": "x"})
        if failures:
            raise failures.pop()

    for _ in range(2):
        await around(node).ainvoke({"messages": []})
    assert notes() == ["x"] * 4


@langchain
@pytest.mark.parametrize("saver", [None, InMemorySaver])
async def test_one_message_object_in_separate_runs(driver, toolbox, notes, saver):
    agent, message = (
        create_agent(driver.model(), as_tools(toolbox), checkpointer=saver and saver()),
        HumanMessage(script(INSERT)),
    )
    for thread in "ab":
        await agent.ainvoke({"messages": [message]}, {"configurable": {"thread_id": thread}} if saver else None)
    assert notes() == ["x", "x"]


@pytest.fixture(scope="session")
def payments(tmp_path_factory, database_env):
    optional = labs.param("amount", "integer", required=False), labs.param("account", required=False)
    pay = labs.tool("pay", "INSERT INTO notes VALUES (concat($1::int, $2::text))", *optional, writes=True)
    with labs.lab(tmp_path_factory.mktemp("payments"), database_env, [pay]) as lab:
        yield lab


async def streamed(driver, framework, agent, prompt):
    match framework:
        case "langchain" | "langchain-middleware":
            events = agent.astream({"messages": [("user", prompt)]}, THREAD, stream_mode="messages")
        case "agno" | "agno-factory":
            events = agent.arun(prompt, stream=True)
        case "adk":
            return await driver.run(agent, prompt, run_config=RunConfig(streaming_mode=StreamingMode.SSE))
        case "llamaindex" | "llamaindex-tools":
            agent.streaming = True
            return await driver.run(agent, prompt)
        case "openai-agents":
            events = agents.Runner.run_streamed(agent, prompt).stream_events()
        case _:
            return await agent.run(prompt, event_stream_handler=lambda context, events: drain(events))
    return await drain(events)


async def drain(events):
    async for _ in events:
        pass


@pytest.mark.parametrize("finish", ["length", None])
@pytest.mark.parametrize("text", ['{"amount": 10', ""])
async def test_arguments_that_a_stream_cut_short_are_not_written(driver, payments, notes, framework, text, finish):
    async with payments.toolkit() as toolbox:
        agent = driver.agent(toolbox)
        with suppress(pydantic_ai.AgentRunError, agents.ModelBehaviorError):  # They may end the run themselves.
            await streamed(driver, framework, agent, script(cut_short("pay", text, finish)))
        assert notes() == []
        nothing = {"amount": None} if framework == "adk" else {}  # ADK can't tell {} from broken JSON.
        await streamed(driver, framework, agent, script(("pay", {"amount": 10, "account": "a"}), ("pay", nothing)))
    assert notes() == ["10a", ""]


@pytest.mark.parametrize("framework", ["adk", "langchain", "llamaindex"])
async def test_write_that_the_adapter_refuses_is_audited(driver, payments, framework):
    records = []
    async with payments.toolkit(middleware=[audit(records.append)]) as toolbox:
        await streamed(driver, framework, driver.agent(toolbox), script(cut_short("pay", "", "length")))
    assert [(record["tool"], record["outcome"]) for record in records] == [("pay", "refused")]


@langchain
@pytest.mark.parametrize("last", ["x", "y"])
async def test_write_after_the_history_was_trimmed_is_never_reported_as_made(driver, toolbox, model, notes, last):
    @before_model
    def trim(state, runtime):
        first, *rest = state["messages"]
        return {"messages": [RemoveMessage(id=REMOVE_ALL_MESSAGES), first, *rest[-2:]]}

    steps = iter([INSERT, READ, READ, *[("insert", {"note": last})] * 2, "Done."])
    model.plan = lambda request: [next(steps)] * 2
    agent = create_agent(driver.model(), as_tools(toolbox), middleware=[trim], checkpointer=InMemorySaver())
    await agent.ainvoke({"messages": [("user", "Go.")]}, THREAD)
    assert (notes(), "repeat this exact call" in str(model.requests)) == (["x", last], True)


@langchain
async def test_agents_that_run_together_in_one_node_both_write(driver, toolbox, model, notes):
    agent, model.plan = create_agent(driver.model(), as_tools(toolbox)), insisting(INSERT)

    async def node(state):
        await asyncio.gather(*(agent.ainvoke({"messages": [("user", "Go.")]}) for _ in range(2)))

    await around(node).ainvoke({"messages": []})
    assert notes() == ["x", "x"]


@langchain
async def test_retried_node_goes_on_with_what_is_left(driver, toolbox, notes):
    insert, failures = next(t for t in as_tools(toolbox) if t.name == "insert"), [ConnectionError()]

    async def node(state):
        for item in sorted(set("abc") - set(notes())):
            await insert.ainvoke({"note": item})
            if failures:
                raise failures.pop()

    await around(node).ainvoke({"messages": []})
    assert notes() == list("abc")


@langchain
async def test_calls_that_code_fans_out_to_a_tool_node_all_write(driver, toolbox, notes):
    def fan(state):
        asks = (AIMessage("", id=n, tool_calls=[{"name": "insert", "args": INSERT[1], "id": n}]) for n in "abc")
        return [Send("tools", {"messages": [*state["messages"], ask]}) for ask in asks]

    graph = StateGraph(MessagesState).add_node(ToolNode(as_tools(toolbox))).add_conditional_edges(START, fan)
    await graph.compile(InMemorySaver()).ainvoke({"messages": [("user", "Go.")]}, THREAD)
    assert notes() == ["x"] * 3


@pytest.mark.parametrize("framework", ["pydantic-ai"])
async def test_rebuilt_histories_of_two_users_are_kept_apart(driver, lab, model, notes):
    model.reuses_call_ids = True
    async with lab.toolkit(toolsets="write", require_confirmation=True) as toolbox:
        agent = driver.agent(toolbox)
        for user in ("alice", "bob"):
            paused = await driver.run(agent, script(("insert", {"note": user})), user)
            for message in paused.native.all_messages():
                message.run_id = None
            await driver.resume(agent, paused, True, user=user)
    assert notes() == ["alice", "bob"]


@langchain
async def test_sub_agents_write_when_the_node_of_its_caller_is_retried(driver, toolbox, notes):
    @tool
    async def clerk(job: str) -> str:
        """Delegate."""
        await create_agent(driver.model(), as_tools(toolbox)).ainvoke({"messages": [("user", job)]})
        return "Delegated."

    async def node(state):
        prompt = script(("clerk", {"job": script(INSERT)}), in_turn(500, 500, "Done."))
        await create_agent(driver.model(), [clerk]).ainvoke({"messages": [("user", prompt)]})

    await around(node).ainvoke({"messages": []})
    assert notes() == ["x"]
