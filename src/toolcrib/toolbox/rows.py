"""Toolbox results: one JSON object a row, shown to a model as a table that names its columns once."""

import json
import re
from collections.abc import Sequence
from typing import Any

import msgspec

from ..connection.base import Block, ResultFormat
from ..result import Row, ToolResult, clip_rows

_decode_cells = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_encoder = msgspec.json.Encoder()
_scan = json.JSONDecoder(parse_int=str, parse_float=str, object_pairs_hook=list).raw_decode
_MIDNIGHT = b'T00:00:00Z"'
_DATES = re.compile(rb'\[(?:(?:"\d{4}-\d\d-\d\dT00:00:00Z"|null),?)++\]')
_FIRST_BATCH = 128


class RowsResult(ToolResult):
    __slots__ = ("_blocks", "_table")

    def __init__(self, blocks: Sequence[Block], limit: int | None, result_format: ResultFormat) -> None:
        super().__init__(limit)
        self._blocks = blocks
        self._table = result_format == "table"

    def _texts(self, count: int | None = None) -> list[str]:
        return [block.text for block in self._blocks[:count]]

    def _read_rows(self) -> list[Row]:
        return self._parse(_with_distinct_columns(self._texts()))

    def _render(self) -> tuple[str, bool]:
        total, limit = len(self._blocks), self._limit
        if not total:
            return "Success. No rows were returned.", False
        # Only about as many rows as fit are formatted, so a huge result costs no more than a full page.
        count = total if limit is None else _FIRST_BATCH
        while True:
            rows = self._texts(count)
            table = _as_table(rows) if self._table and total > 1 else None
            if table is None and self._table:
                rows = list(map(_unescaped, rows))
            text = table or "\n".join(rows)
            if limit is not None and len(text) > limit:
                header, *lines = table.split("\n") if table else ("", *rows)
                return clip_rows([header] if table else [], lines, total, limit)
            if limit is None or count >= total:
                return text, False
            count = int(count * 1.15 * limit / (len(text) + 1)) + 1


def _as_table(texts: list[str]) -> str | None:
    """Return JSON Lines under a line of column names, or `None` unless the rows share their columns."""
    try:
        rows = list(map(_decode_cells, _with_distinct_columns(texts)))
    except msgspec.DecodeError:
        return None
    names = tuple(rows[0])
    if not names or list(map(tuple, rows)).count(names) != len(rows):
        return None
    columns = map(_short_dates, zip(*map(dict.values, rows), strict=True))
    return _unescaped(_encoder.encode_lines([names, *zip(*columns, strict=True)]).decode())[:-1]


def _short_dates(column: tuple[msgspec.Raw, ...]) -> Sequence[Any]:
    """Toolbox sends a DATE as midnight UTC, which doubles its tokens."""
    first = bytes(column[0])
    if (first.endswith(_MIDNIGHT) or first == b"null") and _DATES.fullmatch(cells := _encoder.encode(column)):
        dates: list[str | None] = msgspec.json.decode(cells.replace(_MIDNIGHT, b'"'))
        return dates
    return column


def _unescaped(text: str) -> str:
    """Undo Go's HTML escaping, so that a model reads `B&B` and can quote it back."""
    if "\\u00" not in text:
        return text
    # Splitting sets aside escaped backslashes, after which "u0026" is plain text.
    return "\\\\".join(
        part.replace("\\u003c", "<").replace("\\u003e", ">").replace("\\u0026", "&") for part in text.split("\\\\")
    )


def _with_distinct_columns(texts: list[str]) -> list[str]:
    """Rename repeated columns (`id`, `id_2`), of which a JSON decoder would keep only the last."""
    names = _column_names(texts[0]) if texts else []
    if len(set(names)) == len(names):
        return texts
    taken, seen, keys = set(names), set(), []
    for name in names:
        key, number = name, 1
        while name in seen and key in taken:
            number += 1
            key = f"{name}_{number}"
        seen.add(name)
        taken.add(key)
        keys.append(json.dumps(key))
    return [_rekeyed(text, keys) for text in texts]


def _column_names(text: str) -> list[str]:
    try:
        return [name for name, _ in _scan(text)[0]] if text.startswith("{") else []
    except ValueError:
        return []


def _rekeyed(text: str, keys: list[str]) -> str:
    cells, end = [], 0
    try:
        for key in keys:  # Toolbox writes no space between tokens.
            start = _scan(text, end + 1)[1] + 1
            end = _scan(text, start)[1]
            cells.append(f"{key}:{text[start:end]}")
    except ValueError:
        return text  # Not a row, which its reader will report.
    return "{" + ",".join(cells) + text[end:]
