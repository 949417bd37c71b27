"""A toolkit as a Pydantic AI toolset."""

from base64 import b64decode
from itertools import takewhile
from typing import Any, Self

import msgspec

from ._core.adapting import Attachment, answer, check_toolkit, offered, parse_arguments
from ._core.carrying import carrying
from ._core.errors import ArgumentError, SelectionError, needs_extra
from ._core.records import name_of
from ._core.schema import copied
from ._core.tool import Position, Tool
from ._core.toolkit import Toolkit

with needs_extra("pydantic-ai"):
    from pydantic_ai import ApprovalRequired, BinaryContent, RunContext, ToolDefinition, ToolFailed, ToolReturn
    from pydantic_ai.messages import ModelResponse, UserPromptPart
    from pydantic_ai.tools import ToolAnnotations
    from pydantic_ai.toolsets import AbstractToolset, ToolsetTool

__all__ = ["as_toolset"]


def as_toolset(toolkit: Toolkit) -> AbstractToolset[Any]:
    """Return a toolset for `Agent(toolsets=[...])`. Providers get the run's `RunContext`."""
    check_toolkit(toolkit)
    return ToolcribToolset(toolkit)


class ToolcribToolset(AbstractToolset[Any]):
    """Failures are `ToolFailed`, never `ModelRetry`, which urges a repeat and ends the run once its budget is spent."""

    def __init__(self, toolkit: Toolkit) -> None:
        self._toolkit = toolkit

    @property
    def id(self) -> None:
        return None  # An id must be unique within an agent, and two toolkits for one server share a name.

    @property
    def label(self) -> str:
        return f"toolkit {self._toolkit.name!r}"

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        await self._toolkit.before_run()
        return self

    async def __aenter__(self) -> Self:
        await self._toolkit._life.take(self._toolkit._life.keeper)
        return self

    async def __aexit__(self, *details: object) -> None:
        await self._toolkit._life.release(self._toolkit._life.keeper)

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        return {
            name: ToolsetTool(toolset=self, tool_def=_define(tool), max_retries=ctx.max_retries, args_validator=_PARSER)
            for name, tool in offered(self._toolkit).items()
            if tool.visible_to(ctx)
        }

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> ToolReturn:
        if (current := self._toolkit.functions.get(name)) is None:  # Another run's refresh has dropped it.
            raise ToolFailed(SelectionError().for_model)
        # The definition asks too, but a `prepare` function or a refresh may have come between.
        run_id = _run_id(ctx)
        if not ctx.tool_call_approved and current.needs_confirmation(tool_args, context=ctx, run_id=run_id):
            raise ApprovalRequired
        position = None if current.read_only else _position(ctx)
        given = "" if position and not tool_args and _is_cut_short(ctx) else tool_args
        said = await answer(current, given, context=ctx, run_id=run_id, position=position)
        if said.failed:
            raise ToolFailed(said.text)
        text, images, others = said.for_chat()
        return ToolReturn([text, *_binary(images)] if images else text, metadata=carrying(_binary(others), said.result))


class _Parser:
    """Takes any JSON object: the toolkit checks the names, and the server the values."""

    def validate_json(self, input: str | bytes | bytearray, **options: Any) -> dict[str, Any]:
        try:
            return parse_arguments(input)
        except ArgumentError as error:
            raise ToolFailed(error.for_model) from None

    def validate_python(self, input: Any, **options: Any) -> dict[str, Any]:
        return input if isinstance(input, dict) else self.validate_json(msgspec.json.encode(input))


_PARSER = _Parser()


def _run_id(ctx: RunContext[Any]) -> str | None:
    """Return the id of the run that the user's last prompt began. `ctx.run_id` changes when a run is resumed."""
    prompts = (m for m in reversed(ctx.messages) if any(isinstance(part, UserPromptPart) for part in m.parts))
    return next((message.run_id for message in prompts), None) or ctx.run_id


def _position(ctx: RunContext[Any]) -> Position:
    """A run is never started again, but its history may be resumed twice. Both resumes then have one scope."""
    attempt, call = ctx.run_id or name_of(ctx.usage), f"{ctx.run_step} {ctx.tool_call_id}"
    given = list(takewhile(lambda message: message.run_id != ctx.run_id, ctx.messages))
    at = max((index for index, message in enumerate(given) if isinstance(message, ModelResponse)), default=None)
    if at is None or not isinstance(last := given[at], ModelResponse) or not last.tool_calls:
        return Position(attempt, attempt, call)
    ids = [part.tool_call_id for part in last.tool_calls]
    answered = {getattr(part, "tool_call_id", None) for message in given[at + 1 :] for part in message.parts}
    if ctx.prompt is not None and answered.issuperset(ids):
        return Position(attempt, attempt, call)
    # Each approval is on its own, since two resumes may approve different calls.
    approved = ctx.tool_call_id if ctx.tool_call_approved and ctx.tool_call_id in ids else None
    if last.run_id:
        return Position(repr((last.run_id, at, ids, approved)), attempt, call)
    # A client has rebuilt the history, and another conversation may be the same, word for word.
    words = [(getattr(part, "content", None), getattr(part, "args", None)) for m in given[: at + 1] for part in m.parts]
    return Position(repr((words, ids, approved)), attempt, call, sure=False)


def _is_cut_short(ctx: RunContext[Any]) -> bool:
    """Whether a response stopped before a call's arguments began. Pydantic AI reads that as no arguments."""
    last = next((message for message in reversed(ctx.messages) if isinstance(message, ModelResponse)), None)
    blank = last and any(part.tool_call_id == ctx.tool_call_id and part.args in (None, "") for part in last.tool_calls)
    # It also makes up a reason for a stream that gave none.
    return bool(
        last and blank and (last.finish_reason == "length" or "finish_reason" not in (last.provider_details or ()))
    )


def _define(tool: Tool) -> ToolDefinition:
    hint = tool.annotations.get
    return ToolDefinition(
        name=tool.name,
        description=tool.description,
        parameters_json_schema=copied(tool.parameters),  # One run's `prepare` function may edit it in place.
        strict=False,  # Left to guess, Pydantic AI closes free-form objects.
        kind="unapproved" if tool._always_asks else "function",
        annotations=ToolAnnotations(
            read_only=hint("readOnlyHint"),
            destructive=hint("destructiveHint"),
            idempotent=hint("idempotentHint"),
            open_world=hint("openWorldHint"),
        ),
    )


def _binary(attachments: list[Attachment]) -> list[BinaryContent]:
    return [BinaryContent.narrow_type(BinaryContent(b64decode(data), media_type=kind)) for kind, data, _ in attachments]
