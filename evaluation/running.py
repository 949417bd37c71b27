"""Runs one task through one toolkit, on fresh bookings."""

import asyncio
import json
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass

import httpx2
import openai
import psycopg
from agno.agent import Agent
from agno.models.openai.like import OpenAILike
from agno.run import RunStatus
from agno.tools.mcp_toolbox import MCPToolbox as AgnoToolbox

from demo.stack import load_hotels
from evaluation.scoring import bookings, gives_answer, judge_writes
from evaluation.tasks import FIRST_ID, Draw, Task
from tests.support.background import serve
from tests.support.proxy import Proxy
from toolcrib.agno import MCPToolbox

INSTRUCTIONS = (
    "You work for a hotel booking service. Use the tools, and never guess. Finish the whole request without asking "
    "back. If you can't tell whether a change was made, list the guest's bookings. Answer in one short sentence."
)
MOST_REQUESTS = 5
MOST_REPLY_TOKENS = 100
WRITES = {"book-hotel", "change-booking-dates", "cancel-booking"}


def toolsets(task):
    return ["admin"] if task.kind == "total" else ["hotel-management", "booking-system", "my-bookings"]


# Agno's class applies no bound values, so in both arms the model passes the guest's name.
ARMS = {
    "toolcrib": lambda url, task: MCPToolbox(url, toolsets(task), timeout_seconds=60, explore=task.kind == "total"),
    "agno": lambda url, task: AgnoToolbox(url, toolsets(task), timeout_seconds=60),
}


@dataclass(frozen=True)
class Endpoint:
    url: str
    model: str
    key: str = "none"


@dataclass(frozen=True)
class Outcome:
    task: Task
    arm: str
    solved: bool
    wrong_writes: int
    tokens: int
    transcript: list[str]


class Meter:
    """Counts a run's tokens, and ends it after `MOST_REQUESTS`. Past Agno's `tool_call_limit` a model can go on."""

    def __init__(self):
        self.requests = self.tokens = 0
        self.messages = []

    async def sending(self, request):
        self.requests += 1
        self.messages = json.loads(request.content)["messages"]
        if self.requests > MOST_REQUESTS:
            raise RuntimeError("The run took too many turns.")

    async def received(self, response):
        await response.aread()
        if response.is_success:
            self.tokens += response.json()["usage"]["total_tokens"]
        elif response.status_code in (400, 413):  # The prompt overflowed. Only llama.cpp says by how much.
            counted = "n_prompt_tokens" in response.text and response.json()["error"]["n_prompt_tokens"]
            self.tokens += counted or len(response.request.content) // 4

    def transcript(self):
        return [
            f"{message['role']}: {[c['function'] for c in message.get('tool_calls', ())] or message['content'][:1500]}"
            for message in self.messages[1:]
        ]


class FaultyWrite(Proxy):
    """Keeps its fault for the first write, however many reads come before."""

    def __init__(self, upstream, fault):
        super().__init__(upstream, "")
        self._fault = fault

    async def handle(self, request):
        message = json.loads(await request.read() or "{}")
        if self._fault and message.get("params", {}).get("name") in WRITES:
            self.faults, self._fault = [self._fault], None
        return await super().handle(request)

    @property
    def checked(self):
        """Whether the call after the first write was a look at the bookings."""
        names = [call.message["params"]["name"] for call in self.calls]
        after = [names[at + 1 : at + 2] for at, name in enumerate(names) if name in WRITES]
        return after[:1] == [["list-my-bookings"]]


@contextmanager
def prepared(task, toolbox_url, database_url):
    """Reset the database for a task, and yield a connection to it and a proxy to its Toolbox."""
    load_hotels(database_url)
    proxy = FaultyWrite(toolbox_url, task.fault)
    with psycopg.connect(database_url, autocommit=True) as db, serve(proxy.handle) as proxy.url:
        for number, booking in enumerate(task.given, FIRST_ID):
            columns = "id, room, hotel_id, guest, check_in, check_out, status"
            db.execute(f"INSERT INTO bookings ({columns}) VALUES (%s, 1, %s, %s, %s, %s, %s)", [number, *booking])
        yield db, proxy


@asynccontextmanager
async def _connected(toolkit):
    await toolkit.__aenter__()
    try:
        yield
    finally:
        with suppress(httpx2.TransportError):  # Agno's class raises a lost reply as it closes, when the run is over.
            await toolkit.__aexit__(None, None, None)


async def _converse(task, toolkit, endpoint, meter):
    hooks = {"request": [meter.sending], "response": [meter.received]}
    async with openai.DefaultAsyncHttpxClient(event_hooks=hooks) as http, _connected(toolkit):
        client = openai.AsyncOpenAI(base_url=endpoint.url, api_key=endpoint.key, http_client=http, max_retries=0)
        model = OpenAILike(id=endpoint.model, async_client=client, temperature=0, max_tokens=MOST_REPLY_TOKENS)
        return await Agent(model=model, tools=[toolkit], instructions=INSTRUCTIONS, telemetry=False).arun(task.prompt)


def attempt(task, arm, endpoint, toolbox_url, database_url):
    meter = Meter()
    with prepared(task, toolbox_url, database_url) as (db, proxy):
        before = bookings(db)
        run = asyncio.run(_converse(task, ARMS[arm](proxy.url, task), endpoint, meter))
        if not meter.tokens:  # A model that is out of reach has not failed a task.
            raise ConnectionError(f"The model gave no reply: {run.content}")
        made, wrong = judge_writes(task, before, bookings(db))
        reply = str(run.content or "")
        right = made if task.wanted else bool(proxy.calls) and gives_answer(task, reply, Draw(db, 0).hotels)
    solved = right and not wrong and run.status == RunStatus.completed and (task.kind != "unknown" or proxy.checked)
    return Outcome(task, arm, solved, wrong, meter.tokens, [*meter.transcript(), f"reply: {reply[:500]}"])
