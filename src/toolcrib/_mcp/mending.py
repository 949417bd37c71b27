"""Listings that a model provider would refuse, and with them the whole request. One odd tool spoils only itself."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from .._core.errors import warn_once
from .._core.schema import NAMED, NESTED, Schema
from .._core.spelling import JSON_TYPES

_TYPES = {kind: kind for kind in JSON_TYPES.values()} | {kind.__name__: name for kind, name in JSON_TYPES.items()}
_TYPES |= {"long": "integer", "double": "number", "text": "string", "map": "object"}
_NOT_AT_ROOT = {"allOf", "anyOf", "oneOf", "$ref", "not", "enum"}
_FIELDS = {"name": str, "title": str, "description": str, "annotations": dict, "inputSchema": dict, "_meta": dict}
_HINTS = {"title": str} | dict.fromkeys(["readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"], bool)


def mended(tools: Iterable[Any], server: str) -> Iterator[dict[str, Any]]:
    """Yield the entries that can be offered, each with an object for its schema."""
    for tool in tools:
        flaws: list[str] = []
        try:
            if not (tool["name"] and _fits(tool, _FIELDS) and _fits(tool.get("annotations") or {}, _HINTS)):
                raise TypeError
            schema = _node(tool.get("inputSchema") or {}, flaws)
            schema = schema if _NOT_AT_ROOT.isdisjoint(schema) else _pruned(_as_object(schema, schema))
            if schema.get("type", "object") != "object":
                raise TypeError
        except AttributeError, LookupError, TypeError, RecursionError:
            name = str(tool.get("name") if isinstance(tool, dict) else tool)[:128]
            warn_once("%s lists %r with a definition that is not valid MCP, so it is left out.", server, name)
            continue
        if flaws:
            warn_once("The schema of %r on %s has %s, which has been mended.", tool["name"], server, flaws[0])
        yield {**tool, "inputSchema": schema}


def _fits(entry: dict[str, Any], kinds: Mapping[str, type]) -> bool:
    return all(isinstance(entry.get(key), kind | None) for key, kind in kinds.items())


def _node(node: Any, flaws: list[str]) -> Any:
    if isinstance(node, list):
        return [_node(item, flaws) for item in node]
    if isinstance(node, bool):
        return node
    node = {**node}
    if "type" in node:
        given = node["type"] if isinstance(node["type"], list) else [node["type"]]
        kinds = [_TYPES.get(str(kind).lower()) for kind in given]
        if kinds != given:
            flaws.append(f"the type {str(node.pop('type'))[:40]!r}")
            node |= {"type": kinds if len(kinds) > 1 else kinds[0]} if all(kinds) else {}
    for key in ("required", "enum"):
        if key in node and not isinstance(node[key], list):
            flaws.append(f"a {type(node.pop(key)).__name__} for {key!r}")
    if not all(
        isinstance(name, str) for name in (*node.get("required", ()), node.get("$ref", ""), node.get("$schema", ""))
    ):
        raise TypeError
    for key in NAMED.intersection(node):
        node[key] = {name: _node({} if child is True else child, flaws) for name, child in (node[key] or {}).items()}
    for key in NESTED.intersection(node):
        node[key] = _node({} if node[key] is None else node[key], flaws)
    return node


def _as_object(node: Schema, root: Schema) -> Schema:
    """Merge a root's alternatives into one object. The server still checks which of them a call fits."""
    every = [_as_object(part, root) for part in node.get("allOf", ())]
    if "$ref" in node:
        section, _, name = node["$ref"].removeprefix("#/").partition("/")
        every.append(_as_object(root[section][name], root))
    either = [_as_object(part, root) for part in (*node.get("anyOf", ()), *node.get("oneOf", ()))]
    merged = {key: value for key, value in node.items() if key not in _NOT_AT_ROOT} | {"type": "object"}
    forms: dict[str, list[Any]] = {}
    for part in (node, *every, *either):
        for name, form in part.get("properties", {}).items():
            forms[name] = [*(other for other in forms.get(name, ()) if other != form), form]
        if part.get("additionalProperties"):
            merged["additionalProperties"] = True
    if forms:
        merged["properties"] = {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in forms.items()}
    required = [name for part in (node, *every) for name in part.get("required", ())]
    required += [name for name in forms if either and all(name in part.get("required", ()) for part in either)]
    return merged | {"required": list(dict.fromkeys(required))}


def _pruned(schema: Schema) -> Schema:
    """Drop the definitions that have been merged in, where a bound parameter would still show."""
    text = repr(schema)
    for key in schema.keys() & {"$defs", "definitions"}:
        schema[key] = {name: node for name, node in schema[key].items() if f"#/{key}/{name}" in text}
    return schema
