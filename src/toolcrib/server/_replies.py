"""A tool in MCP's terms: its listing, the check of its arguments and the form of its result."""

import logging
from collections.abc import Mapping
from itertools import islice
from typing import Any

import mcp_types as types
from jsonschema.validators import Draft202012Validator, validator_for  # type: ignore[import-untyped]
from pydantic_core import to_json
from referencing import Registry

from .._core.adapting import Answer
from .._core.blocks import BlockResult
from .._core.errors import OutcomeUnknownError
from .._core.result import NO_TEXT, ToolResult
from .._core.rows import RowsResult
from .._core.schema import MOST_PROBLEMS, as_sent, invalid
from .._core.tool import Tool
from .._wire.dialects.base import REPLAYED, ROWS, SUMMARY, UNKNOWN

logger = logging.getLogger("toolcrib")


class Returned(BlockResult):
    """What a served function returned, which goes to the client as it is."""


def listing(tool: Tool) -> types.Tool:
    hints = types.ToolAnnotations.model_validate(dict(tool.annotations)) if tool.annotations else None
    return types.Tool(name=tool.name, description=tool.description, input_schema=tool.parameters, annotations=hints)


def checked(tool: Tool, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments as they will be used, so that nobody is asked to approve a call that can't run.

    Raises:
        ArgumentError: They don't fit the schema.
    """
    given, schema = as_sent(tool.name, tool.parameters, arguments), tool.parameters
    try:
        # The default registry would download whatever URL a `$ref` in another server's schema names.
        validator = validator_for(schema, Draft202012Validator)(schema, registry=Registry())
        errors = list(islice(validator.iter_errors(given), MOST_PROBLEMS))
    except Exception as error:
        # Such as a pattern in JavaScript's dialect. The tool's own server still has the last word.
        logger.warning("The schema of %r can't be checked here: %s", tool.name, type(error).__name__)
        return given
    if errors:
        raise invalid(tool.name, [(error.absolute_path, error.message) for error in errors])
    return given


def reply_with(said: Answer, *, to_toolcrib: bool = False) -> types.CallToolResult:
    """A toolcrib client also gets the exact rows, which any other would only pass to its model a second time."""
    result = said.result
    if isinstance(result, Returned):
        return result._reply
    if result is None:
        return failure(said.text, unknown=isinstance(said.error, OutcomeUnknownError))
    reply = types.CallToolResult(content=[types.TextContent(text=said.text)])
    if to_toolcrib and (isinstance(result, RowsResult) or result._summary):
        rows = result if isinstance(result, RowsResult) else result.with_rows(result.rows)
        reply.meta = {ROWS: rows._shown(), REPLAYED: result.replayed, SUMMARY: result._summary}
    if isinstance(result, BlockResult):
        reply.content += result.media
        reply.structured_content = (
            result.structured_content if (to_toolcrib and not result._summary) or not result.truncated else None
        )
        reply.is_error = result._reply.is_error  # A function's own error, replayed.
    return reply


def success(value: Any) -> types.CallToolResult:
    """Return the reply that carries a function's return value."""
    if isinstance(value, ToolResult):
        return reply_with(Answer(value.text, result=value))
    if isinstance(value, types.CallToolResult):
        return value
    items = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(item, types.ContentBlock) for item in items):
        return types.CallToolResult(content=[as_block(item) for item in items])
    if value is None or (isinstance(value, str) and not value):
        value = NO_TEXT
    return types.CallToolResult(content=[as_block(value)])


def as_block(value: Any) -> types.ContentBlock:
    if isinstance(value, types.ContentBlock):
        return value
    # Encoding finds a lone surrogate here, where it fails one call and not the transport.
    data = value.encode() if isinstance(value, str) else to_json(value, inf_nan_mode="strings")
    return types.TextContent(text=data.decode())


def failure(text: str, *, unknown: bool = False) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True, _meta={UNKNOWN: unknown})
