"""`name=value` words as arguments. No message quotes a value, which may be a secret."""

import json
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, NoReturn

_TYPES: dict[str, tuple[tuple[type, ...], str]] = {
    "integer": ((int,), "an integer"),
    "number": ((int, Decimal), "a number such as 12.5"),
    "boolean": ((bool,), "true or false"),
    "array": ((list,), 'a JSON array such as [1,2] or ["a","b"]'),
    "object": ((dict,), 'a JSON object such as {"a":1}'),
    "null": ((type(None),), "null"),
}


def pairs(what: str, words: Iterable[str], separator: str = "=") -> dict[str, str]:
    """Split each word. The name of a `name:=value` keeps its colon, for `typed` to see."""
    found: dict[str, str] = {}
    for word in words:
        name, has_value, value = word.partition(separator)
        if not (bare := name.removesuffix(":")) or not has_value:
            raise ValueError(f"Each {what} must look like NAME{separator}VALUE.")
        if bare in found or f"{bare}:" in found:
            raise ValueError(f"The {what} {bare!r} is given twice.")
        found[name] = value
    return found


def typed(name: str, text: str, schema: Any) -> tuple[str, Any]:
    """Return a parameter's name and value. Text stays text wherever the schema allows it."""
    explicit, name = name.endswith(":"), name.removesuffix(":")
    allowed = [] if explicit else kinds(schema, name)
    if not explicit and (not allowed or not set(allowed) <= _TYPES.keys()):
        return name, text
    try:
        value = json.loads(text, parse_float=Decimal, parse_constant=_refuse)
        if explicit or any(type(value) in _TYPES[kind][0] for kind in allowed):
            return name, value
    except ValueError:
        pass
    raise ValueError(f"{name!r} must be {' or '.join(_TYPES[kind][1] for kind in allowed) or 'JSON'}.")


def kinds(schema: Any, name: str) -> list[str]:
    """Return the JSON types of one of a schema's parameters, or none if it does not say."""

    def of(node: Any, seen: tuple[str, ...]) -> list[str]:
        if not isinstance(node, dict):
            return []
        if kind := node.get("type"):
            return kind if isinstance(kind, list) else [kind]
        if (target := node.get("$ref")) and target not in seen:
            return of(schema.get("$defs", {}).get(target.removeprefix("#/$defs/")), (*seen, target))
        options = [of(option, seen) for option in node.get("anyOf") or node.get("oneOf") or ()]
        return list(dict.fromkeys(kind for option in options for kind in option)) if all(options) else []

    return of(schema.get("properties", {}).get(name), ())


def _refuse(constant: str) -> NoReturn:
    raise ValueError
