"""A toolkit as a toolset for Google's Agent Development Kit."""

from base64 import b64decode
from collections import Counter, OrderedDict
from collections.abc import Iterable
from typing import Any

from ._core.adapting import (
    NEEDS_APPROVAL,
    NO_ARGUMENTS,
    REJECTED,
    answer,
    check_toolkit,
    never_began,
    offered,
    ready_for,
    refuse,
)
from ._core.carrying import carrying
from ._core.errors import ArgumentError, ToolcribError, needs_extra
from ._core.records import remember
from ._core.schema import copied
from ._core.tool import CallOptions, Position, Tool
from ._core.toolkit import Derived, Toolkit

with needs_extra("adk"):
    from google.adk.agents.readonly_context import ReadonlyContext
    from google.adk.events import Event
    from google.adk.tools.base_tool import BaseTool
    from google.adk.tools.base_toolset import BaseToolset
    from google.adk.tools.tool_context import ToolContext
    from google.genai import types

__all__ = ["as_toolset"]

_shown: OrderedDict[str, Counter[str]] = OrderedDict()  # The calls in each agent's last request to its model.


def as_toolset(toolkit: Toolkit) -> BaseToolset:
    """Return a toolset for `LlmAgent(tools=[...])`. Providers get each call's `ToolContext`."""
    check_toolkit(toolkit)
    return ToolcribToolset(toolkit)


class ToolcribToolset(BaseToolset):
    """It holds nothing open, since `AgentTool` closes a toolset after each call, even under another run."""

    def __init__(self, toolkit: Toolkit) -> None:
        super().__init__(disable_invocation_cache=True)
        self._toolkit = toolkit
        self._failures: OrderedDict[str, ToolcribError] = OrderedDict()
        self._tools = Derived.for_each_tool(toolkit, ToolcribTool)

    async def get_tools(self, readonly_context: ReadonlyContext | None = None) -> list[BaseTool]:
        run_id = readonly_context.invocation_id if readonly_context else None
        try:
            await ready_for(self._toolkit, run_id)
            offered(self._toolkit)
        except ToolcribError as error:
            if run_id:
                remember(self._failures, run_id, error, 1000)
            raise
        tools = (tool for tool in self._tools.get().values() if self._is_tool_selected(tool, readonly_context))
        return [tool for tool in tools if tool.tool.visible_to(readonly_context)]

    async def process_llm_request(self, *, tool_context: ToolContext, llm_request: Any) -> None:
        # ADK only logs an error from `get_tools`, and would have the model answer without them.
        if failure := self._failures.pop(tool_context.invocation_id, None):
            raise failure
        _shown.pop(_scope(tool_context), None)
        remember(_shown, _scope(tool_context), _calls(llm_request.contents), 1000)

    def __reduce__(self) -> Any:
        return as_toolset, (self._toolkit,), {key: getattr(self, key) for key in ("tool_filter", "tool_name_prefix")}


class ToolcribTool(BaseTool):
    def __init__(self, tool: Tool) -> None:
        super().__init__(name=tool.name, description=tool.description)
        self.tool = tool

    def _get_declaration(self) -> types.FunctionDeclaration:
        schema = copied(self.tool.parameters)
        return types.FunctionDeclaration(name=self.name, description=self.description, parameters_json_schema=schema)

    async def check_require_confirmation(self, args: dict[str, Any], tool_context: ToolContext) -> bool:
        if tool_context.tool_confirmation is not None:  # An answer is heeded even if a predicate would no longer ask.
            return True
        return self.tool.needs_confirmation(args, context=tool_context, run_id=tool_context.invocation_id)

    async def run_async(self, *, args: dict[str, Any], tool_context: ToolContext) -> Any:
        tool, decision = self.tool, tool_context.tool_confirmation
        options: CallOptions = {"context": tool_context, "run_id": tool_context.invocation_id}
        if never_began(tool, args):  # ADK reads broken JSON as no arguments.
            return {"error": (await refuse(tool, args, ArgumentError(NO_ARGUMENTS), **options)).text}
        if decision is None and await self.check_require_confirmation(args, tool_context):
            tool_context.request_confirmation(hint=NEEDS_APPROVAL.format(self.name))
            tool_context.actions.skip_summarization = True
            return {"error": "This call is waiting for a person's approval."}
        if decision is not None and not decision.confirmed:
            return {"error": REJECTED}
        options["position"] = None if tool.read_only else _position(tool_context)
        said = await answer(tool, args, **options)
        if said.failed:
            return {"error": said.text}
        text, images, _ = said.for_chat()
        parts = [types.Part.from_bytes(data=b64decode(data), mime_type=kind) for kind, data, _ in images]
        return carrying({"result": text, **{f"image_{n}": part for n, part in enumerate(parts, 1)}}, said.result)


def _position(context: ToolContext) -> Position:
    """A call belongs to the model's turn that asked for it. A retry's model is shown none of the turns before."""
    scope, call_id = _scope(context), context.function_call_id
    turns = [e for e in context.session.events if e.invocation_id == context.invocation_id and e.get_function_calls()]
    asking = next((e.id for e in reversed(turns) if any(call.id == call_id for call in e.get_function_calls())), "")
    others = [turn for turn in reversed(turns) if turn.id != asking and turn.author == context.agent_name]
    shown = _shown.get(scope)
    unseen = [] if shown is None else _not_among(others, shown.copy())
    earlier = [turn.id for turn in others if turn not in unseen]
    # A loop whose agent is shown no history looks just like a retry.
    return Position(scope, asking, call_id and f"{asking} {call_id}", earlier, sure=not unseen)


def _scope(context: ToolContext) -> str:
    return f"{context.invocation_id} {context.agent_name}"


def _calls(contents: Iterable[Any]) -> Counter[str]:
    """They are known by their arguments, since ADK takes the ids out of a request."""
    calls = (part.function_call for content in contents for part in content.parts or () if part.function_call)
    return Counter(repr((call.name, call.args)) for call in calls if call.name != "adk_request_confirmation")


def _not_among(turns: list[Event], shown: Counter[str]) -> list[Event]:
    unseen = []
    for turn in turns:
        if (calls := _calls([turn.content])) - shown:
            unseen.append(turn)
        shown -= calls
    return unseen
