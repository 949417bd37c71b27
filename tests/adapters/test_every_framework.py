"""The same promises, through each framework's own agent loop."""

import asyncio
import json
import re
from contextlib import suppress
from copy import deepcopy

import pytest
from pydantic_ai import UserError

from tests.support import lab as labs
from tests.support.model import script
from tests.support.sample_server import PIXEL
from toolcrib import MCPClient, MCPToolbox, MCPTools, OutcomeUnknownError, SelectionError, ToolcribError

both_entries = pytest.mark.parametrize("entry", ["async", "sync"])

CANCEL = ("cancel-booking", {"booking_id": 1})


def bookings(hotel, driver, **options):
    toolsets = ["booking-system", "my-bookings"]
    return MCPToolbox(hotel.url, toolsets, bound_params={"guest": driver.user}, **options)


def status(hotel_db):
    return hotel_db.execute("SELECT status FROM bookings WHERE id = 1").fetchone()[0]


def plain(schema):
    """Leave out an empty `properties`, which says nothing and which Pydantic AI adds to a map."""
    if not isinstance(schema, dict):
        return schema
    return {key: plain(value) for key, value in schema.items() if (key, value) != ("properties", {})}


def insert(note):
    return "insert", {"note": note}


@both_entries
async def test_model_sees_just_the_selection_and_reads_its_rows(driver, hotel, hotel_db, model):
    async with bookings(hotel, driver) as toolbox:
        outcome = await driver.run(driver.agent(toolbox), script(("list-my-bookings", {})), "bob")
    offered = model.offered[0]
    assert offered.keys() == {"book-hotel", "change-booking-dates", "cancel-booking", "list-my-bookings"}
    assert list(offered["cancel-booking"]["parameters"]["properties"]) == ["booking_id"]
    assert offered["cancel-booking"]["description"].startswith("Cancel one of a guest's bookings.")
    assert outcome.text.startswith('2 rows:\n["booking_id","hotel",')
    assert "Last Tram Lodge" in outcome.text


async def test_schemas_arrive_intact_and_are_left_unchanged(driver, lab, sample_http, model, framework):
    servers = {"lab": lab.toolkit(toolsets=["odd", "read"]), "sample": MCPTools(url=sample_http)}
    async with MCPClient(servers) as client:
        schemas = {name: deepcopy(tool.parameters) for name, tool in client.functions.items()}
        arguments = {"list": [1, 2], "map": {"any": "key"}, "ratio": None}
        outcome = await driver.run(driver.agent(client), script(("lab_shapes", arguments)))
        assert {name: tool.parameters for name, tool in client.functions.items()} == schemas
    if framework.startswith("llamaindex"):  # Its OpenAI client closes each root.
        schemas = {name: schema | {"additionalProperties": False} for name, schema in schemas.items()}
    assert plain({name: tool["parameters"] for name, tool in model.offered[0].items()}) == plain(schemas)
    assert not any(tool.get("strict") for tool in model.offered[0].values())
    assert json.loads(outcome.text) == arguments | {"size": 7}


@both_entries
async def test_parameters_named_like_a_frameworks_own_arrive(driver, names_lab):
    url, names = names_lab
    arguments = {name: f"my {name}" for name in names}
    async with MCPToolbox(url) as toolbox:
        outcome = await driver.run(driver.agent(toolbox), script(("odd-names", arguments)))
    assert json.loads(outcome.text) == arguments


@both_entries
async def test_overlapping_users_each_act_as_themselves(driver, lab, issuer, model):
    user, model.delay = driver.user, 0.02
    options = {"bound_params": {"guest": user}, "auth_token_getters": {"login": lambda c: issuer.token(user(c))}}
    users = [f"user{n}" for n in range(6)]
    async with lab.toolkit(toolsets="private", **options) as toolbox:
        agent, prompt = driver.agent(toolbox), script([("whoami", {}), ("echo", {})])
        outcomes = await asyncio.gather(*(driver.run(agent, prompt, name) for name in users))
    assert [re.findall(r"user\d", outcome.text) for outcome in outcomes] == [[name, name] for name in users]


async def test_model_cannot_set_a_bound_parameter(driver, hotel, hotel_db):
    prompt = script(("cancel-booking", {"booking_id": 1, "guest": "alice"}))
    async with bookings(hotel, driver) as toolbox:
        outcome = await driver.run(driver.agent(toolbox), prompt, "bob")
    assert "has no parameter 'guest'" in outcome.text
    assert status(hotel_db) == "confirmed"


async def test_run_without_a_user_sends_nothing(driver, lab, proxy):
    async with lab.toolkit(url=proxy.url, toolsets="read", bound_params={"guest": driver.user}) as toolbox:
        outcome = await driver.run(driver.agent(toolbox), script(("echo", {})), None)
    assert "not authorised" in outcome.text
    assert proxy.calls == []


@both_entries
@pytest.mark.parametrize(("approved", "after"), [(True, "cancelled"), (False, "confirmed")], ids=["approve", "reject"])
async def test_write_waits_for_a_decision(driver, hotel, hotel_db, approved, after):
    async with bookings(hotel, driver, require_confirmation="writes", tool_name_prefix="h") as toolbox:
        agent, call = driver.agent(toolbox), ("h_cancel-booking", {"booking_id": 1})
        paused = await driver.run(agent, script(("h_list-my-bookings", {}), call))
        assert (paused.pending, status(hotel_db)) == ([call], "confirmed")
        outcome = await driver.resume(agent, paused, approved)
    assert (outcome.pending, status(hotel_db)) == ([], after)
    assert ("Cancelled room" in outcome.text) == approved


async def test_approval_covers_one_call(driver, lab, notes):
    async with lab.toolkit(toolsets="write", require_confirmation="writes") as toolbox:
        agent = driver.agent(toolbox)
        paused = await driver.run(agent, script(insert("same"), insert("same")))
        paused = await driver.resume(agent, paused, True)
    assert (paused.pending, notes()) == ([insert("same")], ["same"])


@both_entries
async def test_resuming_repeats_no_other_call_of_the_turn(driver, lab, notes):
    calls = [insert("yes"), ("slow-insert", {"seconds": 0.05}), insert("no")]
    async with MCPClient({"lab": lab.toolkit(toolsets="query")}, False, require_confirmation=["insert"]) as client:
        agent = driver.agent(client)
        paused = await driver.run(agent, script(calls))
        assert len(paused.pending) == 2
        outcome = await driver.resume(agent, paused, *(call == insert("yes") for call in paused.pending))
    assert (outcome.pending, sorted(notes())) == ([], ["slow", "yes"])


@pytest.mark.parametrize("decisions", [(True, True), (True, False)])
async def test_identical_calls_in_one_turn_are_each_decided(driver, lab, notes, decisions):
    async with lab.toolkit(toolsets="write", require_confirmation="writes") as toolbox:
        agent = driver.agent(toolbox)
        paused = await driver.run(agent, script([insert("same"), insert("same")]))
        outcome = await driver.resume(agent, paused, *decisions)
    assert (outcome.pending, notes()) == ([], ["same"] * sum(decisions))


async def test_failed_listing_fails_the_run_before_the_model_is_asked(driver, lab, model):
    try:
        problem = (await driver.run(driver.agent(lab.toolkit(toolsets="raed")), "Hello.")).text
    except ToolcribError as error:
        problem = str(error)
    assert ("is not connected" if driver.takes_a_list else "Did you mean 'read'") in problem
    assert model.requests == []


async def test_run_that_cannot_pause_does_not_write(driver, hotel, hotel_db, model):
    async with bookings(hotel, driver, require_confirmation=True) as toolbox:
        with suppress(UserError):  # Pydantic AI's way to say that the agent has no output type for a pause.
            await driver.run(driver.agent(toolbox, can_pause=False), script(CANCEL))
    assert len(model.requests) == 1
    assert status(hotel_db) == "confirmed"


@both_entries
async def test_run_outlasts_repeated_errors(driver, lab, model):
    failures = [("sql", {"query": "SELECT 1/0"})] * 3 + [("sql", {"qeury": "SELECT 1"})] * 2
    async with lab.toolkit(toolsets="query") as toolbox:
        outcome = await driver.run(driver.agent(toolbox), script(*failures, ("sql", {"query": "SELECT 1 AS one"})))
    assert outcome.text.count("division by zero") == 3
    assert outcome.text.count("Did you mean 'query'?") == 2
    assert model.tool_replies[-1] == '{"one":1}'


async def test_malformed_arguments_run_nothing_and_the_run_goes_on(driver, lab, notes, model):
    # LangChain ends a run whose turn has no call that it can parse, so each turn has one.
    turn = [insert("<cut>"), ("echo", {"guest": "alice"})]
    async with lab.toolkit(toolsets="write") as toolbox:
        outcome = await driver.run(driver.agent(toolbox), script(turn, turn, turn, insert("whole"), "Done."))
    assert (outcome.text, notes()) == ("Done.", ["whole"])
    assert sum(bool(re.search("JSON|malformed|decod|cut short", reply)) for reply in model.tool_replies) == 3


@both_entries
async def test_unknown_outcome_is_never_offered_as_try_again(driver, lab, proxy, notes, model):
    proxy.faults = ["lose-reply"]
    async with lab.toolkit(url=proxy.url, toolsets="write") as toolbox:
        await driver.run(driver.agent(toolbox), script(insert("once")))
    advice = OutcomeUnknownError().for_model
    assert model.tool_replies in ([advice], [f'{{"error":"{advice}"}}'])
    assert not re.search("try again|retry|fix", json.dumps(model.requests[-1]["messages"]), re.IGNORECASE)
    assert notes() == ["once"]


async def test_image_stays_an_image(driver, sample_http, model):
    async with MCPTools(url=sample_http, include_tools=["media"]) as toolkit:
        outcome = await driver.run(driver.agent(toolkit), script(("media", {})))
    assert "A dot." in model.tool_replies[0]
    assert PIXEL not in model.tool_replies[0]
    assert driver.images(outcome, model) == [f"data:image/png;base64,{PIXEL}"]


async def test_refresh_brings_the_new_selection_and_keeps_confirmation(driver, lab, proxy, notes, model):
    options = {"refresh_connection": not driver.takes_a_list, "require_confirmation": "writes"}
    async with lab.toolkit(url=f"{proxy.url}/mcp/read", append_mcp_to_url=False, **options) as toolbox:
        await driver.run(driver.agent(toolbox), "Hello.")
        proxy.prefix, proxy.upstream = "/mcp/read", f"{lab.url}/mcp/write"
        if driver.takes_a_list:
            await toolbox.refresh_tools()
        paused = await driver.run(driver.agent(toolbox), script(insert("new")))
    assert [offered.keys() for offered in model.offered] == [{"rows", "echo"}, {"insert", "echo"}]
    assert (paused.pending, notes()) == ([insert("new")], [])


@pytest.mark.parametrize(
    "framework", ["agno", "agno-factory", "pydantic-ai", "langchain-middleware", "adk", "llamaindex"]
)
@pytest.mark.parametrize("closed", [False, True])
async def test_parameter_renamed_between_unconnected_runs_fails_the_next(driver, own_lab, model, closed):
    def tools(second):
        return [labs.tool(name, "SELECT $1::text", labs.param(p)) for name, p in [("a", "member"), ("b", second)]]

    lab = own_lab(tools("member"))
    toolbox = lab.toolkit(bound_params={"member": driver.user})
    agent = driver.agent(toolbox)
    assert "alice" in (await driver.run(agent, script(("b", {})))).text
    if closed:
        await toolbox.close()
    lab.reload(tools("member_id"))
    model.requests.clear()
    try:
        problem = (await driver.run(agent, script(("b", {"member_id": "bob"})))).text
    except SelectionError as error:
        problem = str(error)
    assert ("Did you mean 'member_id'" in problem, model.requests) == (True, [])


@both_entries
async def test_run_id_lasts_through_a_resume_and_differs_between_runs(driver, lab, db):
    ids = []

    async def record(call, run):
        ids.append(call.run_id)
        return await run(call)

    async with lab.toolkit(toolsets="write", require_confirmation="writes", middleware=[record]) as toolbox:
        agent, read = driver.agent(toolbox), ("echo", {"guest": "alice"})
        for _ in range(2):
            await driver.resume(agent, await driver.run(agent, script(read, insert("x"), read)), True)
    assert all(isinstance(run_id, str) for run_id in ids)
    assert ids == [ids[0]] * 3 + [ids[3]] * 3
    assert ids[0] != ids[3]


async def test_application_gets_the_whole_result_and_the_stored_run_does_not(driver, lab, framework):
    def hook(function_call, arguments):
        results.append((returned := function_call(**arguments)).metadata.result)
        return returned

    async with lab.toolkit(toolsets="read", hide_columns="name", max_result_chars=200) as toolbox:
        agent, results = driver.agent(toolbox), []
        if through_hook := framework.startswith("agno"):
            agent.tool_hooks, driver.sync = [hook], True
        outcome = await driver.run(agent, script(("rows", {"n": 500})))
    [result] = results if through_hook else driver.results(agent, outcome)
    stored = str(driver.stored(agent, outcome))
    assert (result.rows[-1], "of 500 rows" in stored, "row 1" in stored) == (
        {"id": 500, "name": "row 500"},
        True,
        False,
    )
