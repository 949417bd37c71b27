"""Arguments, results and Agno's options for a tool."""

import asyncio
import copy
import json
import subprocess
import sys
from base64 import b64decode
from contextvars import ContextVar

import pytest
from agno.db.in_memory import InMemoryDb
from agno.team import Team
from agno.tools.function import Function
from mcp_types import ImageContent
from pydantic import BaseModel

import toolcrib
from tests.server.serving import hosting
from tests.support import lab as labs
from tests.support.background import lets_go
from tests.support.lab import ODD_NAMES
from tests.support.model import script
from tests.support.sample_server import PIXEL
from toolcrib import MCPClient, MCPServer
from toolcrib.agno import MCPToolbox, MCPTools, as_toolkit

INSERT = script(("insert", {"note": "None"}))
SHOWS_TEXT = "prepare_confirmation" in Function.model_fields  # Before that, Agno has no seam for an approver's view.
ECHO = script(("echo", {}))


async def test_awkward_parameter_names_arrive(lab, runner):
    arguments = {name: f"my {name}" for name in ODD_NAMES}
    output = await runner(MCPToolbox(lab.url, ["odd"])).arun(script(("odd-names", arguments)))
    assert json.loads(output.content) == arguments


async def test_strings_that_spell_constants_stay_strings(lab, runner, run, model):
    words = ["None", "null", " TRUE ", "false"]
    calls = [("echo", {"guest": word, "note": None}) for word in words]
    await run(runner(MCPToolbox(lab.url, ["read"])), script(calls))
    assert list(map(json.loads, model.tool_replies)) == [{"guest": word, "note": None} for word in words]


async def test_spelt_constant_is_read_as_one_where_no_string_fits(sample_http, agent, model):
    await agent(MCPTools(url=sample_http)).arun(script(("loose", {"tags": "null"})))
    assert model.tool_replies == ["{}"]


async def test_other_tools_arguments_are_left_to_agno(agent):
    def show(text: str | None) -> str:
        return repr(text)

    assert (await agent(show).arun(script(("show", {"text": "null"})))).content == "None"


async def test_output_schema_leaves_optional_parameters_and_maps_alone(lab, runner, model):
    class Reply(BaseModel):
        text: str

    async with MCPToolbox(lab.url, ["odd"]) as tools:
        output = await runner(tools, output_schema=Reply).arun(script('{"text": "Done."}'))
        offered = model.offered[0]["shapes"]
        assert (offered["parameters"], offered["strict"]) == (tools.toolkit.functions["shapes"].parameters, False)
    assert output.content == Reply(text="Done.")


async def test_image_that_providers_refuse_is_only_named(agent, model):
    server = MCPServer("art", tools={"draw": lambda: ImageContent(data="Ag==", mime_type="image/svg+xml")})
    with hosting(server.app()) as url:
        async with MCPTools(url=f"{url}/mcp") as tools:
            output = await agent(tools).arun(script(("draw", {})))
    assert (output.images, "image/svg+xml data, which is not shown" in model.tool_replies[0]) == (None, True)


async def test_media_stays_media(sample_http, agent, model):
    output = await agent(MCPTools(url=sample_http)).arun(script(("media", {})))
    assert [image.content for image in output.images] == [b64decode(PIXEL)]
    assert [(audio.content, audio.format) for audio in output.audio] == [(b"RIFF", "wav")]
    assert f"data:image/png;base64,{PIXEL}" in json.dumps(model.requests[-1])


async def test_failed_call_is_marked_and_the_run_goes_on(lab, agent, run, model):
    output = await run(agent(MCPToolbox(lab.url, ["query"])), script(("sql", {"query": "SELECT 1/0"}), "Sorry."))
    assert (output.content, output.tools[0].tool_call_error) == ("Sorry.", True)
    assert "division by zero" in model.tool_replies[0]


async def test_failed_header_provider_stops_the_call(proxy, agent):
    tools = MCPToolbox(proxy.url, ["read"], header_provider=lambda run_context: run_context.dependencies["headers"])
    assert "not authorised" in (await agent(tools).arun(script(("rows", {"n": 1})))).content
    assert not proxy.calls


@pytest.mark.parametrize(
    ("option", "approved"),
    [("requires_confirmation_tools", True), ("require_confirmation", True), ("require_confirmation", False)],
)
async def test_write_waits_for_approval(lab, runner, notes, option, approved):
    tools = MCPToolbox(lab.url, ["write"], tool_name_prefix="db", refresh_connection=True, **{option: ["insert"]})
    subject = runner(tools, db=InMemoryDb())
    paused = await subject.arun(script(("db_insert", {"note": "None"})))
    assert (paused.is_paused, notes()) == (True, [])
    [request] = paused.active_requirements
    assert request.tool_execution.tool_args == {"note": "None" if SHOWS_TEXT else None}
    request.confirm() if approved else request.reject()
    await subject.acontinue_run(run_id=paused.run_id, session_id=paused.session_id, requirements=paused.requirements)
    assert notes() == ["None"] * approved


@pytest.mark.parametrize("holder", ["agent", "team", "member"])
async def test_overlapping_continues_make_an_approved_write_once(lab, agent, llm, model, notes, holder):
    tools, prompt = MCPToolbox(lab.url, ["write"], require_confirmation=True), INSERT
    if holder == "agent":
        subject = agent(tools, db=InMemoryDb())
    elif holder == "team":
        subject = Team(members=[], tools=[tools], model=llm, db=InMemoryDb())
    else:
        subject = Team(members=[agent(tools, id="clerk")], model=llm, db=InMemoryDb())
        prompt = script(("delegate_task_to_member", {"member_id": "clerk", "task": INSERT}))
    paused = await subject.arun(prompt)
    paused.active_requirements[0].confirm()
    ids = {"run_id": paused.run_id, "session_id": paused.session_id}
    continues = [subject.acontinue_run(**ids, requirements=copy.deepcopy(paused.requirements)) for _ in range(2)]
    await asyncio.gather(*continues)
    assert "not sent again, because it had already been made" in json.dumps(model.requests)
    assert (notes(), await lets_go(tools)) == (["None"], True)


async def test_each_approval_counts_when_a_model_reuses_call_ids(lab, agent, model, notes):
    model.reuses_call_ids = True
    subject = agent(MCPToolbox(lab.url, ["write"], require_confirmation=True))
    output = subject.run(script(*[("insert", {"note": "x"})] * 2))
    for _ in range(2):
        output.active_requirements[0].confirm()
        output = subject.continue_run(output)
    assert notes() == ["x", "x"]


async def test_approvers_edit_is_kept(lab, agent, notes):
    subject = agent(MCPToolbox(lab.url, ["write"], require_confirmation=True))
    paused = subject.run(INSERT)
    paused.active_requirements[0].tool_execution.tool_args["note"] = "edited"
    paused.active_requirements[0].confirm()
    subject.continue_run(paused)
    assert notes() == ["edited"]


async def test_change_to_a_function_reaches_async_runs(lab, agent, notes):
    async with MCPToolbox(lab.url, ["write"]) as tools:
        tools.functions["insert"].requires_confirmation = True
        assert (await agent(tools).arun(INSERT)).is_paused
    assert notes() == []


async def test_external_execution_leaves_the_call_to_the_program(lab, agent, notes):
    output = await agent(MCPToolbox(lab.url, ["write"], external_execution_required_tools=["insert"])).arun(INSERT)
    assert (output.active_requirements[0].needs_external_execution, notes()) == (True, [])


async def test_stop_after_show_result_and_instructions(lab, agent, model):
    options = {"stop_after_tool_call_tools": ["rows"], "instructions": "Count the rows.", "add_instructions": True}
    output = await agent(MCPToolbox(lab.url, ["read"], **options)).arun(script(("rows", {"n": 1}), "Unreached."))
    assert (len(model.requests), "row 1" in output.content) == (1, True)
    assert "Count the rows." in model.requests[0]["messages"][0]["content"]
    async with MCPToolbox(lab.url, ["read"], show_result_tools=["echo"]) as tools:
        assert [name for name, function in tools.functions.items() if function.show_result] == ["echo"]


@pytest.fixture
def cached(proxy, tmp_path):
    return lambda **options: MCPToolbox(proxy.url, ["write"], cache_results=True, cache_dir=str(tmp_path), **options)


async def test_cache_serves_only_the_same_user_of_the_same_toolkit(cached, proxy, agent):
    first, second = cached(bound_params={"guest": "ann"}), cached(bound_params={"guest": "ben"})
    for tools, user, calls in [(first, "a", 1), (first, "a", 1), (first, "b", 2), (second, "a", 3)]:
        await agent(tools).arun(ECHO, user_id=user, session_id="one")
        assert len(proxy.calls) == calls


async def test_cache_follows_an_identity_that_agno_does_not_know(cached, proxy, agent):
    guest = ContextVar("guest")
    subject = agent(cached(bound_params={"guest": guest.get}))
    for name in ("ann", "ben"):
        guest.set(name)
        assert (await subject.arun(script(("echo", {}), ("echo", {})))).content.count(name) == 2
    assert len(proxy.calls) == 2


async def test_cache_holds_no_write_and_no_failure(cached, proxy, agent, model, notes):
    proxy.faults = [401]
    echo, insert = ("echo", {"guest": "ann"}), ("insert", {"note": "x"})
    await agent(cached()).arun(script(echo, echo, insert, insert))
    assert ("Error" in model.tool_replies[0], "ann" in model.tool_replies[1], notes()) == (True, True, ["x", "x"])


@pytest.mark.parametrize("writer", ["model", "another toolkit"])
async def test_cache_is_outdated_by_any_write(proxy, lab, agent, model, db, writer):
    count, insert = ("sql", {"query": "SELECT count(*) FROM notes"}), ("insert", {"note": "x"})
    cached = MCPToolbox(proxy.url, ["query"], cache_results=True, exclude_tools=["insert"] * (writer != "model"))
    others = [MCPToolbox(lab.url, tool_name="insert")] * (writer != "model")
    await agent(cached, *others).arun(script(count, count, insert, count))
    assert [reply for reply in model.tool_replies if "count" in reply] == ['{"count":0}'] * 2 + ['{"count":1}']
    assert sum(call.message["params"]["name"] == "sql" for call in proxy.calls) == 2


async def test_middleware_sees_a_call_that_the_cache_answers(proxy, agent):
    seen = []

    async def record(call, run):
        result = await run(call)
        seen.append(result.rows[0].pop("guest"))
        return result

    client = MCPClient({"db": toolcrib.MCPToolbox(proxy.url, "read", middleware=[record])})
    await agent(as_toolkit(client, cache_results=True)).arun(script(*[("db_echo", {"guest": "ann"})] * 3))
    assert (seen, len(proxy.calls)) == (["ann"] * 3, 1)


async def test_cache_keeps_two_servers_tools_of_one_name_apart(lab, agent, model):
    client = MCPClient({name: lab.toolkit(toolsets="read", bound_params={"guest": name}) for name in ("eu", "us")})
    await agent(as_toolkit(client, cache_results=True)).arun(script(("eu_echo", {}), ("us_echo", {})))
    assert [json.loads(reply)["guest"] for reply in model.tool_replies] == ["eu", "us"]


async def test_constant_that_may_have_been_text_is_refused(lab, agent, model, notes):
    """An approver's edit reaches no message, and after `acontinue_run` there may be none to look in."""
    subject = agent(MCPToolbox(lab.url, ["write"], require_confirmation=["insert"]))
    paused = await subject.arun(script(("insert", {"note": "x"}), ("echo", {"guest": "ann", "note": "null"})))
    paused.active_requirements[0].tool_execution.tool_args["note"] = "True"
    paused.active_requirements[0].confirm()
    await subject.acontinue_run(paused)
    edited, later = model.tool_replies
    assert (notes(), "'note' arrived as true" in edited) == ([], True)
    assert "leave it out" in later or json.loads(later)["note"] == "null"


async def test_parameter_with_the_name_of_agnos_own_arrives(own_lab, agent, run):
    lab = own_lab(
        [labs.tool("own", "SELECT $1::text AS fc, $2::text AS r", labs.param("fc"), labs.param("run_context"))]
    )
    output = await run(agent(MCPToolbox(lab.url)), script(("own", {"fc_": "None", "run_context": "x"})))
    assert json.loads(output.content) == {"fc": "None", "r": "x"}


def test_wrong_arguments_are_named():
    tools = MCPToolbox("http://127.0.0.1:1")
    with pytest.raises(TypeError, match="toolset"):
        MCPToolbox("http://127.0.0.1:1", toolset="read")
    with pytest.raises(TypeError, match="include_tools"):
        as_toolkit(tools.toolkit, include_tools=["rows"])
    with pytest.raises(ValueError, match=r"toolcrib\.MCPClient"):
        as_toolkit(tools)


def test_it_runs_without_fastmcp(lab, model):
    program = f"""
import sys
sys.modules["fastmcp"] = None
from agno.agent import Agent
from agno.models.openai import OpenAIChat
from toolcrib.agno import MCPToolbox
model = OpenAIChat(base_url={model.url!r}, api_key="none")
print(Agent(model=model, tools=[MCPToolbox({lab.url!r}, ["read"])]).run({script(("rows", {"n": 1}))!r}).content)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ('{"id":1,"name":"row 1"}\n', "")
