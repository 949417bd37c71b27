"""What adapters share. Above all, each of them and the gateway make a model's call through `answer`."""

import logging
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Unpack

import msgspec

from .errors import ArgumentError, ConnectError, SelectionError, ToolcribError, warn_once
from .records import attached, remember
from .result import ToolResult
from .tool import Arguments, Call, CallOptions, Tool
from .toolkit import Toolkit

logger = logging.getLogger("toolcrib")

# What the model providers all accept. Any other type can fail the next request, and with it the run.
_IMAGE_TYPES = {"image/gif", "image/jpeg", "image/png", "image/webp"}

MOST_TOOLS = 128
CUT_SHORT = "The arguments may have been cut short, so the tool did not run. Make the call again, whole."
NO_ARGUMENTS = f"{CUT_SHORT} To give none, set one parameter to null."
NEEDS_APPROVAL = "{} needs approval."
REJECTED = "The user rejected this call, so it did not run."
NOBODY_TO_ASK = "This call needs a person's approval, and nobody can be asked. Nothing was changed."
_REPLAYED = "This call was not sent again, because it had already been made. Its result was:\n"

_decode_arguments = msgspec.json.Decoder(dict[str, Any]).decode


class Attachment(NamedTuple):
    """An image, a sound or a file. Only an embedded resource has a `uri`."""

    mime_type: str
    base64: str
    uri: str | None = None


@dataclass(frozen=True, slots=True)
class Answer:
    """What came of a model's call.

    Attributes:
        text: What the model reads, be it the result or an error.
        result: The whole result, unless the call failed.
        error: Why it failed. Its message is for an operator.
    """

    text: str
    media: tuple[Attachment, ...] = ()
    result: ToolResult | None = None
    error: ToolcribError | None = None

    @property
    def failed(self) -> bool:
        return self.result is None

    def for_chat(self) -> tuple[str, list[Attachment], list[Attachment]]:
        """Return the text and the images that any model takes, then the other media, which the text names."""
        others = [item for item in self.media if item.mime_type not in _IMAGE_TYPES]
        notes = (f"\n[The tool also returned {item.mime_type[:100]} data, which is not shown.]" for item in others)
        return self.text + "".join(notes), [item for item in self.media if item.mime_type in _IMAGE_TYPES], others


async def answer(tool: Tool, arguments: Arguments | str | bytes, **options: Unpack[CallOptions]) -> Answer:
    """Make a model's call, with its arguments as a mapping or as JSON. A failure is an answer, and is not raised.

    Asking for confirmation first is the adapter's job.
    """
    if isinstance(arguments, str | bytes):
        try:
            if never_began(tool, arguments.strip()):
                raise ArgumentError(f"{CUT_SHORT} To give none, write {{}}.")
            arguments = parse_arguments(arguments)
        except ArgumentError as error:
            return await refuse(tool, {}, error, **options)
    try:
        result = await tool.call(arguments, **options)
    except ToolcribError as error:
        return _failure(tool, error)
    return Answer(_REPLAYED * result.replayed + result.text, tuple(map(_attachment, result.media)), result)


async def refuse(tool: Tool, arguments: Arguments, error: ToolcribError, **options: Unpack[CallOptions]) -> Answer:
    """Answer a call that an adapter stops, in such a way that an audit still records it."""
    with suppress(ToolcribError):
        await tool._refuse(Call(tool, arguments, **options), error)
    return _failure(tool, error)


def never_began(tool: Tool, written: object) -> bool:
    """Whether a write's arguments may have been lost whole. A stream that ends early leaves them blank."""
    return not (written or tool.read_only) and bool(tool.parameters["properties"])


def _failure(tool: Tool, error: ToolcribError) -> Answer:
    if error._advice:  # The model gets only its next step, so the log has the cause.
        logger.warning("%s: %s: %s", tool.name, type(error).__name__, error)
    return Answer(error.for_model, error=error)


def parse_arguments(text: str | bytes | bytearray) -> dict[str, Any]:
    """Read the arguments that a model wrote. Some write nothing at all for a tool that takes none."""
    try:
        return _decode_arguments(text.strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise ArgumentError(f"The arguments must be one JSON object, so the tool did not run. {error}") from None


def _attachment(block: Any) -> Attachment:
    source = block.resource if block.type == "resource" else block
    data, uri = (source.blob, str(source.uri)) if block.type == "resource" else (source.data, None)
    return Attachment(source.mime_type or "application/octet-stream", data, uri)


def check_toolkit(toolkit: object) -> None:
    if not isinstance(toolkit, Toolkit):
        kind = f"{type(toolkit).__module__}.{type(toolkit).__name__}"
        raise ValueError(f"Expected toolcrib.MCPToolbox, toolcrib.MCPTools or toolcrib.MCPClient, but got {kind}.")


def refuse_options(toolkit: Toolkit, adapter: str, *, visible: str = "", refresh_connection: str = "") -> None:
    """Refuse the options that an adapter can't honour. Each comes with what to do in its place."""
    check_toolkit(toolkit)
    for part in toolkit._parts():
        if visible and part._visible:
            raise ValueError(f"{adapter} can't offer each user their own tools, as `visible` asks. {visible}")
        if refresh_connection and part._refresh:
            raise ValueError(
                f"No run refreshes what {adapter} gives, as `refresh_connection` asks. {refresh_connection}"
            )


def connected_tools(toolkit: Toolkit) -> list[Tool]:
    """Return the tools for a framework that takes a list, where an empty one would pass unnoticed."""
    if not toolkit.initialized:
        raise ConnectError(f"{toolkit.name} is not connected. Call as_tools() in its `with` block, or after connect().")
    return list(offered(toolkit).values())


async def ready_for(toolkit: Toolkit, run_id: str | None) -> None:
    """Call `before_run` once for each run, under a framework that asks for the tools at every step."""
    runs: OrderedDict[str, None] = attached(toolkit, OrderedDict)
    if run_id not in runs or not toolkit.initialized:
        await toolkit.before_run()
        if run_id:
            remember(runs, run_id, None)


def offered(toolkit: Toolkit) -> Mapping[str, Tool]:
    """Return the tools for a run, which must not go ahead silently with none."""
    if not (tools := toolkit.functions):
        raise SelectionError(f"The selection from {toolkit.name} has no tool to offer.")
    if len(tools) > MOST_TOOLS:
        warn_once(f"{toolkit.name} offers {len(tools)} tools, and some model providers refuse more than {MOST_TOOLS}.")
    return tools
