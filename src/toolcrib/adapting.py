"""What the adapters share."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from .errors import ArgumentError, ConnectError, SelectionError, ToolcribError, ToolError
from .lifecycle import Toolkit
from .result import ToolResult
from .tool import Tool

if TYPE_CHECKING:
    from mcp_types import ContentBlock

logger = logging.getLogger("toolcrib")

# What the model providers all accept. Any other type can fail the next request, and with it the run.
_IMAGE_TYPES = {"image/gif", "image/jpeg", "image/png", "image/webp"}

_decode_arguments = msgspec.json.Decoder(dict[str, Any]).decode


class Attachment(NamedTuple):
    mime_type: str
    base64: str


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap an adapter's framework imports, so that a missing one names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ImportError(f"This adapter needs {error.name!r}. Install toolcrib with its [{extra}] extra.") from error


def tell_model(tool: Tool, error: ToolcribError) -> str:
    """Return what a model reads about a failed call, and log the cause where the model is not told it."""
    if not isinstance(error, ArgumentError | ToolError):
        logger.warning("%s: %s: %s", tool.name, type(error).__name__, error)
    return error.for_model


def check_toolkit(toolkit: object) -> None:
    if not isinstance(toolkit, Toolkit):
        kind = f"{type(toolkit).__module__}.{type(toolkit).__name__}"
        raise ValueError(f"Expected toolcrib.MCPToolbox, toolcrib.MCPTools or toolcrib.MCPClient, but got {kind}.")


def connected_tools(toolkit: Toolkit) -> list[Tool]:
    """Return the tools for a framework that takes a list, where an empty one would pass unnoticed."""
    check_toolkit(toolkit)
    if not toolkit.initialized:
        raise ConnectError(f"{toolkit.name} is not connected. Call as_tools() in its `with` block, or after connect().")
    return list(offered(toolkit).values())


def offered(toolkit: Toolkit) -> Mapping[str, Tool]:
    """Return the tools for a run, which must not go ahead silently with none."""
    if not (tools := toolkit.functions):
        raise SelectionError(f"The selection from {toolkit.name} has no tool to offer.")
    return tools


def parse_arguments(text: str | bytes | bytearray) -> dict[str, Any]:
    """Read the arguments that a model wrote. Some write nothing at all for a tool that takes none."""
    try:
        return _decode_arguments(text.strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise ArgumentError(f"The arguments must be one JSON object, so the tool did not run. {error}") from None


def attachments(result: ToolResult) -> Iterator[tuple["ContentBlock", Attachment]]:
    """Yield each media block with its type and data, which an embedded resource keeps one level down."""
    for block in result.media:
        source: Any = block.resource if block.type == "resource" else block
        data = source.blob if block.type == "resource" else source.data
        yield block, Attachment(source.mime_type or "application/octet-stream", data)


def split_media(result: ToolResult) -> tuple[str, list[Attachment], list[Attachment]]:
    """Return the text and the images for a model, then the other media, which the text names."""
    lines, images, others = [result.text], [], []
    for _, attachment in attachments(result):
        if attachment.mime_type in _IMAGE_TYPES:
            images.append(attachment)
        else:
            others.append(attachment)
            lines.append(f"[The tool also returned {attachment.mime_type[:100]} data, which is not shown.]")
    return "\n".join(lines), images, others
