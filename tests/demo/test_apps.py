"""The demo applications, as processes, with a scripted model."""

import asyncio
import json
import os
import shlex
import socket
import subprocess
import sys
from datetime import date, timedelta
from types import SimpleNamespace

import httpx
import jwt
import openai
import pytest
from agno.models.openai.like import OpenAILike
from typer.testing import CliRunner

from demo.__main__ import app as commands
from demo.agent import LOCK, POLICY, chat
from demo.stack import TOOLS
from demo.workflow import search_and_book
from tests.support.model import in_turn, script, scripted_model, text_of
from toolcrib.testing import FakeToolbox

SEARCH = {"search-hotels-by-name", "search-hotels-by-location", "search-hotels-by-tier"}
BOOKING = {"book-hotel", "change-booking-dates", "cancel-booking"}
ARRIVAL = date.today() + timedelta(100)
ONE_ROOM_HOTEL = 5
BOOK = ("book-hotel", {"hotel_id": ONE_ROOM_HOTEL, "check_in": str(ARRIVAL), "check_out": str(ARRIVAL + timedelta(2))})
LIST = script(("list-my-bookings", {}))


def process(model, *arguments):
    env = {**os.environ, "OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "", "OPENAI_MODEL": "local", "PYTHONUTF8": "1"}
    return {"args": [sys.executable, "-m", "demo", *arguments], "cwd": TOOLS.parent.parent, "env": env}


def demo(model, *arguments, typing=""):
    return subprocess.run(**process(model, *arguments), input=typing, capture_output=True, encoding="utf-8", timeout=90)


def new_guests(db):
    return [guest for (guest,) in db.execute("SELECT guest FROM bookings WHERE check_in = %s", [ARRIVAL])]


def search_then_book(request):
    offered = {tool["function"]["name"] for tool in request["tools"]}
    return [BOOK] if "book-hotel" in offered else [("search-hotels-by-name", {"name": "attic"})]


@pytest.mark.parametrize("command", ["agent", "typed", "workflow", "app"])
def test_without_a_model_it_says_what_to_set(command):
    result = CliRunner().invoke(commands, [command], env={"OPENAI_API_KEY": None, "OPENAI_BASE_URL": None})
    assert result.exit_code == 1
    assert all(name in result.output for name in ["OPENAI_API_KEY", "OPENAI_BASE_URL", "OPENAI_MODEL", "--local"])


def test_app_names_a_port_that_is_taken():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        result = CliRunner().invoke(commands, ["app", "--port", port], env={"OPENAI_API_KEY": "none"})
    assert (result.exit_code, port in result.output, "--port" in result.output) == (1, True, True)


def test_agent_books_a_long_stay_for_its_guest_only_after_a_yes(hotel, hotel_db, model):
    cancel_alices = script(("cancel-booking", {"booking_id": 1}))
    long_stay = script(("book-hotel", BOOK[1] | {"check_out": str(ARRIVAL + timedelta(8))}))
    typing = "\n".join([long_stay, "n", LIST, long_stay, "y", cancel_alices, "y"])
    session = demo(model, "agent", "--guest", "dora", "--url", hotel.url, typing=typing)
    assert (session.returncode, session.stderr) == (0, "")
    refused, booked, cancelled = session.stdout.split("[y/N]")[1:]
    assert ("said no" in refused, "Booked room 1" in booked, "no booking with" in cancelled) == (True, True, True)
    assert new_guests(hotel_db) == ["dora"]
    assert hotel_db.execute("SELECT status FROM bookings WHERE id = 1").fetchone() == ("confirmed",)
    assert all(offered.keys() == SEARCH | BOOKING | {"list-my-bookings"} for offered in model.offered)
    assert not any("guest" in tool["parameters"]["properties"] for tool in model.offered[0].values())
    assert model.requests[0]["model"] == "local"


def searching(ids):
    def plan(request):
        if not request.get("tools"):
            return [json.dumps({"ids": ids})]
        search = json.loads(text_of(request["messages"][1]))
        call = ("search-hotels-by-tier", {"location": search["city"], "price_tier": search["price_tier"]})
        return [call, "Try the Hotel Invented."]

    return plan


def test_typed_search_starts_its_own_stack_and_prints_a_shortlist(model):
    model.plan = searching([17, 17])
    search = demo(model, "typed", "Bern", "--tier", "Luxury")
    assert (search.returncode, search.stderr) == (0, "")
    crown = {"id": 17, "name": "Sandstone Crown", "location": "Bern", "price_tier": "Luxury", "nightly_rate": 465}
    assert json.loads(search.stdout) == {"hotels": [crown]}
    assert [offered.keys() for offered in model.offered] == [SEARCH, SEARCH, set()]
    assert ["response_format" in request for request in model.requests] == [False, False, True]
    assert model.requests[2]["response_format"]["json_schema"]["name"] == "Ranking"


@pytest.mark.parametrize(
    ("plan", "complaint"), [(lambda request: ["Hotel 17."], "no search"), (searching([17, 18]), "no shortlist")]
)
def test_typed_search_shows_no_hotel_that_a_tool_did_not_return(hotel, model, plan, complaint):
    model.plan = plan
    search = demo(model, "typed", "Bern", "--tier", "Luxury", "--url", hotel.url)
    assert (search.returncode, complaint in search.stderr, '"hotels"' in search.stdout) == (1, True, False)


def test_typed_search_that_finds_nothing_prints_no_hotels(hotel, model):
    model.plan = searching([17])
    assert json.loads(demo(model, "typed", "Davos", "--tier", "Luxury", "--url", hotel.url).stdout) == {"hotels": []}


def test_workflow_books_no_hotel_that_was_named_without_a_search(hotel, hotel_db, model):
    model.plan = lambda request: [BOOK] if search_then_book(request) == [BOOK] else ["Hotel 5."]
    flow = demo(model, "workflow", "--url", hotel.url)
    assert (flow.returncode, "no search" in flow.stderr, new_guests(hotel_db)) == (1, True, [])


def test_workflow_reports_no_booking_that_was_not_made(hotel, model):
    model.plan = lambda request: ["Booked!"] if search_then_book(request) == [BOOK] else search_then_book(request)
    assert demo(model, "workflow", "--url", hotel.url).stdout == "Nothing was booked.\n"


def test_agent_marks_an_answer_that_no_tool_backs(hotel, model):
    typing = "\n".join([script("Booked!"), LIST])
    _, made_up, listed, _ = demo(model, "agent", "--url", hotel.url, typing=typing).stdout.split("> ")
    assert ("No tool was called" in made_up, "No tool was called" in listed) == (True, False)


def test_workflow_gives_each_step_one_toolset(hotel, hotel_db, model):
    model.plan = search_then_book
    flow = demo(model, "workflow", "An attic, please", "--guest", "dora", "--url", hotel.url)
    assert (flow.returncode, flow.stderr) == (0, "")
    assert "Booked room 1" in flow.stdout
    assert [offered.keys() for offered in model.offered] == [SEARCH, SEARCH, BOOKING, BOOKING]
    brief = text_of(model.requests[2]["messages"][-1])
    assert ("An attic, please" in brief, "Ferryman" in brief) == (True, True)
    assert new_guests(hotel_db) == ["dora"]


async def test_workflow_stops_when_the_search_fails(lab, model):
    with pytest.raises(SystemExit, match="no toolset 'hotel-management'"):
        await search_and_book(lab.url, OpenAILike(base_url=model.url), "dora", "An attic")
    assert not model.requests


@pytest.fixture(scope="module")
def app(hotel):
    options = ["--port", "0", "--url", hotel.url, "--database-url", hotel.database_url]
    with (
        scripted_model() as model,
        subprocess.Popen(**process(model, "app", *options), stdout=subprocess.PIPE, encoding="utf-8") as server,
    ):
        try:
            lines = (line.strip() for line in server.stdout if line.startswith(("ALICE=", "BOB=", "MARIA=", "curl ")))
            tokens = dict(next(lines).split("=") for _ in range(3))
            curl = shlex.split(next(lines))
            yield SimpleNamespace(url=curl[2].partition("/agents")[0], tokens=tokens, curl=curl, model=model)
        finally:
            server.terminate()
            server.communicate(timeout=30)


@pytest.fixture
async def guests(app, hotel_db):
    def client(name):
        headers = {"authorization": f"Bearer {app.tokens[name]}"}
        return httpx.AsyncClient(base_url=app.url, headers=headers, timeout=60, trust_env=False)

    app.model.plan = None
    async with client("ALICE") as alice, client("BOB") as bob:
        yield alice, bob


async def post(guest, path, stream, **form):
    """Return the run, or the event that ends its stream."""
    response = (await guest.post(path, data={"stream": stream, **form})).raise_for_status()
    if not stream:
        return response.json()
    assert response.headers["content-type"].startswith("text/event-stream")
    return json.loads([line for line in response.text.splitlines() if line.startswith("data:")][-1][5:])


def ask(guest, message, stream=False, **form):
    return post(guest, "/agents/concierge/runs", stream, message=message, **form)


def approve(guest, paused, stream=False):
    tools = json.dumps([tool | {"confirmed": True} for tool in paused["tools"]])
    path = f"/agents/concierge/runs/{paused['run_id']}/continue"
    return post(guest, path, stream, tools=tools, session_id=paused["session_id"])


def test_app_prints_a_curl_line_that_works(app, hotel_db):
    app.model.plan = lambda request: [("list-my-bookings", {})]
    reply = subprocess.run([*app.curl, "--noproxy", "*"], capture_output=True, check=True, timeout=60)
    assert "Papermakers' Court" in json.loads(reply.stdout)["content"]


async def test_manager_is_offered_more_than_a_guest(app, guests):
    alice, _ = guests
    await ask(alice, "Hello.")
    assert "list-all-bookings" not in app.model.offered[-1]
    alice.headers["authorization"] = f"Bearer {app.tokens['MARIA']}"
    assert "Ferryman" in (await ask(alice, script(("list-all-bookings", {}))))["content"]


def test_lock_file_matches_the_server(hotel, toolcrib):
    toolsets = [word for name in POLICY["toolsets"] for word in ("--toolset", name)]
    check = toolcrib("lock", hotel.url, *toolsets, "--file", LOCK, "--check")
    assert check.status == 0, check.out


def test_agent_books_a_short_stay_without_asking(model, monkeypatch, capsys):
    typed = iter([script(BOOK), ""])
    monkeypatch.setattr("builtins.input", lambda prompt: next(typed))
    toolbox = FakeToolbox(LOCK, {"book-hotel": [{"message": "Booked."}]}, **POLICY)
    with openai.OpenAI(base_url=model.url, api_key="none") as client:
        chat(toolbox, OpenAILike(client=client), "dora")
    assert (toolbox.calls, "Booked." in capsys.readouterr().out) == (
        [("book-hotel", BOOK[1] | {"guest": "dora"})],
        True,
    )


@pytest.mark.parametrize("stream", [False, True])
async def test_guests_neither_see_nor_cancel_each_others_bookings(guests, hotel_db, stream):
    alice, bob = guests
    hers, his = await asyncio.gather(ask(alice, LIST, stream, user_id="bob"), ask(bob, LIST, stream, user_id="alice"))
    assert ("Papermakers" in hers["content"], "Ferryman" in hers["content"]) == (True, False)
    assert ("Papermakers" in his["content"], "Ferryman" in his["content"]) == (False, True)

    async def cancel(guest, booking):
        return await approve(
            guest, await ask(guest, script(("cancel-booking", {"booking_id": booking})), stream), stream
        )

    for run in await asyncio.gather(cancel(alice, 3), cancel(bob, 1)):
        assert "no booking with that id" in run["content"]
    assert hotel_db.execute("SELECT DISTINCT status FROM bookings WHERE id IN (1, 3)").fetchall() == [("confirmed",)]


@pytest.mark.parametrize("stream", [False, True])
async def test_one_guest_gets_the_last_room(guests, hotel_db, stream):
    paused = await asyncio.gather(*(ask(guest, script(BOOK), stream) for guest in guests))
    assert new_guests(hotel_db) == []
    runs = await asyncio.gather(*(approve(guest, run, stream) for guest, run in zip(guests, paused, strict=True)))
    answers = {name: run["content"] for name, run in zip(["alice", "bob"], runs, strict=True)}
    [winner] = new_guests(hotel_db)
    assert "Booked room 1" in answers.pop(winner)
    assert "no room free" in answers.popitem()[1]


async def test_sessions_are_in_postgres_and_private(guests, hotel_db):
    alice, bob = guests
    paused = await ask(alice, script(BOOK))
    session = paused["session_id"]
    owner = hotel_db.execute("SELECT user_id FROM ai.agno_sessions WHERE session_id = %s", [session])
    assert owner.fetchall() == [("alice",)]
    assert [(await guest.get(f"/sessions/{session}")).status_code for guest in guests] == [200, 404]
    with pytest.raises(httpx.HTTPStatusError, match="404"):
        await approve(bob, paused)
    assert new_guests(hotel_db) == []


@pytest.mark.parametrize("stream", [False, True])
async def test_served_workflow_books_for_the_tokens_guest(app, guests, hotel_db, stream):
    app.model.plan = search_then_book
    run = await post(guests[1], "/workflows/search-and-book/runs", stream, message="An attic", user_id="alice")
    assert "Booked room 1" in run["content"]
    assert new_guests(hotel_db) == ["bob"]


async def test_served_workflow_books_once_though_its_model_fails_after_the_booking(app, guests, hotel_db):
    steps = [("book-hotel", BOOK[1] | {"hotel_id": 6}), in_turn(429, "Done.")]
    app.model.plan = lambda request: steps if search_then_book(request) == [BOOK] else search_then_book(request)
    run = await post(guests[1], "/workflows/search-and-book/runs", True, message="A bunk")
    assert (run["content"], new_guests(hotel_db)) == (app.model.tool_replies[0], ["bob"])
    assert "Booked room 1" in run["content"]
    assert "not sent again" in app.model.tool_replies[0]


def test_app_refuses_a_guest_without_its_token(app):
    foreign = jwt.encode(
        {"sub": "alice", "scopes": ["agents:run"]}, jwt.Key.load("another key, of thirty-two bytes", "HS256")
    )
    for headers in ({}, {"authorization": f"Bearer {foreign}"}):
        form = {"message": LIST, "user_id": "alice"}
        assert httpx.post(app.curl[2], data=form, headers=headers, trust_env=False).status_code == 401
