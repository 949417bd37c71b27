"""Keeps the arguments "None", "null", "true" and "false" as strings, for our tools only.

Agno turns them into constants as it decodes a call, which would drop a filter on the surname Null. No hook
sees the model's own text in every kind of run, so this wraps the decoder.
"""

import json
from contextlib import suppress
from typing import Any

import agno.utils.tools
from agno.tools.function import Function, FunctionCall
from agno.utils.functions import get_function_call

from .function import ToolFunction


def keep_strings() -> None:
    vars(agno.utils.tools)["get_function_call"] = _decode


def _decode(
    name: str,
    arguments: str | None = None,
    call_id: str | None = None,
    functions: dict[str, Function] | None = None,
) -> FunctionCall | None:
    call = get_function_call(name, arguments, call_id, functions)
    if call and isinstance(call.function, ToolFunction) and arguments and call.arguments:
        properties = call.function.parameters["properties"]
        with suppress(ValueError):  # Agno also reads Python literals.
            for key, value in json.loads(arguments).items():
                if isinstance(value, str) and _allows_string(properties.get(key)):
                    call.arguments[key] = value
    return call


def _allows_string(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return True
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return any(map(_allows_string, options))
    return "string" in schema.get("type", "string")
