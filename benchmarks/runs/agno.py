import json
from contextlib import asynccontextmanager, nullcontext

from agno.agent import Agent
from agno.models.openai import OpenAIChat
from agno.models.response import ModelResponse
from agno.tools.function import Function
from agno.tools.mcp import MCPTools

from benchmarks.runs import ARGUMENTS, SCHEMA, TOOL, checked, nothing
from toolcrib.agno import MCPToolbox


class _Model(OpenAIChat):
    async def ainvoke(self, messages, *arguments, **options):
        if not checked(replies := [message.content for message in messages if message.role == "tool"]):
            return ModelResponse(role="assistant", content="Done.")
        function = {"name": TOOL, "arguments": json.dumps(ARGUMENTS)}
        return ModelResponse(
            role="assistant", tool_calls=[{"id": f"c{len(replies)}", "type": "function", "function": function}]
        )


@asynccontextmanager
async def _running(tools, held=False):
    async def run():
        assert (await agent.arun("Go.")).content == "Done."

    agent = Agent(model=_Model(), tools=tools)
    async with tools[0] if held else nullcontext():
        yield run


def idle(names):
    details = {"parameters": SCHEMA, "entrypoint": nothing, "skip_entrypoint_processing": True}
    return _running([Function(name=name, **details) for name in names])


def ours(url, toolset, held):
    return _running([MCPToolbox(url, [toolset])], held)


def theirs(url, toolset, held):
    return _running([MCPTools(url=f"{url}/mcp/{toolset}")], held)
