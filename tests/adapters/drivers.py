"""Each framework's real agent loop behind one interface, through its async or its sync entry point."""

import asyncio
import json
from base64 import b64encode
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

import agents
import openai
import pydantic_ai
from agno.agent import Agent as AgnoAgent
from agno.db.in_memory import InMemoryDb
from agno.models.openai import OpenAIChat
from google.adk.agents import LlmAgent
from google.adk.integrations.openai import OpenAILlm
from google.adk.runners import InMemoryRunner
from google.genai import types as genai
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from llama_index.core.agent.workflow import FunctionAgent, ToolCallResult
from llama_index.core.memory import ChatMemoryBuffer
from llama_index.core.workflow import Context, HumanResponseEvent, InputRequiredEvent
from llama_index.llms.openai import OpenAI as LlamaOpenAI
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import toolcrib.adk
import toolcrib.agno
import toolcrib.langchain
import toolcrib.llamaindex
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


class Adk(Driver):
    user = staticmethod(lambda context: context.state["user"])

    def agent(self, toolkit, can_pause=True):
        model = OpenAILlm(model="scripted", client=self.client)
        self.responses = []
        keep = {
            "after_tool_callback": lambda tool, args, tool_context, tool_response: self.responses.append(tool_response)
        }
        return InMemoryRunner(LlmAgent(name="concierge", model=model, tools=[toolcrib.adk.as_toolset(toolkit)], **keep))

    async def run(self, runner, prompt, user="alice", **options):
        session = await runner.session_service.create_session(
            app_name=runner.app_name, user_id="-", state={"user": user}
        )
        return await self.step(runner, session.id, [genai.Part(text=prompt)], **options)

    async def resume(self, runner, paused, *decisions, user="alice"):
        answers = [
            genai.FunctionResponse(id=call.id, name=call.name, response={"confirmed": decision})
            for call, decision in zip(self.questions(paused.native), decisions, strict=True)
        ]
        return await self.step(runner, paused.thread, [genai.Part(function_response=each) for each in answers])

    async def step(self, runner, session, parts, **options):
        async def events(**given):
            return [event async for event in runner.run_async(**given)]

        message = {"user_id": "-", "session_id": session, "new_message": genai.Content(role="user", parts=parts)}
        seen = await self.enter(events, lambda **given: list(runner.run(**given)), **message, **options)
        calls = [call.args["originalFunctionCall"] for call in self.questions(seen)]
        text = seen[-1].content.parts[0].text if seen[-1].content and seen[-1].content.parts else None
        return Outcome(None if calls else text, seen, [(call["name"], call["args"]) for call in calls], session)

    def questions(self, events):
        return [
            call for event in events for call in event.get_function_calls() if call.name == "adk_request_confirmation"
        ]

    def images(self, outcome, model):
        parts = [part for event in outcome.native for reply in event.get_function_responses() for part in reply.parts]
        return [f"data:{p.inline_data.mime_type};base64,{b64encode(p.inline_data.data).decode()}" for p in parts]

    def results(self, runner, outcome):
        return [response.result for response in self.responses]

    def stored(self, runner, outcome):
        return [event.model_dump_json() for event in outcome.native]


class LlamaIndex(Driver):
    """Each pause stores the run as JSON, and each resume restores it."""

    user = staticmethod(lambda context: context)

    def agent(self, toolkit, can_pause=True):
        tools = self.tools(toolkit, context=lambda ctx: ctx.store.get("user", default=None))
        llm = LlamaOpenAI("gpt-4o", api_base=self.url, api_key="none", async_http_client=self.http, max_retries=0)
        return FunctionAgent(llm=llm, streaming=self.sync, **tools)

    def tools(self, toolkit, **options):
        return {"tool_retriever": toolcrib.llamaindex.as_retriever(toolkit, **options)}

    async def run(self, agent, prompt, user="alice"):
        context = Context(agent)
        await context.store.set("user", user)
        return await self.follow(agent.run(prompt, ctx=context))

    async def resume(self, agent, paused, *decisions, user="alice"):
        stored, memory = paused.thread
        handler = agent.run(ctx=Context.from_dict(agent, json.loads(stored)))
        await handler.ctx.store.set("memory", ChatMemoryBuffer.from_defaults(list(memory)))
        answers = {q.id: HumanResponseEvent(id=q.id, approved=d) for q, d in zip(paused.native, decisions, strict=True)}
        for answer in answers.values():
            handler.ctx.send_event(answer)
        return await self.follow(handler, answers)

    async def follow(self, handler, answered=()):
        events = []
        async for event in handler.stream_events(expose_internal=True):
            events.append(event)
            if isinstance(event, InputRequiredEvent) and event.id in answered:
                handler.ctx.send_event(answered[event.id])
            questions = [e for e in events if isinstance(e, InputRequiredEvent) and e.id not in answered]
            if questions and type(event).__name__ == "WorkflowIdleEvent":
                stored = self.as_json(handler.ctx), (await handler.ctx.store.get("memory")).get_all()
                await handler.cancel_run()
                return Outcome(None, questions, [(question.name, question.args) for question in questions], stored)
        outputs = [event.tool_output for event in events if isinstance(event, ToolCallResult)]
        return Outcome(str(await handler), outputs, thread=handler.ctx)

    def images(self, outcome, model):
        return [
            block.inline_url() for output in outcome.native for block in output.blocks if block.block_type == "image"
        ]

    def results(self, agent, outcome):
        return [output.raw_output.result for output in outcome.native]

    def stored(self, agent, outcome):
        return self.as_json(outcome.thread) + repr([output.model_dump() for output in outcome.native])

    def as_json(self, context):
        return json.dumps(context.to_dict())  # It leaves the memory out, for the caller to put back.


class LlamaIndexTools(LlamaIndex):
    takes_a_list, refuses = True, ("visible", "refresh_connection")

    def tools(self, toolkit, **options):
        return {"tools": toolcrib.llamaindex.as_tools(toolkit, **options)}


DRIVERS = {"llamaindex-tools": LlamaIndexTools, "adk": Adk, "llamaindex": LlamaIndex}
DRIVERS |= {"agno": Agno, "agno-factory": AgnoFactory, "pydantic-ai": PydanticAI, "openai-agents": OpenAIAgents}
DRIVERS |= {"langchain": LangChain, "langchain-middleware": LangChainMiddleware}
