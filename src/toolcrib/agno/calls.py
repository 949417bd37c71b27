"""Two corrections to how Agno makes a call of one of our tools. No hook of Agno's sees what they need."""

import json
import threading
from collections import OrderedDict
from contextlib import suppress
from typing import Any

import agno.models.base
import agno.utils.tools
from agno.exceptions import AgentRunException
from agno.models.response import ToolExecution
from agno.tools.function import Function, FunctionCall
from agno.utils.functions import get_function_call
from agno.utils.tools import get_function_call_for_tool_execution

from .function import ToolFunction

_MAX_APPROVALS = 10_000
_approvals: OrderedDict[tuple[Any, ...], object] = OrderedDict()  # Which continue has used each.
_lock = threading.Lock()


def correct_calls() -> None:
    vars(agno.utils.tools)["get_function_call"] = _decode
    vars(agno.models.base)["get_function_call_for_tool_execution"] = _resume


def _decode(
    name: str,
    arguments: str | None = None,
    call_id: str | None = None,
    functions: dict[str, Function] | None = None,
) -> FunctionCall | None:
    """Keep "None", "null", "true" and "false" as strings. Agno would drop a filter on the surname Null."""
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


def _resume(tool_execution: ToolExecution, functions: dict[str, Function] | None = None) -> FunctionCall | None:
    """Let only one continue of a paused run make an approved write. Agno lets all that overlap."""
    call = get_function_call_for_tool_execution(tool_execution, functions)
    function = call.function if call else None
    if call and isinstance(function, ToolFunction) and function.writes and (context := function._run_context):
        # Some models reuse call ids, so the message that asked is part of the key.
        asked = next((m.id for m in reversed(context.messages or ()) if m.tool_calls), None)
        with _lock:
            first = _approvals.setdefault((context.run_id, asked, function.name, call.call_id), function._copy)
            if len(_approvals) > _MAX_APPROVALS:
                _approvals.popitem(last=False)
        if first is not function._copy:
            call.function = function.model_copy()
            call.function.entrypoint = _refuse
    return call


def _refuse(**arguments: Any) -> None:
    raise AgentRunException(
        "Error: Another request has already used this approval to make the call, so it was not made again. "
        "Do not repeat it before you have checked the current state."
    )
