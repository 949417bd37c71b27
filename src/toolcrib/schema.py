"""The JSON Schema that a model sees."""

from collections.abc import Collection
from typing import Any

Schema = dict[str, Any]

_NAMED = {"properties", "patternProperties", "$defs", "definitions"}
_NESTED = {"items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf"}
_OPENERS = ("additionalProperties", "patternProperties", "anyOf", "oneOf", "allOf", "$ref")


def for_model(schema: Schema, hidden: Collection[str]) -> Schema:
    """Return a copy without the `hidden` parameters, in a form that model providers accept."""
    shown: Schema = {"type": "object", **_completed(schema)}
    shown["properties"] = {k: v for k, v in (shown.get("properties") or {}).items() if k not in hidden}
    if "required" in shown:
        shown["required"] = [name for name in shown["required"] or () if name not in hidden]
    return shown


def _completed(node: Any) -> Any:
    """Spell out the empty `properties` and `items` that providers insist on. Both allow any value."""
    if isinstance(node, list):
        return [_completed(item) for item in node]
    if not isinstance(node, dict):
        return node
    node = dict(node)
    if node.get("type") in ("string", "integer", "number", "boolean"):
        return node
    for key in _NAMED.intersection(node):
        node[key] = {name: _completed(child) for name, child in (node[key] or {}).items()}
    for key in _NESTED.intersection(node):
        node[key] = _completed(node[key])
    kinds = _kinds(node)
    if "array" in kinds:
        node.setdefault("items", {})
    if "object" in kinds and "additionalProperties" not in node:
        node.setdefault("properties", {})
    return node


def _kinds(schema: Schema) -> list[str]:
    kind = schema.get("type", [])
    return kind if isinstance(kind, list) else [kind]


def takes_any_name(schema: Schema) -> bool:
    """Whether the schema invites arguments that it does not list."""
    return "properties" not in schema or any(schema.get(key, False) is not False for key in _OPENERS)


def allows_null(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return bool(schema)
    if "enum" in schema:
        return None in schema["enum"]
    if "type" in schema:
        return "null" in _kinds(schema) or schema.get("nullable") is True
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return any(map(allows_null, options))
    return "$ref" not in schema
