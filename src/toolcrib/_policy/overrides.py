"""The `overrides` option: the user's word on a tool, in place of its server's."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Annotated, Any

import msgspec
lazy from jsonschema import Draft202012Validator, SchemaError  # type: ignore[import-untyped]

from .._core.definition import Definition
from .._core.errors import suggest
from .._core.names import check_names
from .._core.schema import NAMED, NESTED, Schema, invalid

_ANNOTATIONS = {"description", "examples", "title"}


class Override(msgspec.Struct):
    read_only: bool | None = None
    idempotent: bool | None = None
    description: Annotated[str, msgspec.Meta(pattern=r"\S")] | None = None
    timeout_seconds: Annotated[float, msgspec.Meta(gt=0)] | None = None
    parameters: dict[str, Any] = {}

    def applied(self, server: str, tool: Definition) -> Definition:
        hints = {"readOnlyHint": self.read_only, "idempotentHint": self.idempotent}
        hints["destructiveHint"] = False if self.read_only else None
        annotations = {**tool.annotations, **{name: hint for name, hint in hints.items() if hint is not None}}
        description = self.description or tool.description
        tool = replace(tool, description=description, annotations=annotations, timeout_seconds=self.timeout_seconds)
        if self.parameters:
            named = [*self.parameters.get("properties", ()), *self.parameters.get("required", ())]
            check_names(server, "overrides", f"parameter in {tool.name!r}", named, tool.properties)
            tool.schema, tool.check = _merged(tool.schema, self.parameters), _checker(tool.name, self.parameters)
        return tool


def read_overrides(option: Mapping[str, Mapping[str, Any]] | None) -> dict[str, Override]:
    if not isinstance(option, Mapping | None):
        raise ValueError("overrides must map tools' names to their settings.")
    return {name: _read(f"overrides[{name!r}]", given) for name, given in (option or {}).items()}


def _read(label: str, given: Any) -> Override:
    for key in given.keys() - Override.__struct_fields__ if isinstance(given, Mapping) else ():
        raise ValueError(f"{label} has no setting {key!r}.{suggest(key, Override.__struct_fields__)}")
    try:
        override = msgspec.convert(given, Override)
    except msgspec.ValidationError as error:
        raise ValueError(f"{label} is not valid: {error}.") from None
    if schema := override.parameters:
        whole = "properties" in schema or isinstance(schema.get("required"), list)
        override.parameters = schema if whole else {"properties": schema}
        try:
            Draft202012Validator.check_schema(override.parameters)
        except SchemaError as error:
            raise ValueError(f"{label} has parameters that are not a JSON Schema: {error.message}.") from None
        # JSON Schema passes over a keyword that it does not know, and a misspelt rule would be no rule.
        _check_keywords(label, override.parameters, {"properties", "required", "type"}, Draft202012Validator.VALIDATORS)
    return override


def _check_keywords(label: str, node: Any, known: Collection[str], rules: Collection[str]) -> None:
    nested = {*rules, *_ANNOTATIONS} - {"$ref", "$dynamicRef"}
    for key, value in node.items() if isinstance(node, dict) else ():
        if key not in known:
            raise ValueError(f"{label} can't have {key!r} there in its parameters.{suggest(key, known)}")
        children = value.values() if key in NAMED else value if isinstance(value, list) else [value]
        for child in children if key in NAMED or key in NESTED else ():
            _check_keywords(label, child, nested, rules)


def _merged(schema: Schema, more: Schema) -> Schema:
    merged = {**schema, **more}
    for key, value in more.items():
        if isinstance(value, dict) and isinstance(schema.get(key), dict):
            merged[key] = _merged(schema[key], value)
        elif key == "required":
            merged[key] = list(dict.fromkeys([*(schema.get(key) or ()), *value]))
    return merged


def _checker(tool: str, schema: Schema) -> Callable[[Mapping[str, Any]], None]:
    """The server knows nothing of these rules, so they are enforced here."""
    validator = Draft202012Validator(schema, format_checker=Draft202012Validator.FORMAT_CHECKER)

    def check(arguments: Mapping[str, Any]) -> None:
        for error in validator.iter_errors(arguments):
            raise invalid(tool, [(error.absolute_path, error.message)])

    return check
