"""The result from any MCP server but Toolbox: blocks of any kind, and perhaps structured content."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import msgspec
lazy from mcp_types import CallToolResult, ContentBlock

from .errors import OutcomeUnknownError, ToolError
from .hiding import WITHHELD, hider
from .result import Row, Style, ToolResult


class BlockResult(ToolResult):
    def __init__(self, reply: CallToolResult, style: Style, wrote: bool = False) -> None:
        super().__init__(_texts(reply.content, reply.structured_content), style, wrote)
        self.media = [block for block in reply.content if _as_text(block) is None]
        self._reply = reply

    @property
    def content(self) -> list[ContentBlock]:
        if not self._style.hidden:
            return self._reply.content
        hide = hider(self._style.hidden)
        values = list(hide.values(self._reply.structured_content))  # A summary may quote them without their keys.

        def shown(block: Any) -> Any:
            if hasattr(block, "resource"):
                return block.model_copy(update={"resource": shown(block.resource)})
            return block.model_copy(update={"text": hide.text(block.text, values)}) if hasattr(block, "text") else block

        blocks = list(map(shown, self._reply.content))
        if any(_as_text(block) == WITHHELD for block in blocks):  # It may have named the other blocks' columns.
            values.append("")  # Every text contains this, so all are withheld.
            return list(map(shown, blocks))
        return blocks

    @property
    def structured_content(self) -> Any:
        data, hidden = self._reply.structured_content, self._style.hidden
        return hider(hidden).data(data) if hidden else data

    def _shown(self, count: int | None = None) -> list[str]:
        return (_texts(self.content, self.structured_content) if self._style.hidden else self._texts)[:count]

    def _read_rows(self) -> list[Row]:
        if (data := self._reply.structured_content) is None:
            return super()._read_rows()
        if isinstance(data, dict) and data.keys() == {"result"}:  # How the SDK's servers wrap a list or a string.
            if isinstance(data["result"], str) and data["result"].lstrip().startswith(("[", "{")):
                with suppress(ToolError, OutcomeUnknownError):
                    return self._parse([data["result"]])
            data = data["result"] if isinstance(data["result"], list) else data
        return self._parse([msgspec.json.encode(data).decode()])


def _texts(content: list[ContentBlock], structured: Any) -> list[str]:
    """A server that sends both forms mostly sends the same data twice, be it text or an image's base64."""
    texts = [text for text in map(_as_text, content) if text]
    said = "" if structured is None else "\n".join(block.text for block in content if block.type == "text")
    if structured is None or (said and _shows(said, structured)):
        return texts
    data, blob = msgspec.json.encode(structured).decode(), next(filter(None, map(_blob, content)), None)
    return texts if blob and blob in data else [*texts, data]


def _shows(text: str, data: Any) -> bool:
    """Whether a text has this data in it, going by its first strings and numbers."""
    values = islice((leaf for leaf in _leaves(data) if isinstance(leaf, str) or type(leaf) in (int, float)), 20)
    return all(str(v) in text or any(json.dumps(v, ensure_ascii=way) in text for way in (True, False)) for v in values)


def _leaves(data: Any) -> Iterator[Any]:
    if not isinstance(data, dict | list):
        yield int(data) if isinstance(data, float) and data.is_integer() else data
        return
    for item in data.values() if isinstance(data, dict) else data:
        yield from _leaves(item)


def _blob(block: ContentBlock) -> str | None:
    return getattr(block, "data", None) or getattr(getattr(block, "resource", None), "blob", None)


def _as_text(block: ContentBlock) -> str | None:
    if block.type == "text":
        return block.text
    if block.type == "resource_link":
        return f"Resource {block.name}: {block.uri}"
    return getattr(block.resource, "text", None) if block.type == "resource" else None
