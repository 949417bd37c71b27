"""A tool's result: exact for code, small for models. Each view is computed when it is first read."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple, Protocol, Self, cast

import msgspec
lazy import pyarrow  # type: ignore[import-untyped]
lazy from mcp_types import ContentBlock, TextContent
lazy from pydantic import TypeAdapter

from .cells import encoder
from .errors import OutcomeUnknownError, ToolcribError, ToolError, needs_extra
from .hiding import hider
lazy from .export import arrow_stream, as_csv
lazy from .rows import RowsResult

Row = dict[str, Any]

NO_TEXT = "Success. The tool returned no text."

_decode = msgspec.json.Decoder(float_hook=Decimal).decode


class Style(NamedTuple):
    """How `text` is written: the `max_result_chars`, `result_format` and `hide_columns` options."""

    limit: int | None = 50_000
    table: bool = True
    hidden: frozenset[str] = frozenset()

    def hiding(self, more: frozenset[str]) -> Style:
        return self if more <= self.hidden else self._replace(hidden=self.hidden | more)


class Texts(Protocol):
    """A result's blocks of text. A reply decodes only the slice that is asked for."""

    def __len__(self) -> int: ...
    def __getitem__(self, part: slice, /) -> list[str]: ...


class ToolResult:
    """What a tool returned.

    Attributes:
        media: The blocks that `text` can't carry: images, audio and binary resources.
        replayed: Whether the write was not sent, because it had been made before. This is then its recorded result.
    """

    replayed = False
    _summary: str | None = None  # What a model reads in place of a result that has been kept.

    def __init__(self, texts: Texts, style: Style, wrote: bool = False) -> None:
        self._texts = texts
        self._wrote = wrote
        self.media: list[ContentBlock] = []
        self._style = style
        self._rendered: tuple[str, bool] | None = None
        self._rows: list[Row] | None = None

    @staticmethod
    def from_rows(rows: Iterable[Mapping[str, Any]]) -> ToolResult:
        """Return a result with these rows. Their values must have a JSON form, as dates and `Decimal`s do."""
        given = list(rows)
        if not all(isinstance(row, Mapping) for row in given):
            raise TypeError("rows must be a list of mappings from column names to values.")
        copies = list(map(dict, given))
        result = RowsResult([encoder.encode(row).decode() for row in copies], Style())
        result._rows = copies
        return result

    @staticmethod
    def from_text(text: str) -> ToolResult:
        """Return a result that is just this text."""
        if not isinstance(text, str):
            raise TypeError(f"text must be a string, not {type(text).__name__}. For rows, use from_rows().")
        return ToolResult([text], Style())

    def with_rows(self, rows: Iterable[Mapping[str, Any]]) -> ToolResult:
        """Return a result with these rows in place of all that this one holds."""
        result = self.from_rows(rows)
        result._wrote = self._wrote
        return result._fitted(self._style, replayed=self.replayed)

    @property
    def text(self) -> str:
        """What a model reads: at most `max_result_chars` long, and never empty."""
        self._rendered = self._rendered or self._render()
        return self._summary or self._rendered[0]

    @property
    def truncated(self) -> bool:
        """Whether `text` leaves something out. `rows` never does."""
        self._rendered = self._rendered or self._render()
        return bool(self._summary) or self._rendered[1]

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

    @property
    def values(self) -> list[Any]:
        """What each block holds, be it a row or not: its JSON value, or else its text."""
        return list(map(_value, self._texts[:]))

    def to_csv(self) -> str:
        """Return `rows` as CSV. Text is quoted, and gets a leading `'` where a spreadsheet would see a formula."""
        return as_csv(self.rows)

    def to_arrow(self) -> Any:
        """Return `rows` as a `pyarrow.Table`, with exact types. It needs the `arrow` extra."""
        with needs_extra("arrow"):
            return pyarrow.table(self)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Arrow's C interface, by which Polars and DuckDB take the result itself, with no pyarrow."""
        with needs_extra("explore"):
            try:
                return arrow_stream(self._json_rows())
            except (ValueError, RecursionError) as error:
                raise self._unreadable(len(self.rows) + 1, str(error)) from None  # `rows` mostly raises first.

    def rows_as[T](self, kind: type[T]) -> list[T]:
        """Return the rows validated as a Pydantic model, dataclass or `TypedDict`."""
        rows: list[T] = _adapter(cast(Any, kind)).validate_python(self.rows)
        return rows

    @property
    def content(self) -> list[ContentBlock]:
        """The MCP content blocks, less any hidden column."""
        return [TextContent(text=text) for text in self._shown()]

    @property
    def structured_content(self) -> Any:
        """The server's `structuredContent`, if it sent any, less any hidden column."""
        return None

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"<ToolResult {self.text[:60]!r}>"

    def _fitted(self, style: Style, *, replayed: bool = False) -> Self:
        style = style.hiding(self._style.hidden)
        if style == self._style and replayed <= self.replayed:
            return self
        fitted = copy(self)
        fitted._style, fitted._rendered, fitted.replayed = style, None, replayed or self.replayed
        return fitted

    def _shown(self, count: int | None = None) -> list[str]:
        """Return the first blocks of text, as a model may see them."""
        texts, hidden = self._texts[:count], self._style.hidden
        return list(map(hider(hidden).text, texts)) if hidden else texts

    def _visible_rows(self) -> list[Row]:
        """Return `rows`, less any hidden column."""
        if not self._style.hidden:
            return self.rows
        return self._parse(self.with_rows(self.rows)._shown())

    def _render(self) -> tuple[str, bool]:
        text, limit = "\n".join(self._shown()) or NO_TEXT, self._style.limit
        if limit is None or len(text) <= limit:
            return text, False
        note = f"\n[Cut short: the whole text has {len(text):,} characters. Ask for less.]"
        with suppress(ToolcribError):
            if (count := len(self._listed_rows())) > 1:
                note = (
                    f"\n[Cut short: showing part of {count:,} rows. A total over these would be wrong. Ask for less.]"
                )
        return text[: limit - len(note)] + note, True

    def _listed_rows(self) -> list[Row]:
        """Return the rows, or the one list of objects that a single row wraps, as in `{"items": [...], "page": 1}`."""
        shown = self._visible_rows()  # So that the list is not a hidden one.
        cells = shown[0].values() if len(shown) == 1 else ()
        lists = [cell for cell in cells if type(cell) is list and cell and all(type(item) is dict for item in cell)]
        return lists[0] if len(lists) == 1 else shown

    def _json_rows(self) -> list[str]:
        return self.from_rows(self.rows)._texts[:]

    def _read_rows(self) -> list[Row]:
        return self._parse(self._texts[:])

    def _parse(self, texts: Sequence[str], *, values: bool = False) -> list[Row]:
        """With `values`, JSON that is not an object becomes a row with one column."""
        rows: list[Row] = []
        for text in texts:
            try:
                value = _decode(text)
            except msgspec.DecodeError, RecursionError:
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
        text = hider(self._style.hidden).text(text) if self._style.hidden else text
        problem = (
            f"Row {number} of the result is not a JSON object that can be read: {text[:200]!r}. "
            "Read the result's text, or cast the column that failed in SQL."
        )
        error = OutcomeUnknownError(f"The write ran. {problem}") if self._wrote else ToolError(problem, self)
        # Whoever asked for the rows may have meant to filter them, so a model must not get the text.
        return error._advising("The tool ran, but its result could not be read as rows.")


def _value(text: str) -> Any:
    try:
        return _decode(text)
    except msgspec.DecodeError, RecursionError:
        return text


@lru_cache(maxsize=256)
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(list[kind])
