from contextlib import asynccontextmanager, nullcontext

from pydantic_ai import Agent, Tool
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from benchmarks.runs import ARGUMENTS, SCHEMA, TOOL, checked, nothing
from toolcrib import MCPToolbox
from toolcrib.pydantic_ai import as_toolset


async def _model(messages, info):
    replies = [part.content for message in messages for part in message.parts if part.part_kind == "tool-return"]
    return ModelResponse([ToolCallPart(TOOL, ARGUMENTS) if checked(replies) else TextPart("Done.")])


@asynccontextmanager
async def _running(held, **tools):
    agent = Agent(FunctionModel(_model), **tools)
    async with agent if held else nullcontext():
        yield lambda: agent.run("Go.")


def idle(names):
    return _running(True, tools=[Tool.from_schema(nothing, name, name, SCHEMA) for name in names])


def ours(url, toolset, held):
    return _running(held, toolsets=[as_toolset(MCPToolbox(url, toolset))])


def theirs(url, toolset, held):
    return _running(held, toolsets=[MCPToolset(f"{url}/mcp/{toolset}")])
