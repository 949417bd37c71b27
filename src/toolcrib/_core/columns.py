"""From rows of JSON to typed columns in DuckDB. A type is chosen only if every value keeps its exact meaning in it."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from itertools import chain
from typing import Annotated, Any, NamedTuple

import msgspec
lazy import duckdb
lazy from duckdb import DuckDBPyConnection

from .cells import DAY, MIDNIGHT, decode_cells, distinct_names, encoder, survives_float

MOST_COLUMNS = 2000
MOST_DIGITS = 38

_NULL = msgspec.Raw(b"null")
_Whole = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]


class Column(NamedTuple):
    """`cells` is a JSON array. Where DuckDB's JSON reader would round them, they are strings."""

    name: str
    type: str
    cells: bytes


def _all(cell: bytes) -> Any:
    return re.compile(rb"\[(?:(?:%s|null)[,\]])++" % cell).fullmatch


_CLOCK = rb"\d\d:\d\d:\d\d(?:\.\d{1,6})?"
# A shape picks a type, and msgspec then checks each value, since 2030-13-45 has the shape of a date.
_SHAPES = {
    "BOOLEAN": (_all(rb"true|false"), bool),
    "BIGINT": (_all(rb"-?\d++"), _Whole),
    "DATE": (_all(DAY + rb'(?:%s|")' % MIDNIGHT), date),
    "TIMESTAMPTZ": (_all(DAY + rb"[T ]" + _CLOCK + rb'(?:Z|[+-]\d\d:\d\d)"'), datetime),
    "TIMESTAMP": (_all(DAY + rb"[T ]" + _CLOCK + rb'"'), datetime),
    "TIME": (_all(rb'"' + _CLOCK + rb'"'), time),
}
_EXPONENT = re.compile(rb"[\d.]++[eE][+-]?\d\d?(?!\d)")
_NUMBERS = _all(rb"-?\d[\d.]*+(?:[eE][+-]?\d{1,9})?")


def columns_of(texts: Sequence[str | bytes]) -> list[Column]:
    """Raises `ValueError` if they are not all JSON, or have too many keys."""
    rows = [decode_cells(text) if text[:1] in ("{", b"{") else _as_row(text) for text in texts]
    names = list(dict.fromkeys(chain.from_iterable(rows))) or ["value"]
    if len(names) > MOST_COLUMNS:
        raise ValueError(f"it has more than {MOST_COLUMNS:,} columns")
    # DuckDB ignores a name's case, and takes no empty one.
    distinct = distinct_names(tuple(name.replace("\0", "") or "column" for name in names), str.lower)
    cells = ([row.get(name, _NULL) for row in rows] for name in names)
    return [Column(name, *_typed(column)) for name, column in zip(distinct, cells, strict=True)]


def _as_row(text: str | bytes) -> dict[str, msgspec.Raw]:
    return {"value": msgspec.json.decode(text, type=msgspec.Raw)}


def _typed(column: list[msgspec.Raw]) -> tuple[str, bytes]:
    cells = encoder.encode(column)
    if not cells.strip(b"[],nul"):
        return "VARCHAR", cells
    for kind, (has_shape, checked) in _SHAPES.items():
        if has_shape(cells):
            with suppress(ValueError):
                exact = cells.replace(MIDNIGHT, b'"') if kind == "DATE" else cells
                msgspec.json.decode(exact, type=list[checked | None])  # type: ignore[valid-type]
                return kind, exact
    if _NUMBERS(cells):
        kind, cells = _numbers(cells)
        return kind, (b'["%s"]' % cells[1:-1].replace(b",", b'","')).replace(b'"null"', b"null")
    with suppress(ValueError):
        return "VARCHAR", encoder.encode(msgspec.json.decode(cells, type=list[str | None]))
    texts = list(map(bytes, column))
    if all(text[:1] in b"{[n" for text in texts):
        return "JSON", encoder.encode([None if text == b"null" else text.decode() for text in texts])
    return "VARCHAR", encoder.encode([msgspec.Raw(text) if text[:1] in b'"n' else text.decode() for text in texts])


def _numbers(cells: bytes) -> tuple[str, bytes]:
    has_exponent = b"e" in cells.lower()
    digits = _EXPONENT.sub(lambda found: f"{Decimal(found[0].decode()):f}".encode(), cells) if has_exponent else cells
    scale = max(map(len, re.findall(rb"\.(\d+)", digits)), default=0)
    fits = b"e" not in digits.lower() and max(map(len, re.findall(rb"[\[,]-?(\d+)", digits))) + scale <= MOST_DIGITS
    if scale > 12 or not fits:  # Floats would leave a decimal no digits for a product.
        numbers = (each.decode() for each in cells[1:-1].split(b",") if each != b"null")
        if all(survives_float(Decimal(each)) for each in numbers):
            return "DOUBLE", cells
    return (f"DECIMAL({MOST_DIGITS},{scale})", digits) if fits else ("VARCHAR", cells)


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def connect(**settings: Any) -> DuckDBPyConnection:
    """Return an empty database that can't reach a file, the network, an extension or a Python variable."""
    off = ["enable_external_access", "autoinstall_known_extensions", "autoload_known_extensions"]
    off += ["allow_community_extensions", "python_enable_replacements"]
    database = duckdb.connect(config={**dict.fromkeys(off, False), "temp_directory": "", **settings})
    database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false; SET lock_configuration = true")
    return database


def load(database: DuckDBPyConnection, table: str, columns: Sequence[Column]) -> None:
    def select(column: Column) -> str:
        read = column.type if column.type in ("BOOLEAN", "BIGINT", "DATE") else "VARCHAR"
        return f"""unnest(from_json(?, '["{read}"]'))::{column.type} AS {quoted(column.name)}"""

    cells = [column.cells.decode() for column in columns]
    database.execute(f"CREATE TABLE {table} AS SELECT {', '.join(map(select, columns))}", cells)
