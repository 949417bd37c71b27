"""Each adapter beside its framework's own MCP support, entered where the framework's agent loop calls a tool."""

import json
import warnings
from contextlib import asynccontextmanager

from benchmarks.clients import agno_function
from benchmarks.interfaces import pair
from toolcrib import MCPToolbox


@asynccontextmanager
async def _agno(url, ours):
    from agno.tools.function import FunctionCall
    from agno.tools.mcp_toolbox import MCPToolbox as Theirs

    from toolcrib.agno import MCPToolbox as Ours

    async def call(tool, n):
        done = await FunctionCall(function=functions[tool], arguments={"n": n}).aexecute()
        assert done.status == "success"

    async with (Ours if ours else Theirs)(url, ["bench"]) as toolkit:
        functions = {name: agno_function(toolkit, name) for name in toolkit.functions}
        yield call


@asynccontextmanager
async def _pydantic_ai(url, ours):
    from pydantic_ai import RunContext, RunUsage
    from pydantic_ai.mcp import MCPToolset
    from pydantic_ai.models.test import TestModel

    from toolcrib.pydantic_ai import as_toolset

    async def call(tool, n):
        tools = await toolset.get_tools(context)  # It asks again at every step.
        return await toolset.call_tool(tool, {"n": n}, context, tools[tool])

    context = RunContext(deps=None, model=TestModel(), usage=RunUsage())
    async with as_toolset(MCPToolbox(url, "bench")) if ours else MCPToolset(f"{url}/mcp/bench") as toolset:
        yield call


@asynccontextmanager
async def _langchain(url, ours):
    with warnings.catch_warnings(record=True):  # That it is in beta.
        from langchain.mcp import MCPAdapter

    from toolcrib.langchain import as_tools

    async with MCPToolbox(url, "bench") if ours else MCPAdapter(f"{url}/mcp/bench") as source:
        tools = {tool.name: tool for tool in (as_tools(source) if ours else await source.list_tools())}
        yield lambda tool, n: tools[tool].ainvoke({"type": "tool_call", "id": "1", "name": tool, "args": {"n": n}})


@asynccontextmanager
async def _openai_agents(url, ours):
    from agents import Agent, RunContextWrapper
    from agents.mcp import MCPServerStreamableHttp
    from agents.tool_context import ToolContext

    from toolcrib.openai_agents import as_tools

    def call(tool, n):
        arguments = json.dumps({"n": n})
        context = ToolContext(None, tool_name=tool, tool_call_id="1", tool_arguments=arguments)
        return tools[tool].on_invoke_tool(context, arguments)

    theirs = MCPServerStreamableHttp({"url": f"{url}/mcp/bench"}, cache_tools_list=True)
    async with MCPToolbox(url, "bench") if ours else theirs as source:
        agent = Agent("bench", tools=as_tools(source)) if ours else Agent("bench", mcp_servers=[source])
        tools = {tool.name: tool for tool in await agent.get_all_tools(RunContextWrapper(None))}
        yield call


@asynccontextmanager
async def _adk(url, ours):
    from google.adk.agents import InvocationContext, LlmAgent
    from google.adk.sessions import InMemorySessionService
    from google.adk.tools import ToolContext
    from toolbox_adk import ToolboxToolset

    from toolcrib.adk import as_toolset

    sessions = InMemorySessionService()
    session = await sessions.create_session(app_name="bench", user_id="-")
    run = InvocationContext(session_service=sessions, invocation_id="1", agent=LlmAgent(name="bench"), session=session)
    context = ToolContext(run, function_call_id="1")
    toolset = as_toolset(MCPToolbox(url, "bench")) if ours else ToolboxToolset(url, toolset_name="bench")
    tools = {tool.name: tool for tool in await toolset.get_tools()}
    yield lambda tool, n: tools[tool].run_async(args={"n": n}, tool_context=context)
    await toolset.close()


@asynccontextmanager
async def _llamaindex(url, ours):
    from toolbox_llamaindex import ToolboxClient

    from toolcrib.llamaindex import as_tools

    async with MCPToolbox(url, "bench") if ours else ToolboxClient(url) as source:
        tools = {t.metadata.name: t for t in (as_tools(source) if ours else await source.aload_toolset("bench"))}
        yield lambda tool, n: tools[tool].acall(n=n)


async def frameworks(servers, scale):
    url = servers.small.url
    for work, opener, rival in [
        ("Agno", _agno, "its own MCP tools"),
        ("Pydantic AI", _pydantic_ai, "its own MCP tools"),
        ("LangChain", _langchain, "its own MCP tools"),
        ("OpenAI Agents SDK", _openai_agents, "its own MCP tools"),
        ("Google ADK", _adk, "toolbox-adk"),
        ("LlamaIndex", _llamaindex, "toolbox-llamaindex"),
    ]:
        async for line in pair(work, {"toolcrib": opener(url, True), rival: opener(url, False)}, scale):
            yield line
