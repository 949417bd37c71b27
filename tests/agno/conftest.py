import asyncio

import pytest
from agno.agent import Agent
from agno.models.openai import OpenAIChat
from agno.run.agent import RunErrorEvent, RunOutput
from agno.run.team import RunErrorEvent as TeamErrorEvent
from agno.run.team import TeamRunOutput
from agno.team import Team
from openai import AsyncOpenAI, OpenAI


@pytest.fixture
async def llm(model):
    """The scripted model, for Agno. Left to itself, Agno would never close these clients."""
    options = {"base_url": model.url, "api_key": "none", "max_retries": 0}
    async with AsyncOpenAI(**options) as async_client:
        with OpenAI(**options) as client:
            yield OpenAIChat(id="scripted", client=client, async_client=async_client)


@pytest.fixture
def agent(llm):
    return lambda *tools, **options: Agent(model=llm, **{"tools": list(tools), **options})


@pytest.fixture(params=["agent", "team"])
def runner(request, llm, agent):
    """Makes an agent, or a team whose leader holds the tools."""
    if request.param == "agent":
        return agent
    return lambda *tools, **options: Team(members=[], model=llm, **{"tools": list(tools), **options})


@pytest.fixture(params=["async", "async-stream", "sync", "sync-stream"])
def run(request):
    """Runs an agent or a team in each way, and returns its output or its error event."""

    def last(events):
        return [e for e in events if isinstance(e, RunOutput | TeamRunOutput | RunErrorEvent | TeamErrorEvent)][-1]

    async def run(runner, prompt, **options):
        stream = {"stream": True, "yield_run_output": True, **options}
        match request.param:
            case "async":
                return await runner.arun(prompt, **options)
            case "async-stream":
                return last([event async for event in runner.arun(prompt, **stream)])
            case "sync":
                return await asyncio.to_thread(runner.run, prompt, **options)
        return last(runner.run(prompt, **stream))  # Inside a running loop, as in a notebook.

    return run
