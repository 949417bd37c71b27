"""PostgreSQL's `time`, `interval`, `bit` and ranges, which Toolbox sends as its driver's own objects."""

import re
from base64 import b64decode
from decimal import Decimal

MARK = r"\"Valid\":true}"  # How each of them ends, in a reply's JSON.

_BOUND = r'null|-?[\d.]+|"[\w:.+-]*"'
# In a cell, and so never the whole row. Inside a string, the quotes would be escaped.
_VALUE = re.compile(
    r"(?<=[:\[,])\{(?:"
    r'"Microseconds":(?P<micro>-?\d{1,19})(?:,"Days":(?P<days>-?\d{1,10}),"Months":(?P<months>-?\d{1,10}))?'
    rf'|"Lower":(?P<lower>{_BOUND}),"Upper":(?P<upper>{_BOUND}),"LowerType":(?P<opens>\d+),"UpperType":(?P<closes>\d+)'
    r'|"Bytes":"(?P<bits>(?:[A-Za-z\d+/]{2}(?:[A-Za-z\d+/][A-Za-z\d+/=]|==))*)","Len":(?P<length>\d{1,9})'
    r'),"Valid":true\}',
    re.ASCII,
)
_INCLUSIVE, _EMPTY = "105", "69"
_DAY = 86_400_000_000


def as_text(row: str) -> str:
    """Return a row with each such value as a string."""
    return _VALUE.sub(lambda value: f'"{_written(value)}"', row)


def _written(value: re.Match[str]) -> str:
    if value["days"]:
        return _interval(int(value["months"]), int(value["days"]), int(value["micro"]))
    if value["micro"]:
        hours, minutes, seconds = _clock(int(value["micro"]))
        return f"{hours:02}:{minutes:02}:{'0' * (seconds < 10)}{seconds:f}"
    if value["length"]:
        return "".join(f"{byte:08b}" for byte in b64decode(value["bits"]))[: int(value["length"])]
    if value["opens"] == _EMPTY:
        return "empty"
    bounds = ",".join("" if bound == "null" else bound.strip('"') for bound in value.group("lower", "upper"))
    return f"{'[' if value['opens'] == _INCLUSIVE else '('}{bounds}{']' if value['closes'] == _INCLUSIVE else ')'}"


def _clock(microseconds: int) -> tuple[int | Decimal, ...]:
    minutes, rest = divmod(abs(microseconds), 60_000_000)
    return *divmod(minutes, 60), Decimal(rest).scaleb(-6).normalize()


def _interval(months: int, days: int, microseconds: int) -> str:
    """Write ISO 8601. A month has no fixed length, so only with one can the parts need signs of their own."""
    if not months and days * microseconds < 0:
        total = days * _DAY + microseconds
        days, microseconds = (part if total > 0 else -part for part in divmod(abs(total), _DAY))
    if max(months, days, microseconds) <= 0 > min(months, days, microseconds):
        return "-" + _interval(-months, -days, -microseconds)
    sign, clock = "-" * (microseconds < 0), [Decimal(part) for part in _clock(microseconds)]
    date = "".join(f"{count}{unit}" for count, unit in ((months, "M"), (days, "D")) if count)
    time = "".join(f"{sign}{count:f}{unit}" for count, unit in zip(clock, "HMS", strict=True) if count)
    return f"P{date}{'T' * bool(time)}{time}" if date or time else "PT0S"
