"""A toolkit as function tools for the OpenAI Agents SDK."""

from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

from ._core.adapting import answer, connected_tools, refuse_options
from ._core.carrying import carrying
from ._core.errors import needs_extra
from ._core.records import attached, name_of, remember
from ._core.schema import copied
from ._core.tool import Position, Tool
from ._core.toolkit import Toolkit
from ._journal.store import canonical

with needs_extra("openai-agents"):
    from agents import FunctionTool, RunContextWrapper, ToolOutputImage, ToolOutputText
    from agents import Tool as AgentTool
    from agents.tool_context import ToolContext

__all__ = ["as_tools"]


def as_tools(toolkit: Toolkit) -> list[AgentTool]:
    """Return the toolkit's present tools as `FunctionTool`s. Providers get each call's `ToolContext`.

    Raises:
        ConnectError: The toolkit is not connected.
        ValueError: It has `refresh_connection`.
    """
    refuse_options(toolkit, "as_tools()", refresh_connection="Call refresh_tools() and as_tools() for each run.")
    return [_function_tool(toolkit, tool) for tool in connected_tools(toolkit)]


@dataclass
class _Run:
    """One stretch of a run, from its start or a resume. The SDK gives it no id, but its calls share one `usage`."""

    id: str
    first_turn: int
    resumed_at: str | None = None

    def position(self, context: ToolContext[Any]) -> Position:
        usage, call_id = context.usage, context.tool_call_id
        if usage.requests == self.first_turn and context.is_tool_approved(context.tool_name, call_id):
            # Every resume of one stored state has these. Together they tell it from others, even if ids are reused.
            response = getattr(context.tool_call, "id", None), getattr(context.tool_call, "provider_data", None)
            self.resumed_at = repr((canonical(response), call_id, usage.requests, usage.total_tokens))
        return Position(self.resumed_at or name_of(usage), name_of(usage), f"{usage.requests} {call_id}")


def _run(context: RunContextWrapper[Any], paused_as: str | None = None) -> _Run:
    return attached(context.usage, lambda: _Run(paused_as or name_of(context.usage), context.usage.requests))


def _function_tool(toolkit: Toolkit, tool: Tool) -> FunctionTool:
    paused: OrderedDict[str, str] = OrderedDict()

    async def asks(context: RunContextWrapper[Any], arguments: dict[str, Any], call_id: str) -> bool:
        needs = tool.needs_confirmation(arguments, context=context, run_id=_run(context).id)
        return needs and bool(remember(paused, call_id, _run(context).id))

    async def invoke(context: ToolContext[Any], arguments: str) -> str | list[ToolOutputText | ToolOutputImage]:
        run = _run(context, paused.pop(context.tool_call_id, None))
        said = await answer(tool, arguments, context=context, run_id=run.id, position=run.position(context))
        text, images, _ = said.for_chat()  # A failure too: raised, it would end the run or come with "try again".
        if not images:
            return carrying(text, said.result)
        pictures = [ToolOutputImage(image_url=f"data:{kind};base64,{data}") for kind, data, _ in images]
        return carrying([ToolOutputText(text=text), *pictures], said.result)

    return FunctionTool(
        name=tool.name,
        description=tool.description,
        params_json_schema=copied(tool.parameters),
        on_invoke_tool=invoke,
        strict_json_schema=False,  # Strict mode makes every parameter required, and refuses maps.
        is_enabled=lambda context, agent: tool.name in toolkit.functions and tool.visible_to(context),
        needs_approval=tool.requires_confirmation and asks,
    )
