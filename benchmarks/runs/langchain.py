from contextlib import asynccontextmanager

from langchain.agents import create_agent
from langchain.mcp import MCPAdapter
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool

from benchmarks.runs import ARGUMENTS, SCHEMA, TOOL, checked, nothing, per_run
from toolcrib import MCPToolbox
from toolcrib.langchain import as_middleware, as_tools


class _Model(BaseChatModel):
    _llm_type = "instant"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *arguments, **options):
        replies = [message.content for message in messages if message.type == "tool"]
        calls = [{"id": f"c{len(replies)}", "name": TOOL, "args": ARGUMENTS}] if checked(replies) else []
        return ChatResult(generations=[ChatGeneration(message=AIMessage("Done.", tool_calls=calls))])

    async def _agenerate(self, messages, *arguments, **options):
        return self._generate(messages)


def _run(tools=(), **options):
    agent = create_agent(_Model(), tools, **options)
    return lambda: agent.ainvoke({"messages": [("user", "Go.")]})


@asynccontextmanager
async def idle(names):
    yield _run([StructuredTool(name=name, description=name, args_schema=SCHEMA, coroutine=nothing) for name in names])


@asynccontextmanager
async def ours(url, toolset, held):
    toolbox = MCPToolbox(url, toolset)
    if not held:
        yield _run(middleware=[as_middleware(toolbox)])
        return
    async with toolbox:
        yield _run(as_tools(toolbox))


@per_run
async def theirs(url, toolset):
    async with MCPAdapter(f"{url}/mcp/{toolset}") as source:
        yield _run(await source.list_tools())
