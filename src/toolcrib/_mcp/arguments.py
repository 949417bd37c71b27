"""Arguments as JSON values, refusing whatever would arrive as something else."""

import math
from collections.abc import Mapping
from decimal import Decimal
from pathlib import PurePath
from typing import Any

import msgspec

from .._core.cells import survives_float


class Unsendable(Exception):
    """Says what is wrong with a value without quoting it, since it may be a secret."""


def json_value(value: Any, largest_integer: float, schema: Any = None) -> Any:
    """Return `value` in JSON's types. Dates, UUIDs and the like become strings."""
    kind = type(value)
    if kind is str:
        if not value.isascii():
            try:
                value.encode()
            except UnicodeEncodeError:
                raise Unsendable("is not valid Unicode") from None
        return value
    if kind is int:
        if abs(value) > largest_integer:
            raise Unsendable("is an integer beyond 2^53, which the server would round; use a string parameter")
        return value
    if value is None or kind is bool:
        return value
    if isinstance(value, float):
        if not math.isfinite(value):
            raise Unsendable("is NaN or infinite, which JSON can't carry")
        return float(value)
    if isinstance(value, Mapping):
        return {json_value(str(k), math.inf): json_value(v, largest_integer) for k, v in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        items = schema.get("items") if isinstance(schema, dict) else None
        return [json_value(item, largest_integer, items) for item in value]
    if isinstance(value, bytes | bytearray):
        raise Unsendable("is bytes; decode it, or encode it as base64")
    if isinstance(value, Decimal):
        if isinstance(schema, dict) and schema.get("type") == "string":
            return str(value)
        return json_value(_number(value), largest_integer)
    try:
        return json_value(msgspec.to_builtins(value, enc_hook=_from_model), largest_integer)
    except TypeError, ValueError:  # The second is Pydantic's.
        raise Unsendable(f"is of type {kind.__name__}, which has no JSON form") from None


def _number(value: Decimal) -> int | float:
    if not value.is_finite():
        return math.nan
    if value == value.to_integral_value():
        return int(value)
    if not survives_float(value):
        raise Unsendable("has more digits than a JSON number keeps; use a string parameter")
    return float(value)


def _from_model(value: Any) -> Any:
    if isinstance(value, str):
        return "".join(value)
    if isinstance(value, PurePath):
        return str(value)
    if hasattr(value, "get_secret_value"):
        return value.get_secret_value()
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    raise TypeError
