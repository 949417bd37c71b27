"""One worker of the agents soak: a web app whose routes start and continue runs."""

import json
import sys

import pydantic_ai
from agno.agent import Agent
from agno.db.postgres import PostgresDb
from agno.models.openai import OpenAIChat
from agno.run.agent import RunOutput
from agno.workflow import Step, Workflow
from aiohttp import web
from pydantic_ai.messages import ModelMessagesTypeAdapter

from toolcrib import MCPToolbox
from toolcrib.agno import as_toolkit
from toolcrib.pydantic_ai import as_toolset

port, toolbox_url, database_url = sys.argv[1:]
tokens = {}  # Every request brings a renewed one.


def toolbox(user_of, **options):
    return MCPToolbox(
        toolbox_url,
        "soak",
        auth_token_getters={"login": lambda context: tokens[user_of(context)]},
        bound_params={"bound": user_of},
        journal=f"{database_url}?application_name=journal",
        timeout_seconds=5,
        **options,
    )


def clerk(db=None, **options):
    tools = [as_toolkit(toolbox(lambda run: run.user_id, **options))]
    return Agent(id="clerk", model=OpenAIChat(), tools=tools, db=db, telemetry=False)


flow = Workflow(steps=[Step(name="write", agent=clerk())], telemetry=False)
agno = clerk(
    PostgresDb(db_url=database_url.replace("postgresql:", "postgresql+psycopg:")), require_confirmation=["write"]
)
pydantic = pydantic_ai.Agent(
    "openai-chat:scripted",
    toolsets=[as_toolset(toolbox(lambda run: run.deps, require_confirmation=["write"]))],
    output_type=[str, pydantic_ai.DeferredToolRequests],
)


async def workflow(user, prompt):
    async for _ in flow.arun(prompt, user_id=user, stream=True):
        pass


async def agno_start(user, prompt):
    run = await agno.arun(prompt, user_id=user, session_id=str(hash(prompt)))
    return run.to_json()


async def agno_approve(user, stored):
    run = RunOutput.from_dict(json.loads(stored))
    for need in run.active_requirements:
        need.confirm()
    await agno.acontinue_run(run_id=run.run_id, session_id=run.session_id, requirements=run.requirements, user_id=user)


async def pydantic_start(user, prompt):
    return (await pydantic.run(prompt, deps=user)).all_messages_json().decode()


async def pydantic_approve(user, stored):
    history = ModelMessagesTypeAdapter.validate_json(stored)
    results = pydantic_ai.DeferredToolResults(approvals={call.tool_call_id: True for call in history[-1].tool_calls})
    await pydantic.run(message_history=history, deferred_tool_results=results, deps=user)


ROUTES = {each.__name__: each for each in (workflow, agno_start, agno_approve, pydantic_start, pydantic_approve)}


async def handle(request):
    if request.method == "GET":
        return web.Response()
    user, token, text = await request.json()
    tokens[user] = token
    return web.Response(text=await ROUTES[request.match_info["route"]](user, text))


app = web.Application()
app.router.add_route("*", "/{route}", handle)
web.run_app(app, host="127.0.0.1", port=int(port))
