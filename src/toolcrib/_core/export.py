"""A result's rows, for other programs."""

import re
from collections.abc import Sequence
from decimal import Decimal
from itertools import chain
from typing import Any

from .cells import encoder, short_dates
from .columns import columns_of, connect, load
from .result import Row

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")  # noqa: RUF001


def by_column(rows: Sequence[Row], missing: Any = None) -> dict[str, Sequence[Any]]:
    names = dict.fromkeys(chain.from_iterable(rows))
    return {name: short_dates([row.get(name, missing) for row in rows]) for name in names}


def plain(number: Decimal) -> str:
    return f"{number:f}" if -40 < number.adjusted() < 40 else str(number)


def as_csv(rows: Sequence[Row]) -> str:
    columns = by_column(rows)
    cells = ([_csv_cell(name), *map(_csv_cell, values)] for name, values in columns.items())
    return "".join(",".join(line) + "\r\n" for line in zip(*cells, strict=True))


def _csv_cell(value: Any) -> str:
    """The `csv` module would write `True` and `1E+3`, and refuse a row that is just a null."""
    if value is None:
        return ""
    if type(value) is Decimal:
        return plain(value)
    if isinstance(value, int | float):
        return encoder.encode(value).decode()
    text = value if isinstance(value, str) else encoder.encode(value).decode()
    return '"' + "'" * bool(_FORMULA.match(text)) + text.replace('"', '""') + '"'


def arrow_stream(texts: Sequence[str]) -> Any:
    """Return the capsule of Arrow's C stream interface."""
    database = connect()
    load(database, "result", columns_of(texts))
    return database.table("result").__arrow_c_stream__()
