"""The JSON Schema that a model sees, and what it says of a tool's arguments."""

from collections.abc import Collection, Iterable, Mapping
from itertools import islice
from typing import Any

import msgspec

from .errors import ArgumentError, suggest
from .spelling import JSON_TYPES, Ambiguous, as_declared

Schema = dict[str, Any]

MOST_PROBLEMS = 5
NAMED = {"properties", "patternProperties", "$defs", "definitions"}
NESTED = {"items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf"}
_OPENERS = ("additionalProperties", "patternProperties", "anyOf", "oneOf", "allOf", "$ref")


def for_model(schema: Schema, hidden: Collection[str] = (), aliases: Mapping[str, str] | None = None) -> Schema:
    """Return a copy without the `hidden` parameters, in a form that model providers accept."""
    shown: Schema = {"type": "object", **_completed(schema)}
    alias = (aliases or {}).get
    shown["properties"] = {alias(k, k): v for k, v in (shown.get("properties") or {}).items() if k not in hidden}
    if "required" in shown:
        shown["required"] = [alias(name, name) for name in shown["required"] or () if name not in hidden]
    return shown


def copied(schema: Schema) -> Schema:
    """Return a copy for a framework that may edit it. This is many times faster than `deepcopy`."""
    return msgspec.json.decode(msgspec.json.encode(schema), type=Schema)


def renamed(tool: str, arguments: Mapping[str, Any], names: Mapping[str, str]) -> Mapping[str, Any]:
    changed = {names.get(name, name): value for name, value in arguments.items()}
    if len(changed) < len(arguments):
        raise ArgumentError(f"A parameter of {tool!r} is given both by its alias and by its own name.")
    return changed


def invalid(name: str, problems: Iterable[tuple[Any, str]]) -> ArgumentError:
    """Return the error for these pairs of a path into the arguments and what is wrong there."""
    lines = (f"{'.'.join(map(str, path))}: {message}" if path else message for path, message in problems)
    return ArgumentError(f"Invalid arguments for {name!r}: {'; '.join(map(_brief, islice(lines, MOST_PROBLEMS)))}.")


def _brief(text: str) -> str:
    # A validator quotes the whole value, and gives its reason last.
    return text if len(text) <= 400 else f"{text[:100]} ... {text[-295:]}"


def _completed(node: Any) -> Any:
    """Spell out the empty `properties` and `items` that providers insist on. Both allow any value."""
    if isinstance(node, list):
        return [_completed(item) for item in node]
    if not isinstance(node, dict):
        return node
    node = dict(node)
    if node.get("type") in ("string", "integer", "number", "boolean"):
        return node
    for key in NAMED.intersection(node):
        node[key] = {name: _completed(child) for name, child in (node[key] or {}).items()}
    for key in NESTED.intersection(node):
        node[key] = _completed(node[key])
    if "array" in _declared(node):
        node.setdefault("items", {})
    if "object" in _declared(node) and "additionalProperties" not in node:
        node.setdefault("properties", {})
    return node


def _declared(node: Schema) -> list[str]:
    kind = node.get("type") or []
    return kind if isinstance(kind, list) else [kind]


def kinds(schema: Schema, name: str) -> list[str]:
    """Return the JSON types of one of a schema's parameters, or none if it does not say."""

    def of(node: Any, seen: tuple[str, ...]) -> list[str]:
        if not isinstance(node, dict):
            return []
        if declared := _declared(node) or [JSON_TYPES[type(value)] for value in node.get("enum") or ()]:
            return list(dict.fromkeys(declared + ["null"] * (node.get("nullable") is True)))
        if (target := node.get("$ref")) and target not in seen:
            return of(schema.get("$defs", {}).get(target.removeprefix("#/$defs/")), (*seen, target))
        options = [of(option, seen) for option in node.get("anyOf") or node.get("oneOf") or ()]
        return list(dict.fromkeys(kind for option in options for kind in option)) if all(options) else []

    return of((schema.get("properties") or {}).get(name), ())


def allows(schema: Schema, name: str, kind: str) -> bool:
    return kind in (kinds(schema, name) or [kind])


def as_sent(tool: str, schema: Schema, arguments: Mapping[str, Any], hidden: Collection[str] = ()) -> dict[str, Any]:
    """Return the arguments as they will be used: in their declared types, and with no null that stands for "left out".

    Raises:
        ArgumentError: One has a name that the tool lacks or hides. A server would ignore a misspelt filter.
            Or one is of the wrong type, and may mean more than one value.
    """
    properties = schema.get("properties") or {}
    sent = {}
    for name, value in arguments.items():
        if name in hidden or not (name in properties or _takes_any_name(schema)):
            shown = str(name)[:128]
            raise ArgumentError(f"{tool!r} has no parameter {shown!r}.{suggest(shown, properties.keys() - hidden)}")
        node, kind = properties.get(name), JSON_TYPES.get(type(value))
        if kind == "array" or type(node) is not dict or node.get("type") != kind:  # Most values are already right.
            try:
                value = _as_declared(schema, name, value)
            except Ambiguous as problem:
                raise ArgumentError(f"The value of {name!r} for {tool!r} {problem}.") from None
        if value is not None or allows(schema, name, "null"):
            sent[name] = value
    return sent


def _as_declared(schema: Schema, name: str, value: Any) -> Any:
    value = as_declared(value, kinds(schema, name), optional=name not in (schema.get("required") or ()))
    node = (schema.get("properties") or {}).get(name)
    if type(value) is list and isinstance(node, dict) and isinstance(items := node.get("items"), dict):
        return [as_declared(item, _declared(items), optional=False) for item in value]
    return value


def _takes_any_name(schema: Schema) -> bool:
    return "properties" not in schema or any(schema.get(key, False) is not False for key in _OPENERS)
