"""Toolbox results: one JSON object a row, shown to a model as a table that names its columns once."""

import json
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Any

import msgspec

from ..connection.base import Reply, ResultFormat
from ..result import Row, ToolResult, clip_rows

_encoder = msgspec.json.Encoder(decimal_format="number")
_decode_pairs = json.JSONDecoder(parse_int=str, parse_float=str, object_pairs_hook=list).decode
_MIDNIGHT = b'T00:00:00Z"'
_DATES = re.compile(rb'\[(?:(?:"....-..-..T00:00:00Z"|null),?)++\]')
_ESCAPED_IN_JSON = re.compile(r'["\\\x00-\x1f]')


class RowsResult(ToolResult):
    __slots__ = ("_reply", "_table")

    def __init__(self, reply: Reply, limit: int | None, result_format: ResultFormat) -> None:
        super().__init__(limit)
        self._reply = reply
        self._table = result_format == "table"

    def _texts(self) -> list[str]:
        return self._reply.texts()

    def _read_rows(self) -> list[Row]:
        texts = self._texts()
        names = _column_names(texts[0]) if texts else ()
        return self._parse(texts if len(set(names)) == len(names) else _renamed(texts, names, _distinct(names)))

    def _render(self) -> tuple[str, bool]:
        total, limit = len(self._reply.content), self._limit
        if not total:
            return "Success. No rows were returned.", False
        # Only about as many rows as fit are formatted, so a huge result costs no more than a full page.
        count = total if limit is None else 3 * limit // len(self._reply.content[0].text) + 2
        while True:
            rows = self._reply.texts(count)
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
    if not (names := _column_names(texts[0])):
        return None
    header, keys, decode = _layout(names)
    try:
        rows = list(map(decode, texts if keys == names else _renamed(texts, names, keys)))
    except msgspec.DecodeError:
        return None
    columns = map(_short_dates, zip(*map(msgspec.structs.astuple, rows), strict=True))
    return _unescaped(_encoder.encode_lines([header, *zip(*columns, strict=True)]).decode())[:-1]


@lru_cache(maxsize=256)
def _layout(names: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...], Callable[[str], Any]]:
    """Return the header, the keys that rows must have, and a decoder that leaves each cell as the server wrote it."""
    fields = tuple(f"c{number}" for number in range(len(names)))
    header = _distinct(names)
    keys = names if header == names and not _ESCAPED_IN_JSON.search("".join(names)) else fields
    row = msgspec.defstruct(
        "Row",
        [(field, msgspec.Raw) for field in fields],
        rename=dict(zip(fields, keys, strict=True)),
        forbid_unknown_fields=True,
        gc=False,
    )
    return header, keys, msgspec.json.Decoder(row).decode


def _short_dates(column: tuple[msgspec.Raw, ...]) -> Sequence[Any]:
    """Toolbox sends a DATE as midnight UTC, which doubles its tokens."""
    first = bytes(column[0])
    if (first.endswith(_MIDNIGHT) or first == b"null") and _DATES.fullmatch(cells := _encoder.encode(column)):
        dates: list[str | None] = msgspec.json.decode(cells.replace(_MIDNIGHT, b'"'))
        return dates
    return column


def _unescaped(text: str) -> str:
    """Undo Go's HTML escaping, so that a model reads `B&B` and can quote it back."""
    if "\\" not in text:
        return text
    # Splitting sets aside escaped backslashes, after which "u0026" is plain text.
    return "\\\\".join(
        part.replace("\\u003c", "<").replace("\\u003e", ">").replace("\\u0026", "&") for part in text.split("\\\\")
    )


def _column_names(text: str) -> tuple[str, ...]:
    try:
        return tuple(name for name, _ in _decode_pairs(text)) if text.startswith("{") else ()
    except ValueError:
        return ()


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    """Number the repeated columns (`id`, `id_2`), of which a JSON decoder would keep only the last."""
    taken = set(names)
    distinct: dict[str, None] = {}
    for name in names:
        key, number = name, 1
        while name in distinct and key in taken:
            number += 1
            key = f"{name}_{number}"
        taken.add(key)
        distinct[key] = None
    return tuple(distinct)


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
        except ValueError:
            return text
        is_row = found == names and text.startswith("{")
        return _encoder.encode(dict(zip(keys, cells, strict=True))).decode() if is_row else text

    return list(map(rename, texts))
