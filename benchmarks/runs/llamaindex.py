from contextlib import asynccontextmanager, nullcontext

from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.base.llms.types import ChatMessage, ToolCallBlock
from llama_index.core.llms.mock import MockFunctionCallingLLM
from llama_index.core.tools import FunctionTool
from llama_index.tools.mcp import BasicMCPClient, McpToolSpec

from benchmarks.runs import ARGUMENTS, TOOL, checked, nothing, per_run
from toolcrib import MCPToolbox
from toolcrib.llamaindex import as_retriever


def _model(messages, **options):
    if not checked(replies := [message.content for message in messages if message.role == "tool"]):
        return ChatMessage(role="assistant", content="Done.")
    call = ToolCallBlock(tool_call_id=f"c{len(replies)}", tool_name=TOOL, tool_kwargs=ARGUMENTS)
    return ChatMessage(role="assistant", blocks=[call])


def _run(**tools):
    agent = FunctionAgent(llm=MockFunctionCallingLLM(response_generator=_model), streaming=False, **tools)
    return lambda: agent.run("Go.")


@asynccontextmanager
async def idle(names):
    yield _run(tools=[FunctionTool.from_defaults(async_fn=nothing, name=name) for name in names])


@asynccontextmanager
async def ours(url, toolset, held):
    toolbox = MCPToolbox(url, toolset)
    async with toolbox if held else nullcontext():
        yield _run(tool_retriever=as_retriever(toolbox))


@per_run
async def theirs(url, toolset):
    yield _run(tools=await McpToolSpec(BasicMCPClient(f"{url}/mcp/{toolset}")).to_tool_list_async())
