import json
from contextlib import asynccontextmanager

from agents import Agent, FunctionTool, Model, ModelResponse, Runner, Usage
from agents.mcp import MCPServerStreamableHttp
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText

from benchmarks.runs import ARGUMENTS, SCHEMA, TOOL, checked, nothing, per_run
from toolcrib import MCPToolbox
from toolcrib.openai_agents import as_tools


class _Model(Model):
    async def get_response(self, system_instructions, input, *arguments, **options):
        if checked(replies := [item["output"] for item in input if "output" in item]):
            call = {"call_id": f"c{len(replies)}", "name": TOOL, "arguments": json.dumps(ARGUMENTS)}
            output = ResponseFunctionToolCall(type="function_call", **call)
        else:
            text = ResponseOutputText(type="output_text", text="Done.", annotations=[])
            output = ResponseOutputMessage(type="message", id="m", role="assistant", status="completed", content=[text])
        return ModelResponse([output], Usage(requests=1), None)

    stream_response = None


def _run(**tools):
    agent = Agent("bench", model=_Model(), **tools)
    return lambda: Runner.run(agent, "Go.")


@asynccontextmanager
async def idle(names):
    yield _run(tools=[FunctionTool(name, name, SCHEMA, lambda *_: nothing(), False) for name in names])


@per_run
async def ours(url, toolset):
    async with MCPToolbox(url, toolset) as toolbox:
        yield _run(tools=as_tools(toolbox))


@per_run
async def theirs(url, toolset):
    async with MCPServerStreamableHttp({"url": f"{url}/mcp/{toolset}"}, cache_tools_list=True) as server:
        yield _run(mcp_servers=[server])
