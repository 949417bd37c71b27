import json

import pytest
from agno.agent import Agent
from agno.db.in_memory import InMemoryDb
from agno.models.openai import OpenAIChat
from agno.team import Team
from agno.tools import tool
from agno.workflow import Parallel, Step, StepOutput, Workflow
from aiohttp import web
from openai import AsyncOpenAI
from pydantic import BaseModel

from tests.server.serving import answer, complaint, names, served
from tests.support.background import serve
from tests.support.model import script


@pytest.fixture
async def chat(model):
    async with AsyncOpenAI(base_url=model.url, api_key="unused", max_retries=0) as client:
        yield OpenAIChat(id="scripted", async_client=client)


def shout(step_input):
    return StepOutput(content=step_input.input.upper())


def explode(step_input):
    raise RuntimeError("s3cret")


async def test_agent_team_workflow_and_function_answer(chat):
    async def plain(city: str):
        return {"city": city}

    agent = Agent(name="Front desk", description="Helps guests.", model=chat, stream=True)
    agents = [agent, Team(name="staff", members=[Agent(name="porter", model=chat)], model=chat)]
    async with served(agents=agents, workflows=[Workflow(name="loud", steps=[Step("a", executor=shout)]), plain]) as c:
        assert await names(c) == ["Front_desk", "staff", "loud", "plain"]
        assert (await c.list_tools()).tools[0].description == "Helps guests."
        assert await answer(c, "Front_desk", {"input": script("Welcome.")}) == "Welcome."
        assert await answer(c, "staff", {"input": script("Hello.")}) == "Hello."
        assert await answer(c, "loud", {"input": "hi"}) == "HI"
        assert json.loads(await answer(c, "plain", {"city": "Bern"})) == {"city": "Bern"}


async def test_one_callers_history_never_reaches_the_next(chat, model):
    agent = Agent(model=chat, db=InMemoryDb(), add_history_to_context=True)
    async with served(agents={"desk": agent}) as client:
        await answer(client, "desk", {"input": "My code is s3cret."})
        await answer(client, "desk", {"input": "Hello."})
    assert ["s3cret" in str(request) for request in model.requests] == [True, False]


async def test_input_schema_of_a_workflow_is_offered_and_checked():
    class Stay(BaseModel):
        nights: int

    step = Step("price", executor=lambda step_input: StepOutput(content={"total": step_input.input.nights * 90}))
    async with served(workflows={"price": Workflow(input_schema=Stay, steps=[step])}) as client:
        assert await answer(client, "price", {"input": {"nights": 2}}) == '{"total":180}'
        assert "input.nights" in await complaint(client, "price", {"input": {"nights": "many"}})


async def test_failed_agent_is_an_error_alone_or_as_a_step(caplog):
    async def refuse(request):
        return web.json_response({"error": {"message": "s3cret"}}, status=400)

    with serve(refuse) as url:
        async with AsyncOpenAI(base_url=url, api_key="unused", max_retries=0) as openai:
            agent = Agent(model=OpenAIChat(id="scripted", async_client=openai))
            workflow = Workflow(steps=[Step("ask", agent=agent, max_retries=0), Step("loud", executor=shout)])
            async with served(agents={"desk": agent}, workflows={"flow": workflow}) as client:
                texts = [await complaint(client, name, {"input": "hi"}) for name in ("desk", "flow")]
    assert "s3cret" not in str(texts)
    assert "The agent 'desk' failed: s3cret" in caplog.text


async def test_team_with_a_failed_member_is_an_error_alone_or_as_a_step(chat):
    team = Team(members=[Agent(id="clerk", model=chat)], model=chat, db=InMemoryDb())
    task = script(("delegate_task_to_member", {"member_id": "clerk", "task": "PLAN [unreadable"}), "All done.")
    async with served(agents={"staff": team}, workflows={"flow": Workflow(steps=[Step("ask", team=team)])}) as client:
        for name in ("staff", "flow"):
            assert "may have done part of its work" in await complaint(client, name, {"input": task})


async def test_paused_agent_is_an_error(chat):
    ran = []

    @tool(requires_confirmation=True)
    def wipe():
        ran.append(True)

    async with served(agents={"desk": Agent(model=chat, tools=[wipe])}) as client:
        assert "paused" in await complaint(client, "desk", {"input": script(("wipe", {}))})
    assert ran == []


@pytest.mark.parametrize("nested", [False, True])
async def test_workflow_with_a_failed_step_is_an_error(nested):
    bad = Step("bad", executor=explode, max_retries=0)
    steps = [Parallel(bad, Step("fine", executor=shout)) if nested else bad, Step("last", executor=shout)]
    async with served(workflows={"flow": Workflow(steps=steps)}) as client:
        text = await complaint(client, "flow", {"input": "hi"})
    assert text == "The workflow failed. It may have done part of its work."
