"""A toolkit as function tools for the OpenAI Agents SDK."""

from copy import deepcopy
from typing import Any

from .adapting import connected_tools, needs_extra, parse_arguments, split_media, tell_model
from .errors import ToolcribError
from .lifecycle import Toolkit
from .tool import Tool

with needs_extra("openai-agents"):
    from agents import FunctionTool, ToolOutputImage, ToolOutputText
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
    async def invoke(context: ToolContext[Any], arguments: str) -> str | list[ToolOutputText | ToolOutputImage]:
        try:
            text, images, _ = split_media(await tool.call(parse_arguments(arguments), context=context))
        except ToolcribError as error:
            return tell_model(tool, error)  # Raised, it would end the run or come with "Please try again".
        if not images:
            return text
        pictures = [ToolOutputImage(image_url=f"data:{kind};base64,{data}") for kind, data in images]
        return [ToolOutputText(text=text), *pictures]

    return FunctionTool(
        name=tool.name,
        description=tool.description,
        params_json_schema=deepcopy(tool.parameters),
        on_invoke_tool=invoke,
        strict_json_schema=False,  # Strict mode makes every parameter required, and refuses maps.
        is_enabled=lambda context, agent: tool.name in toolkit.functions,
        needs_approval=tool.requires_confirmation,
    )
