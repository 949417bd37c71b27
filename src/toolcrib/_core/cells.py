"""What every reader of rows agrees on: cells stay as they were written, dates are short and names are distinct."""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import msgspec

encoder = msgspec.json.Encoder(decimal_format="number")
decode_cells = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode

# The two halves of a DATE, which Toolbox sends as midnight UTC.
DAY, MIDNIGHT = rb'"\d{4}-\d\d-\d\d', b'T00:00:00Z"'
_DATES = re.compile(rb"\[(?:(?:%s%s|null),?)++\]" % (DAY, MIDNIGHT))


def short_dates(column: Sequence[Any]) -> Sequence[Any]:
    """Return a column that is midnight UTC throughout as just its dates, which halves its tokens."""
    first = encoder.encode(column[0])
    if (first.endswith(MIDNIGHT) or first == b"null") and _DATES.fullmatch(cells := encoder.encode(column)):
        dates: list[str | None] = msgspec.json.decode(cells.replace(MIDNIGHT, b'"'))
        return dates
    return column


def distinct_names(names: tuple[str, ...], fold: Callable[[str], str] = str) -> tuple[str, ...]:
    """Number the repeated columns (`id`, `id_2`), of which a JSON decoder would keep only the last."""
    taken = set(map(fold, names))
    distinct: dict[str, str] = {}
    last: dict[str, int] = {}
    for name in names:
        key, stem = name, fold(name)
        while stem in distinct and fold(key) in taken:
            last[stem] = last.get(stem, 1) + 1
            key = f"{name}_{last[stem]}"
        taken.add(fold(key))
        distinct[fold(key)] = key
    return tuple(distinct.values())


def survives_float(number: Decimal) -> bool:
    return Decimal(repr(float(number))) == number
