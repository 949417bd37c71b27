"""A tool's result: exact for code, small for models. Each view is computed when it is first read."""

import json
import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self, TypeVar

import msgspec

from .errors import OutcomeUnknownError, ToolError

if TYPE_CHECKING:
    from mcp_types import CallToolResult, ContentBlock
    from pydantic import TypeAdapter

T = TypeVar("T")
Row = dict[str, Any]

_decode = msgspec.json.Decoder(float_hook=Decimal).decode


class Style(NamedTuple):
    """How `text` is written: the `max_result_chars` and `result_format` options."""

    limit: int | None = 50_000
    table: bool = True


class Texts(Protocol):
    """A result's blocks of text. A reply decodes only the slice that is asked for."""

    def __len__(self) -> int: ...
    def __getitem__(self, part: slice, /) -> list[str]: ...


class ToolResult:
    """What a tool returned.

    Attributes:
        media: The blocks that `text` can't carry: images, audio and binary resources.
        structured_content: The server's `structuredContent`, if it sent any.
        replayed: Whether the write was not sent, because it had been made before. This is then its recorded result.
    """

    replayed = False

    def __init__(self, texts: Texts, style: Style, wrote: bool = False) -> None:
        self._texts = texts
        self._wrote = wrote
        self.media: list[ContentBlock] = []
        self.structured_content: Any = None
        self._style = style
        self._rendered: tuple[str, bool] | None = None
        self._rows: list[Row] | None = None

    @staticmethod
    def from_rows(rows: Iterable[Mapping[str, Any]]) -> "ToolResult":
        """Return a result with these rows. Their values must have a JSON form, as dates and `Decimal`s do."""
        from .rows import RowsResult, encoder

        given = list(rows)
        if not all(isinstance(row, Mapping) for row in given):
            raise TypeError("rows must be a list of mappings from column names to values.")
        copies = list(map(dict, given))
        result = RowsResult([encoder.encode(row).decode() for row in copies], Style())
        result._rows = copies
        return result

    @staticmethod
    def from_text(text: str) -> "ToolResult":
        """Return a result that is just this text."""
        if not isinstance(text, str):
            raise TypeError(f"text must be a string, not {type(text).__name__}. For rows, use from_rows().")
        return ToolResult([text], Style())

    def with_rows(self, rows: Iterable[Mapping[str, Any]]) -> "ToolResult":
        """Return a result with these rows in place of all that this one holds."""
        return self.from_rows(rows)._fitted(self._style, replayed=self.replayed)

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
            OutcomeUnknownError: The same, of a write. It has not failed, so it must not be repeated.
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

        return [TextContent(text=text) for text in self._texts[:]]

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"<ToolResult {self.text[:60]!r}>"

    def _fitted(self, style: Style, *, replayed: bool = False) -> Self:
        if style == self._style and replayed <= self.replayed:
            return self
        fitted = copy(self)
        fitted._style, fitted._rendered, fitted.replayed = style, None, replayed or self.replayed
        return fitted

    def _render(self) -> tuple[str, bool]:
        text, limit = "\n".join(self._texts[:]) or "Success. The tool returned no text.", self._style.limit
        if limit is None or len(text) <= limit:
            return text, False
        note = f"\n[Cut short: the whole text has {len(text):,} characters. Ask for less.]"
        return text[: limit - len(note)] + note, True

    def _read_rows(self) -> list[Row]:
        return self._parse(self._texts[:])

    def _parse(self, texts: Sequence[str], *, values: bool = False) -> list[Row]:
        """With `values`, JSON that is not an object becomes a row with one column."""
        rows: list[Row] = []
        for text in texts:
            try:
                value = _decode(text)
            except (msgspec.DecodeError, RecursionError):
                raise self._unreadable(len(rows) + 1, text) from None
            if type(value) is dict:
                rows.append(value)
            elif values:
                rows.append({"value": value})
            elif type(value) is list and all(type(item) is dict for item in value):
                rows += value
            else:
                raise self._unreadable(len(rows) + 1, text)
        return rows

    def _unreadable(self, number: int, text: str) -> ToolError | OutcomeUnknownError:
        problem = (
            f"Row {number} of the result is not a JSON object that can be read: {text[:200]!r}. "
            "Read the result's text, or cast the column that failed in SQL."
        )
        error = OutcomeUnknownError(f"The write ran. {problem}") if self._wrote else ToolError(problem, self)
        # Whoever asked for the rows may have meant to filter them, so a model must not get the text.
        return error._advising("The tool ran, but its result could not be read as rows.")


class BlockResult(ToolResult):
    """The result from any MCP server but Toolbox."""

    def __init__(self, reply: "CallToolResult", style: Style, wrote: bool = False) -> None:
        texts = [text for text in map(_as_text, reply.content) if text]
        # A server that sends both forms mostly sends the same data twice, be it text or an image's base64.
        if reply.structured_content is not None:
            said = "\n".join(block.text for block in reply.content if block.type == "text")
            if not (said and _shows(said, reply.structured_content)):
                data = msgspec.json.encode(reply.structured_content).decode()
                blob = next(filter(None, map(_blob, reply.content)), None)
                texts += [] if blob and blob in data else [data]
        super().__init__(texts, style, wrote)
        self.media = [block for block in reply.content if _as_text(block) is None]
        self.structured_content = reply.structured_content
        self._reply = reply

    @property
    def content(self) -> "list[ContentBlock]":
        return self._reply.content

    def _read_rows(self) -> list[Row]:
        if (data := self.structured_content) is None:
            return super()._read_rows()
        if isinstance(data, dict) and data.keys() == {"result"}:  # How the SDK's servers wrap a list or a string.
            if isinstance(data["result"], str) and data["result"].lstrip().startswith(("[", "{")):
                with suppress(ToolError, OutcomeUnknownError):
                    return self._parse([data["result"]])
            data = data["result"] if isinstance(data["result"], list) else data
        return self._parse([msgspec.json.encode(data).decode()])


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


def _blob(block: "ContentBlock") -> str | None:
    return getattr(block, "data", None) or getattr(getattr(block, "resource", None), "blob", None)


def _as_text(block: "ContentBlock") -> str | None:
    if block.type == "text":
        return block.text
    if block.type == "resource_link":
        return f"Resource {block.name}: {block.uri}"
    return getattr(block.resource, "text", None) if block.type == "resource" else None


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
