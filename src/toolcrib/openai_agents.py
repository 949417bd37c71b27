"""A toolkit as function tools for the OpenAI Agents SDK."""

from collections import OrderedDict
from copy import deepcopy
from typing import Any

from ._core.adapting import answer, connected_tools, name_of, needs_extra, remember
from ._core.tool import Tool
from ._core.toolkit import Toolkit

with needs_extra("openai-agents"):
    from agents import FunctionTool, RunContextWrapper, ToolOutputImage, ToolOutputText
    from agents import Tool as AgentTool
    from agents.tool_context import ToolContext

__all__ = ["as_tools"]


def as_tools(toolkit: Toolkit) -> list[AgentTool]:
    """Return the toolkit's present tools as `FunctionTool`s. Providers get each call's `ToolContext`.

    Raises:
        ConnectError: The toolkit is not connected.
    """
    return [_function_tool(toolkit, tool) for tool in connected_tools(toolkit)]


def _function_tool(toolkit: Toolkit, tool: Tool) -> FunctionTool:
    paused: OrderedDict[str, str] = OrderedDict()

    async def asks(context: RunContextWrapper[Any], arguments: dict[str, Any], call_id: str) -> bool:
        return bool(remember(paused, call_id, name_of(context.usage)))

    async def invoke(context: ToolContext[Any], arguments: str) -> str | list[ToolOutputText | ToolOutputImage]:
        # The SDK gives a run no id. Its calls share one `usage`, of which a resumed run gets a copy.
        run_id = name_of(context.usage, paused.pop(context.tool_call_id, None))
        said = await answer(tool, arguments, context=context, run_id=run_id)
        text, images, _ = said.for_chat()  # A failure too: raised, it would end the run or come with "try again".
        if not images:
            return text
        pictures = [ToolOutputImage(image_url=f"data:{kind};base64,{data}") for kind, data, _ in images]
        return [ToolOutputText(text=text), *pictures]

    return FunctionTool(
        name=tool.name,
        description=tool.description,
        params_json_schema=deepcopy(tool.parameters),
        on_invoke_tool=invoke,
        strict_json_schema=False,  # Strict mode makes every parameter required, and refuses maps.
        is_enabled=lambda context, agent: tool.name in toolkit.functions,
        needs_approval=tool.requires_confirmation and asks,
    )
