"""Arguments as models write them. One of the wrong type is read as the declared type if it can mean only one value."""

from contextlib import suppress
from typing import Any

import msgspec

EXACT_FLOATS = 2**53
JSON_TYPES: dict[type, str] = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array"}
JSON_TYPES |= {dict: "object", type(None): "null"}

_NOTHING = {"", "none", "null"}
_TARGETS: dict[str, Any] = {"integer": int, "number": int | float, "boolean": bool}


class Ambiguous(Exception):
    """Its message follows the argument's name."""


def as_declared(value: Any, kinds: list[str], optional: bool) -> Any:
    """Return the one value of these JSON types that it can mean, or else itself. `None` stands for "left out"."""
    given = JSON_TYPES.get(type(value))
    if not kinds or given in kinds or (given == "integer" and "number" in kinds):
        return value
    if given == "string":
        return _from_text(value, kinds, optional)
    if given == "number" and "integer" in kinds and value.is_integer():
        if abs(value) >= EXACT_FLOATS:
            raise Ambiguous(
                "has a decimal point or an exponent, and is too large to be exact that way; write just its digits"
            )
        return int(value)
    if given == "number" and "string" in kinds:  # 1.10 has become 1.1 by now.
        raise Ambiguous("must be a string, and a number may have lost its zeros; put it in quotes")
    return str(value) if given == "integer" and "string" in kinds else value


def _from_text(value: str, kinds: list[str], optional: bool) -> Any:
    text = value.strip()
    if optional and text.lower() in _NOTHING:
        return None
    if text.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return read if JSON_TYPES[type(read := msgspec.json.decode(text))] in kinds else value
    for kind in (kind for kind in _TARGETS if kind in kinds):
        with suppress(ValueError):
            read = msgspec.convert(text, _TARGETS[kind], strict=False)
            return read if text.lstrip("-").isdecimal() or abs(read) < EXACT_FLOATS else value
    return value
