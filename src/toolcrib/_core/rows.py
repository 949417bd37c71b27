"""Results with one JSON object a row, shown to a model as a table that names its columns once."""

import json
import re
from bisect import bisect_right
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from itertools import accumulate
from typing import Any

import msgspec

from .cells import decode_cells, distinct_names, encoder, short_dates
from .hiding import hider
from .result import Row, ToolResult

_decode_pairs = json.JSONDecoder(parse_int=str, parse_float=str, object_pairs_hook=list).decode
_NO_ROWS_OF_A_WRITE = "The call ran and returned no rows. That does not show whether it changed any."
_ESCAPED_IN_JSON = re.compile(r'["\\\x00-\x1f]')


class RowsResult(ToolResult):
    def _read_rows(self) -> list[Row]:
        return self._parse(self._json_rows(), values=True)

    def _json_rows(self) -> list[str]:
        return with_distinct_columns(self._texts[:])

    def _shown(self, count: int | None = None) -> list[str]:
        if not self._style.hidden:
            return self._texts[:count]
        return list(map(hider(self._style.hidden).text, with_distinct_columns(self._texts[:count])))

    def _render(self) -> tuple[str, bool]:
        total, (limit, as_table, _) = len(self._texts), self._style
        if not total:
            return _NO_ROWS_OF_A_WRITE if self._wrote else "Success. No rows were returned.", False
        if total == 1 and len(row := self._shown()[0]) <= (limit or len(row)):
            row = with_distinct_columns([row])[0]
            return _unescaped(row) if as_table else row, False
        # Only about as many rows as fit are formatted, so a huge result costs no more than a full page.
        count = total if limit is None else 3 * limit // (len(self._shown(1)[0]) + 2) + 2
        while True:
            rows = self._shown(count)
            table = _as_table(rows) if as_table and total > 1 else None
            if table is None and as_table:
                rows = list(map(_unescaped, rows))
            # Small models can't count rows, and can read a count.
            text = f"{total:,} rows:\n" * (as_table and total > 1) + (table or "\n".join(rows))
            if limit is not None and len(text) > limit:
                header, *lines = table.split("\n") if table else ("", *rows)
                return _clipped([header] if table else [], lines, total, limit)
            if limit is None or count >= total:
                return text, False
            count = int(count * 1.15 * limit / (len(text) + 1)) + 1


def _clipped(header: list[str], rows: list[str], total: int, limit: int) -> tuple[str, bool]:
    """Keep the whole rows that fit in `limit` characters, with a last line that counts them."""

    def note(shown: int) -> str:
        return f"[Showing {shown:,} of {total:,} rows. A total over these would be wrong. Narrow the query.]"

    ends = list(accumulate(len(line) + 1 for line in header + rows))
    shown = bisect_right(ends, limit - len(note(total))) - len(header)
    if shown > 0:
        return "\n".join([*header, *rows[:shown], note(shown)]), True
    last = f"\n[Showing part of row 1 of {total:,}, which is too long. Narrow the query or select fewer columns.]"
    return "\n".join([*header, rows[0][:limit]])[: limit - len(last)] + last, True


def _as_table(texts: list[str]) -> str | None:
    """Return JSON Lines under a line of column names, or `None` unless the rows share their columns."""
    if not (names := _column_names(texts[0])):
        return None
    header, keys, decode = _layout(names)
    try:
        rows = list(map(decode, texts if keys == names else _renamed(texts, names, keys)))
    except msgspec.DecodeError, RecursionError:
        return None
    columns = map(short_dates, zip(*map(msgspec.structs.astuple, rows), strict=True))
    return _unescaped(encoder.encode_lines([header, *zip(*columns, strict=True)]).decode())[:-1]


@lru_cache(maxsize=256)
def _layout(names: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...], Callable[[str], Any]]:
    """Return the header, the keys that rows must have, and a decoder that leaves each cell as the server wrote it."""
    fields = tuple(f"c{number}" for number in range(len(names)))
    header = distinct_names(names)
    keys = names if header == names and not _ESCAPED_IN_JSON.search("".join(names)) else fields
    row = msgspec.defstruct(
        "Row",
        [(field, msgspec.Raw) for field in fields],
        rename=dict(zip(fields, keys, strict=True)),
        forbid_unknown_fields=True,
        gc=False,
    )
    return header, keys, msgspec.json.Decoder(row).decode


def _unescaped(text: str) -> str:
    """Undo Go's HTML escaping, so that a model reads `B&B` and can quote it back."""
    if "\\" not in text:
        return text
    # Splitting sets aside escaped backslashes, after which "u0026" is plain text.
    return "\\\\".join(
        part.replace("\\u003c", "<").replace("\\u003e", ">").replace("\\u0026", "&") for part in text.split("\\\\")
    )


def with_distinct_columns(texts: list[str]) -> list[str]:
    # The quick way: a row that comes back as it was has no repeats.
    with suppress(IndexError, ValueError, RecursionError):
        if encoder.encode(decode_cells(texts[0])).decode() == texts[0]:
            return texts
    names = _column_names(texts[0]) if texts else ()
    return texts if len(set(names)) == len(names) else _renamed(texts, names, distinct_names(names))


def _column_names(text: str) -> tuple[str, ...]:
    try:
        return tuple(name for name, _ in _decode_pairs(text)) if text.startswith("{") else ()
    except ValueError, RecursionError:
        return ()


def _renamed(texts: list[str], names: tuple[str, ...], keys: tuple[str, ...]) -> list[str]:
    """Give the rows other keys. What is not such a row stays as it is, for its reader to report."""
    pairs: list[tuple[str, Any]] = []

    def keep(found: list[tuple[str, Any]]) -> Row:
        nonlocal pairs
        pairs = found  # The outermost object is the last to end.
        return dict(found)

    decode = json.JSONDecoder(parse_float=Decimal, object_pairs_hook=keep).decode

    def rename(text: str) -> str:
        try:
            decode(text)
            found, cells = zip(*pairs, strict=True)
        except ValueError, RecursionError:
            return text
        is_row = found == names and text.startswith("{")
        return encoder.encode(dict(zip(keys, cells, strict=True))).decode() if is_row else text

    return list(map(rename, texts))
