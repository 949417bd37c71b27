"""Each framework's real agent loop behind one interface, through its async or its sync entry point."""

import asyncio
import json
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

import agents
import openai
import pydantic_ai
from agno.agent import Agent as AgnoAgent
from agno.db.in_memory import InMemoryDb
from agno.models.openai import OpenAIChat
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import toolcrib.agno
import toolcrib.langchain
import toolcrib.openai_agents
import toolcrib.pydantic_ai

# No connection outlives its request, so none outlives its event loop. Plain HTTP needs no certificates loaded.
HTTP = {"headers": {"connection": "close"}, "verify": False, "trust_env": False}


@dataclass
class Outcome:
    """A run that has answered, or that waits for a decision on the `pending` calls."""

    text: str | None
    native: Any
    pending: list = field(default_factory=list)
    thread: Any = None


class Driver:
    takes_a_list = False
    refuses = ()

    def __init__(self, url, sync=False):
        self.url, self.sync = url, sync
        self.http = openai.DefaultAsyncHttpxClient(**HTTP)
        self.sync_http = openai.DefaultHttpxClient(**HTTP)
        self.client = openai.AsyncOpenAI(base_url=url, api_key="none", http_client=self.http)

    async def close(self):
        await self.http.aclose()
        self.sync_http.close()

    def images(self, outcome, model):
        """The URLs of the images in the model's last request."""
        contents = [message.get("content") for message in model.requests[-1]["messages"]]
        return [p["image_url"]["url"] for c in contents if isinstance(c, list) for p in c if p["type"] == "image_url"]

    async def enter(self, asynchronous, synchronous, *arguments, **options):
        if not self.sync:
            return await asynchronous(*arguments, **options)

        def blocking():
            with asyncio.Runner():  # Owns the loop that a framework would otherwise create and leave open.
                return synchronous(*arguments, **options)

        return await asyncio.to_thread(blocking)


class PydanticAI(Driver):
    user = staticmethod(lambda context: context.deps)

    def agent(self, toolkit, can_pause=True):
        return self.agent_with(toolcrib.pydantic_ai.as_toolset(toolkit), can_pause=can_pause)

    def agent_with(self, *toolsets, can_pause=True):
        model = OpenAIChatModel("scripted", provider=OpenAIProvider(openai_client=self.client))
        output = [str, pydantic_ai.DeferredToolRequests] if can_pause else str
        return pydantic_ai.Agent(model, toolsets=toolsets, output_type=output)

    def results(self, agent, outcome):
        parts = [part for message in outcome.native.all_messages() for part in message.parts]
        return [part.metadata.result for part in parts if part.part_kind == "tool-return"]

    def stored(self, agent, outcome):
        return outcome.native.all_messages_json()

    async def run(self, agent, prompt, user="alice", **options):
        result = await self.enter(agent.run, agent.run_sync, prompt, deps=user, **options)
        if isinstance(result.output, str):
            return Outcome(result.output, result)
        return Outcome(None, result, [(call.tool_name, call.args_as_dict()) for call in result.output.approvals])

    async def resume(self, agent, paused, *decisions, user="alice"):
        ids = [call.tool_call_id for call in paused.native.output.approvals]
        results = pydantic_ai.DeferredToolResults(approvals=dict(zip(ids, decisions, strict=True)))
        history = paused.native.all_messages()
        return await self.run(agent, None, user, message_history=history, deferred_tool_results=results)


class LangChain(Driver):
    takes_a_list = True
    refuses = ("visible", "refresh_connection")
    user = staticmethod(lambda runtime: runtime.context["user"])

    def model(self):
        clients = {"http_client": self.sync_http, "http_async_client": self.http}
        return ChatOpenAI(model="scripted", base_url=self.url, api_key="none", **clients)

    def agent(self, toolkit, can_pause=True):
        saver = InMemorySaver() if can_pause else None
        return create_agent(self.model(), toolcrib.langchain.as_tools(toolkit), checkpointer=saver)

    async def run(self, agent, prompt, user="alice"):
        return await self.step(agent, {"messages": [("user", prompt)]}, user, uuid4().hex)

    async def resume(self, agent, paused, *decisions, user="alice"):
        answers = {
            request.id: {"type": "approve" if decision else "reject"}
            for request, decision in zip(paused.native["__interrupt__"], decisions, strict=True)
        }
        return await self.step(agent, Command(resume=answers), user, paused.thread)

    def results(self, agent, outcome):
        return [message.artifact.result for message in outcome.native["messages"] if message.type == "tool"]

    def stored(self, agent, outcome):
        return agent.get_state({"configurable": {"thread_id": outcome.thread}}).values

    async def step(self, agent, given, user, thread):
        config = {"configurable": {"thread_id": thread}}
        state = await self.enter(agent.ainvoke, agent.invoke, given, config, context={"user": user})
        pending = [(request.value["name"], request.value["args"]) for request in state.get("__interrupt__", ())]
        return Outcome(None if pending else state["messages"][-1].text, state, pending, thread)


class LangChainMiddleware(LangChain):
    takes_a_list, refuses = False, ()

    def agent(self, toolkit, can_pause=True):
        saver = InMemorySaver() if can_pause else None
        return create_agent(self.model(), middleware=[toolcrib.langchain.as_middleware(toolkit)], checkpointer=saver)


class OpenAIAgents(Driver):
    takes_a_list = True
    refuses = ("refresh_connection",)
    user = staticmethod(lambda context: context.context["user"])

    def agent(self, toolkit, can_pause=True):
        model = agents.OpenAIChatCompletionsModel("scripted", self.client)
        return agents.Agent("concierge", model=model, tools=toolcrib.openai_agents.as_tools(toolkit))

    async def run(self, agent, prompt, user="alice"):
        context = {"user": user} if isinstance(prompt, str) else None  # A paused run keeps its own.
        result = await self.enter(agents.Runner.run, agents.Runner.run_sync, agent, prompt, context=context)
        pending = [(item.name, json.loads(item.arguments)) for item in result.interruptions]
        return Outcome(result.final_output, result, pending)

    async def resume(self, agent, paused, *decisions, user="alice"):
        state = paused.native.to_state()
        for item, decision in zip(paused.native.interruptions, decisions, strict=True):
            (state.approve if decision else state.reject)(item)
        return await self.run(agent, state)

    def results(self, agent, outcome):
        return [item.output.result for item in outcome.native.new_items if item.type == "tool_call_output_item"]

    def stored(self, agent, outcome):
        return outcome.native.to_state().to_string()

    def images(self, outcome, model):
        # The SDK sends a tool's images only over the Responses API, whose input this list is.
        outputs = [item["output"] for item in outcome.native.to_input_list() if "output" in item]
        return [part["image_url"] for output in outputs for part in output if part["type"] == "input_image"]


class Agno(Driver):
    refuses = ("visible",)
    user = staticmethod(lambda context: context.user_id)

    def agent(self, toolkit, can_pause=True):
        client = openai.OpenAI(base_url=self.url, api_key="none", http_client=self.sync_http)
        model = OpenAIChat(id="scripted", client=client, async_client=self.client)
        return AgnoAgent(model=model, db=InMemoryDb() if can_pause else None, **self.tools(toolkit))

    def tools(self, toolkit):
        return {"tools": [toolcrib.agno.as_toolkit(toolkit)]}

    async def run(self, agent, prompt, user="alice"):
        return self.outcome(await self.enter(agent.arun, agent.run, prompt, user_id=user, session_id=uuid4().hex))

    async def resume(self, agent, paused, *decisions, user="alice"):
        for requirement, decision in zip(paused.native.active_requirements, decisions, strict=True):
            (requirement.confirm if decision else requirement.reject)()
        return self.outcome(await self.enter(agent.acontinue_run, agent.continue_run, paused.native, user_id=user))

    def stored(self, agent, outcome):
        return json.dumps(agent.get_last_run_output(outcome.native.session_id).to_dict())

    def outcome(self, output):
        calls = [requirement.tool_execution for requirement in output.active_requirements]
        return Outcome(None if calls else output.content, output, [(c.tool_name, c.tool_args) for c in calls])


class AgnoFactory(Agno):
    refuses = ()

    def tools(self, toolkit):
        return {"tools": toolcrib.agno.as_tool_factory(toolkit), "cache_callables": False}


DRIVERS = {"agno": Agno, "agno-factory": AgnoFactory, "pydantic-ai": PydanticAI, "openai-agents": OpenAIAgents}
DRIVERS |= {"langchain": LangChain, "langchain-middleware": LangChainMiddleware}
