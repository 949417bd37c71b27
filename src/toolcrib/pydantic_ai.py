"""A toolkit as a Pydantic AI toolset."""

from base64 import b64decode
from copy import deepcopy
from typing import Any, Self

import msgspec

from .adapting import Attachment, check_toolkit, needs_extra, offered, parse_arguments, split_media, tell_model
from .errors import ArgumentError, SelectionError, ToolcribError
from .lifecycle import Toolkit
from .tool import Tool

with needs_extra("pydantic-ai"):
    from pydantic_ai import ApprovalRequired, BinaryContent, RunContext, ToolDefinition, ToolFailed, ToolReturn
    from pydantic_ai.tools import ToolAnnotations
    from pydantic_ai.toolsets import AbstractToolset, ToolsetTool

__all__ = ["as_toolset"]


def as_toolset(toolkit: Toolkit) -> AbstractToolset[Any]:
    """Return a toolset for `Agent(toolsets=[...])`. Each run holds the toolkit open; providers get its `RunContext`."""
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

    async def __aenter__(self) -> Self:
        listed_earlier = self._toolkit.initialized
        await self._toolkit.__aenter__()
        try:
            if listed_earlier:
                await self._toolkit.before_run()
        except BaseException:
            await self._toolkit.__aexit__()
            raise
        return self

    async def __aexit__(self, *details: object) -> None:
        await self._toolkit.__aexit__()

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        return {
            name: ToolsetTool(toolset=self, tool_def=_define(tool), max_retries=ctx.max_retries, args_validator=_PARSER)
            for name, tool in offered(self._toolkit).items()
        }

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> str | ToolReturn:
        if (current := self._toolkit.functions.get(name)) is None:  # Another run's refresh has dropped it.
            raise ToolFailed(SelectionError().for_model)
        # The definition asks too, but a `prepare` function or a refresh may have come between.
        if current.requires_confirmation and not ctx.tool_call_approved:
            raise ApprovalRequired
        try:
            text, images, others = split_media(await current.call(tool_args, context=ctx))
        except ToolcribError as error:
            raise ToolFailed(tell_model(current, error)) from None
        if not images and not others:
            return text
        return ToolReturn([text, *_binary(images)] if images else text, metadata=_binary(others) or None)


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


def _define(tool: Tool) -> ToolDefinition:
    hint = tool.annotations.get
    return ToolDefinition(
        name=tool.name,
        description=tool.description,
        parameters_json_schema=deepcopy(tool.parameters),  # One run's `prepare` function may edit it in place.
        strict=False,  # Left to guess, Pydantic AI closes free-form objects.
        kind="unapproved" if tool.requires_confirmation else "function",
        annotations=ToolAnnotations(
            read_only=hint("readOnlyHint"),
            destructive=hint("destructiveHint"),
            idempotent=hint("idempotentHint"),
            open_world=hint("openWorldHint"),
        ),
    )


def _binary(attachments: list[Attachment]) -> list[BinaryContent]:
    return [BinaryContent.narrow_type(BinaryContent(b64decode(data), media_type=kind)) for kind, data in attachments]
