from contextlib import asynccontextmanager, nullcontext

from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.adk.tools import BaseTool
from google.adk.tools.mcp_tool import McpToolset, StreamableHTTPConnectionParams
from google.genai import types

from benchmarks.runs import ARGUMENTS, SCHEMA, TOOL, checked, nothing, per_run
from toolcrib import MCPToolbox
from toolcrib.adk import as_toolset


class _Model(BaseLlm):
    async def generate_content_async(self, llm_request, stream=False):
        replies = [
            part.function_response for each in llm_request.contents for part in each.parts if part.function_response
        ]
        part = (
            types.Part.from_function_call(name=TOOL, args=ARGUMENTS) if checked(replies) else types.Part(text="Done.")
        )
        yield LlmResponse(content=types.Content(role="model", parts=[part]))


class _Idle(BaseTool):
    def _get_declaration(self):
        return types.FunctionDeclaration(name=self.name, description=self.name, parameters_json_schema=SCHEMA)

    async def run_async(self, *, args, tool_context):
        return await nothing()


def _run(tools):
    agent = LlmAgent(name="bench", model=_Model(model="instant"), tools=tools)
    return lambda: InMemoryRunner(agent).run_debug("Go.", quiet=True)


@asynccontextmanager
async def idle(names):
    yield _run([_Idle(name=name, description=name) for name in names])


@asynccontextmanager
async def ours(url, toolset, held):
    toolbox = MCPToolbox(url, toolset)
    async with toolbox if held else nullcontext():
        yield _run([as_toolset(toolbox)])


@per_run
async def theirs(url, toolset):
    tools = McpToolset(connection_params=StreamableHTTPConnectionParams(url=f"{url}/mcp/{toolset}"))
    yield _run([tools])
    await tools.close()
