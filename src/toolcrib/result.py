"""A tool's result: exact for code, small for models. Each view is computed when it is first read."""

import typing
from bisect import bisect_right
from collections.abc import Sequence
from decimal import Decimal
from functools import lru_cache
from itertools import accumulate
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from .errors import ToolError

if TYPE_CHECKING:
    from mcp_types import CallToolResult, ContentBlock
    from pydantic import TypeAdapter

T = TypeVar("T")
Row = dict[str, Any]

SHORTEST_LIMIT = 200  # Room for the line that says what was cut.

_decode = msgspec.json.Decoder(float_hook=Decimal).decode


class ToolResult:
    """What a tool returned."""

    __slots__ = ("_limit", "_rendered", "_rows")

    def __init__(self, limit: int | None) -> None:
        self._limit = limit
        self._rendered: tuple[str, bool] | None = None
        self._rows: list[Row] | None = None

    @property
    def text(self) -> str:
        """What a model reads: at most `max_result_chars` long, and never empty."""
        self._rendered = self._rendered or self._render()
        return self._rendered[0]

    @property
    def truncated(self) -> bool:
        """Whether `text` leaves something out. `rows` never does."""
        self._rendered = self._rendered or self._render()
        return self._rendered[1]

    @property
    def rows(self) -> list[Row]:
        """Every row, with fractions as `Decimal`.

        Raises:
            ToolError: The result is not rows, or the server failed to encode one.
        """
        if self._rows is None:
            self._rows = self._read_rows()
        return self._rows

    def rows_as(self, kind: type[T]) -> list[T]:
        """Return the rows validated as a Pydantic model, dataclass or `TypedDict`."""
        rows: list[T] = _adapter(typing.cast(Any, kind)).validate_python(self.rows)
        return rows

    @property
    def content(self) -> "list[ContentBlock]":
        """The MCP content blocks, as the server sent them."""
        from mcp_types import TextContent

        return [TextContent(text=text) for text in self._texts()]

    @property
    def media(self) -> "list[ContentBlock]":
        """The blocks that `text` can't carry: images, audio and binary resources."""
        return []

    @property
    def structured_content(self) -> Any:
        """The server's `structuredContent`, if it sent any."""
        return None

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"<ToolResult {self.text[:60]!r}>"

    def _texts(self) -> list[str]:
        raise NotImplementedError

    def _render(self) -> tuple[str, bool]:
        return clip("\n".join(self._texts()) or "Success. The tool returned no text.", self._limit)

    def _read_rows(self) -> list[Row]:
        return self._parse(self._texts())

    def _parse(self, texts: Sequence[str]) -> list[Row]:
        rows: list[Row] = []
        for text in texts:
            try:
                value = _decode(text)
            except msgspec.DecodeError:
                value = None
            if type(value) is dict:
                rows.append(value)
            elif type(value) is list and all(type(item) is dict for item in value):
                rows += value
            else:
                problem = f"Row {len(rows) + 1} of the result is not a JSON object: {text[:200]!r}"
                raise ToolError(f"{problem}. Read `text`, or cast the column that failed in SQL.", self)
        return rows


class TextResult(ToolResult):
    """A result that is just a message."""

    __slots__ = ("_message",)

    def __init__(self, message: str, limit: int | None) -> None:
        super().__init__(limit)
        self._message = message

    def _texts(self) -> list[str]:
        return [self._message]


class BlockResult(ToolResult):
    """The result from any MCP server but Toolbox."""

    __slots__ = ("_reply",)

    def __init__(self, reply: "CallToolResult", limit: int | None) -> None:
        super().__init__(limit)
        self._reply = reply

    @property
    def content(self) -> "list[ContentBlock]":
        return self._reply.content

    @property
    def media(self) -> "list[ContentBlock]":
        return [block for block in self.content if _as_text(block) is None]

    @property
    def structured_content(self) -> Any:
        return self._reply.structured_content

    def _texts(self) -> list[str]:
        texts = [text for text in map(_as_text, self.content) if text]
        # A server that sends both forms sends the same data twice, be it text or an image's base64.
        if self.structured_content is not None and not any(map(self._repeats, self.content)):
            texts.append(msgspec.json.encode(self.structured_content).decode())
        return texts

    def _repeats(self, block: "ContentBlock") -> bool:
        if block.type == "text":
            return bool(block.text)
        data = getattr(block, "data", None) or getattr(getattr(block, "resource", None), "blob", None)
        return data is not None and data.encode() in msgspec.json.encode(self.structured_content)

    def _read_rows(self) -> list[Row]:
        if (data := self.structured_content) is None:
            return super()._read_rows()
        if isinstance(data, dict) and data.keys() == {"result"} and isinstance(data["result"], list):
            data = data["result"]  # How the SDK's servers wrap a list.
        return self._parse([msgspec.json.encode(data).decode()])


def _as_text(block: "ContentBlock") -> str | None:
    if block.type == "text":
        return block.text
    if block.type == "resource_link":
        return f"Resource {block.name}: {block.uri}"
    return getattr(block.resource, "text", None) if block.type == "resource" else None


def clip(text: str, limit: int | None) -> tuple[str, bool]:
    """Cut `text` to `limit` characters, with a last line that says so."""
    if limit is None or len(text) <= limit:
        return text, False
    note = f"\n[Cut short: the whole text has {len(text):,} characters. Ask for less.]"
    return text[: limit - len(note)] + note, True


def clip_rows(header: list[str], rows: list[str], total: int, limit: int) -> tuple[str, bool]:
    """Keep the whole rows that fit in `limit` characters, with a last line that counts them."""

    def note(shown: int) -> str:
        return f"[Showing {shown:,} of {total:,} rows. Narrow the query to see the rest.]"

    ends = list(accumulate(len(line) + 1 for line in header + rows))
    shown = bisect_right(ends, limit - len(note(total))) - len(header)
    if shown > 0:
        return "\n".join([*header, *rows[:shown], note(shown)]), True
    last = f"\n[Showing part of row 1 of {total:,}, which is too long. Narrow the query or select fewer columns.]"
    return "\n".join([*header, rows[0][:limit]])[: limit - len(last)] + last, True


@lru_cache(maxsize=256)
def _adapter(kind: Any) -> "TypeAdapter[Any]":
    from pydantic import TypeAdapter
    from typing_extensions import TypedDict

    if typing.is_typeddict(kind):  # Before Python 3.12, Pydantic takes only the backport.
        fields = {
            name: hint if name in kind.__required_keys__ else typing.NotRequired[hint]
            for name, hint in typing.get_type_hints(kind, include_extras=True).items()
        }
        kind = typing.cast(Any, TypedDict)(kind.__name__, fields)
    return TypeAdapter(list[kind])
