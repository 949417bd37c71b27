"""A write runs once through Agno's retries and continues, and one that is meant twice runs twice."""

import asyncio
import copy
import json
import subprocess
import sys

import httpx
import pytest
from agno.db.in_memory import InMemoryDb
from agno.db.sqlite import SqliteDb
from agno.models.message import Message
from agno.os import AgentOS
from agno.team import Team
from agno.tools.function import Function
from agno.workflow import Loop, Parallel, Step, StepOutput, Workflow

from tests.support.model import in_turn, insisting, script
from toolcrib.agno import MCPContextProvider, MCPToolbox, _runs

SEES_PAUSES = "prepare_confirmation" in Function.model_fields
QUICKLY = {"retries": 2, "delay_between_retries": 0}


def insert(note="x"):
    return "insert", {"note": note}


def delegate(task):
    return "delegate_task_to_member", {"member_id": "clerk", "task": task}


@pytest.fixture
def tools(lab):
    return MCPToolbox(lab.url, ["write"])


async def stream(flow, prompt):
    async for _ in flow.arun(prompt, stream=True):
        pass


@pytest.mark.parametrize("status", [429, 500])
async def test_streaming_step_whose_model_fails_after_the_write(tools, agent, model, notes, status):
    await stream(Workflow(steps=[Step(name="book", agent=agent(tools))]), script(insert(), status))
    assert (notes(), len(model.requests)) == (["x"], 8)
    assert model.tool_replies == [
        'This call was not sent again, because it had already been made. Its result was:\n{"note":"x"}'
    ]


async def test_plain_post_to_an_agent_os_workflow(tools, agent, model, notes):
    flow = Workflow(id="flow", steps=[Step(name="book", agent=agent(tools))], db=InMemoryDb())
    app = AgentOS(workflows=[flow], telemetry=False).get_app()
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1")
    async with app.router.lifespan_context(app), client:
        await client.post("/workflows/flow/runs", data={"message": script(insert(), 429)})
    assert (notes(), len(model.requests)) == (["x"], 8)


async def test_retry_that_words_its_arguments_differently_is_held(tools, agent, model, notes):
    prompt = script(in_turn(*map(insert, ["two nights", "2 nights", "Two nights", "2 nts"])), 429)
    await stream(Workflow(steps=[Step(name="book", agent=agent(tools))]), prompt)
    assert notes() == ["two nights"]
    assert '- {"note":"two nights"}: done' in model.tool_replies[0]


async def test_held_write_runs_when_the_model_asks_again(tools, agent, notes):
    await agent(tools, **QUICKLY).arun(script(in_turn(insert("a"), insert("b")), in_turn(429, insert("b"))))
    assert notes() == ["a", "b"]


async def test_retries_of_an_agent_or_a_team(tools, runner, run, model, notes):
    await run(runner(tools, **QUICKLY), script(insert(), 429))
    assert (notes(), len(model.requests)) == (["x"], 6)


async def test_retry_goes_on_past_what_was_done(tools, agent, notes):
    steps = insert(), insert(), in_turn(429, insert()), insert("y"), in_turn(429, "Done.")
    assert (await agent(tools, **QUICKLY).arun(script(*steps))).content == "Done."
    assert notes() == ["x", "x", "x", "y"]


async def test_retry_with_a_toolkit_from_a_factory_or_loaded_functions(lab, agent, notes):
    await agent(tools=lambda: [MCPToolbox(lab.url, "write")], cache_callables=False, **QUICKLY).arun(
        script(insert(), 429)
    )
    await agent(*await MCPToolbox(lab.url).load_toolset("write"), **QUICKLY).arun(script(insert("y"), 429))
    assert notes() == ["x", "y"]


async def test_fallback_model_does_not_repeat_the_write(tools, agent, llm, notes):
    await agent(tools, fallback_models=[copy.copy(llm)]).arun(script(insert(), in_turn(429, "Done.")))
    assert notes() == ["x"]


@pytest.mark.parametrize("retried", ["team", "step", "member"])
async def test_members_write_when_it_or_its_team_is_retried(tools, agent, llm, model, notes, retried):
    member = agent(tools, id="clerk", **QUICKLY if retried == "member" else {})
    team = Team(members=[member], model=llm, **QUICKLY if retried == "team" else {})
    prompt = script(delegate(script(insert(), 429))) if retried == "member" else script(delegate(script(insert())), 429)
    await (stream(Workflow(steps=[Step(name="book", team=team)]), prompt) if retried == "step" else team.arun(prompt))
    assert notes() == ["x"]
    assert "was not sent" in json.dumps(model.requests)


@pytest.mark.parametrize("in_a_step", [False, True])
async def test_second_delegation_writes_again(tools, agent, llm, notes, in_a_step):
    team, prompt = Team(members=[agent(tools, id="clerk")], model=llm), script(*[delegate(script(insert()))] * 2)
    await (stream(Workflow(steps=[Step(name="book", team=team)]), prompt) if in_a_step else team.arun(prompt))
    assert notes() == ["x", "x"]


async def test_second_delegation_of_a_team_with_retries_is_held_just_once(tools, agent, llm, notes):
    team = Team(members=[agent(tools, id="clerk")], model=llm, **QUICKLY)
    await team.arun(script(delegate(script(insert())), delegate(script(insert(), insert()))))
    assert notes() == ["x", "x"]


async def test_members_calls_have_the_id_of_the_run_that_the_user_started(lab, agent, llm):
    ids = []

    async def record(call, run):
        ids.append(call.run_id)
        return await run(call)

    member = agent(MCPToolbox(lab.url, ["read"], middleware=[record]), id="clerk")
    output = await Team(members=[member], model=llm).arun(script(delegate(script(("rows", {"n": 1})))))
    assert ids == [output.run_id]


async def test_sub_agents_write_when_its_caller_is_retried(tools, agent, llm, notes):
    source = MCPContextProvider("lab", toolkit=tools, model=llm)
    query = ("query_mcp_lab", {"question": script(insert())})
    await agent(*source.get_tools(), **QUICKLY).arun(script(query, query, 429))
    await source.aclose()
    assert notes() == ["x", "x"]


@pytest.mark.parametrize("shape", ["steps", "loop", "parallel", "function"])
async def test_workflows_own_repeats_all_run(tools, agent, model, notes, shape):
    examples = [Message(role="user", content="An example."), Message(role="assistant", content="Fine.")]
    clerk, model.plan = agent(tools, additional_input=examples), lambda request: [insert()]

    async def each(step_input, run_context):
        for item in "abc":
            await clerk.arun(item, run_context=run_context)
        return StepOutput(content="Done.")

    steps = [Step(name=name, agent=clerk) for name in "abc"]
    shapes = {"loop": [Loop(steps=steps[:1], max_iterations=3)], "parallel": [Parallel(*steps)]}
    shapes |= {"steps": steps, "function": [Step(name="each", executor=each)]}
    await stream(Workflow(steps=shapes[shape]), "Go.")
    assert notes() == ["x"] * 3


async def approved(subject, prompt, **options):
    paused = await subject.arun(prompt, **options)
    paused.active_requirements[0].confirm()
    return paused


async def go_on(subject, paused, **options):
    ids = {"run_id": paused.run_id, "session_id": paused.session_id}
    return await subject.acontinue_run(**ids, requirements=copy.deepcopy(paused.requirements), **options)


@pytest.mark.parametrize("overlapping", [False, True])
async def test_write_after_an_approved_one_runs_once_too(lab, agent, notes, overlapping):
    subject = agent(MCPToolbox(lab.url, ["query"], require_confirmation=["insert"]), db=InMemoryDb())
    paused = await approved(subject, script(insert(), ("slow-insert", {"seconds": 0})))
    if overlapping:
        await asyncio.gather(go_on(subject, paused), go_on(subject, paused))
    else:
        for stale in [copy.deepcopy(paused), copy.deepcopy(paused)]:
            await subject.acontinue_run(stale)
    assert notes() == ["x", "slow"]


async def test_approval_used_again_with_an_edit_does_not_write(lab, agent, notes):
    subject = agent(MCPToolbox(lab.url, ["write"], require_confirmation=True), db=InMemoryDb())
    paused = await approved(subject, script(insert()))
    edited = copy.deepcopy(paused)
    edited.requirements[0].tool_execution.tool_args["note"] = "edited"
    await asyncio.gather(go_on(subject, paused), go_on(subject, edited))
    assert len(notes()) == 1


WORKER = """
import sys
from agno.agent import Agent
from agno.db.sqlite import SqliteDb
from agno.models.openai import OpenAIChat
from toolcrib.agno import MCPToolbox

toolbox, journal, model, sessions, run_id = sys.argv[1:]
tools = MCPToolbox(toolbox, ["write"], require_confirmation=True, journal=journal)
db = SqliteDb(db_file=sessions)
agent = Agent(id="clerk", model=OpenAIChat(base_url=model, api_key="none"), tools=[tools], db=db, telemetry=False)
paused = agent.get_run_output(run_id, "chat")
paused.active_requirements[0].confirm()
print(flush=True)
input()
print(agent.continue_run(run_id=run_id, session_id="chat", requirements=paused.requirements).content)
"""


async def test_two_workers_that_continue_one_run_write_once(lab, agent, model, notes, journal_url, tmp_path):
    db = SqliteDb(db_file=str(tmp_path / "sessions.db"))
    subject = agent(MCPToolbox(lab.url, ["write"], require_confirmation=True), id="clerk", db=db)
    paused = await subject.arun(script(insert()), session_id="chat")
    db.close()
    command = [sys.executable, "-c", WORKER, lab.url, journal_url, model.url, tmp_path / "sessions.db", paused.run_id]
    workers = [
        await asyncio.create_subprocess_exec(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in "ab"
    ]
    for worker in workers:
        await worker.stdout.readline()
    said = [output for output, _ in await asyncio.gather(*(worker.communicate(b"\n") for worker in workers))]
    assert notes() == ["x"]
    assert sorted((b"not sent again" in output, b'{"note":"x"}' in output) for output in said) == [(0, 1), (1, 1)]


@pytest.mark.parametrize("stored", [True, False][: 1 + SEES_PAUSES])
async def test_alices_paused_write_does_not_run_as_bob(lab, agent, model, notes, stored):
    tools = MCPToolbox(lab.url, ["write"], require_confirmation=["insert"], bound_params={"note": lambda c: c.user_id})
    subject = agent(tools, db=InMemoryDb() if stored else None)
    for user in ("bob", "alice"):
        paused = await approved(subject, script(("insert", {})), user_id="alice", session_id=user)
        if stored:
            _runs._paused_for.clear()  # As in another worker.
        await subject.acontinue_run(paused, user_id=user)
        assert ("continued as another" in model.tool_replies[0]) == (user == "bob")
    assert notes() == ["alice"]


@pytest.mark.parametrize(
    ("stored", "second"), [(True, "x"), (True, "y"), (False, "y"), (False, "x")][: 3 + SEES_PAUSES]
)
async def test_each_approval_counts_under_acontinue_run_when_call_ids_are_reused(
    lab, agent, model, notes, stored, second
):
    model.reuses_call_ids = True
    subject = agent(MCPToolbox(lab.url, ["write"], require_confirmation=True), db=InMemoryDb() if stored else None)
    output = await subject.arun(script(insert(), insert(second)))
    for _ in range(2):
        output.active_requirements[0].confirm()
        output = await subject.acontinue_run(output)
    assert notes() == ["x", second]


@pytest.mark.parametrize("retried", ["agent", "step"])
async def test_retry_whose_prompt_has_other_knowledge_in_it(tools, agent, notes, retried):
    options = {"add_knowledge_to_context": True, "search_knowledge": False, **(QUICKLY if retried == "agent" else {})}
    subject = agent(tools, knowledge_retriever=lambda query, **_: [{"notes": len(notes())}], **options)
    prompt = script(insert(), 429)
    await (subject.arun(prompt) if retried == "agent" else stream(Workflow(steps=[Step("s", agent=subject)]), prompt))
    assert notes() == ["x"]


@pytest.mark.parametrize("overlapping", [False, True])
async def test_runs_with_one_context_and_one_prompt_are_held_just_once(tools, agent, model, notes, overlapping):
    clerk, model.plan = agent(tools), insisting(insert())

    async def thrice(step_input, run_context):
        runs = [clerk.arun("Go.", run_context=run_context) for _ in range(3)]
        await asyncio.gather(*runs) if overlapping else [await run for run in runs]
        return StepOutput(content="Done.")

    await stream(Workflow(steps=[Step(name="thrice", executor=thrice)]), "Go.")
    assert notes() == ["x"] * 3


async def test_member_of_a_team_inside_a_team_that_is_retried(tools, agent, llm, notes):
    inner = Team(id="clerk", members=[agent(tools, id="clerk")], model=llm)
    await Team(members=[inner], model=llm, **QUICKLY).arun(script(delegate(script(delegate(script(insert())))), 429))
    assert notes() == ["x"]


@pytest.mark.parametrize(
    "pause", ["a member's", "the leader's", "another tool's", "a rejection"][: 2 + 2 * SEES_PAUSES]
)
async def test_write_after_any_pause_that_is_continued_twice(lab, agent, llm, notes, pause):
    tools, slow = MCPToolbox(lab.url, ["query"], require_confirmation=["insert"]), ("slow-insert", {"seconds": 0})
    check = Function(name="check", entrypoint=lambda: "Fine.", requires_confirmation=True)
    team = Team(members=[agent(tools, id="clerk")], model=llm, tools=[tools], db=InMemoryDb())
    subject, *steps = {
        "another tool's": (agent(tools, check, db=InMemoryDb()), ("check", {}), slow),
        "a rejection": (agent(tools, db=InMemoryDb()), insert(), slow),
        "a member's": (team, delegate(script(insert())), slow),
        "the leader's": (team, insert(), delegate(script(slow))),
    }[pause]
    paused = await subject.arun(script(*steps))
    getattr(paused.active_requirements[0], "reject" if pause == "a rejection" else "confirm")()
    await asyncio.gather(go_on(subject, paused), go_on(subject, paused))
    assert notes().count("slow") == 1


async def test_each_turn_of_a_chat_with_history_writes(tools, runner, run, notes):
    subject = runner(tools, db=InMemoryDb(), add_history_to_context=True, **QUICKLY)
    for _ in range(3):
        await run(subject, script(insert()), session_id="chat")
    assert notes() == ["x"] * 3
