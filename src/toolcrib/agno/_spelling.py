"""Agno reads the strings "None", "null", "true" and "false" as constants, which would drop a filter on the surname
Null. The model's own message has them as they were written."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from agno.models.message import Message
from agno.run import RunContext
from agno.tools.function import Function

from .._core.errors import ArgumentError
from .._core.schema import allows

_CONSTANTS = {"none": None, "null": None, "true": True, "false": False}


async def respelt(
    function: Function, call_id: str | None, arguments: dict[str, Any], context: RunContext | None, *owners: Any
) -> dict[str, Any]:
    """Return the arguments with the model's strings put back.

    Raises:
        ArgumentError: A constant may have been a string, and no message shows whether it was.
    """
    constants = [name for name, value in arguments.items() if value is None or isinstance(value, bool)]
    if not (doubtful := [name for name in constants if allows(function.parameters, name, "string")]):
        return arguments
    owners = owners if function.requires_confirmation else ()  # A stored run has only the call that paused it.
    written = _written(function.name, call_id, await _messages(context, owners) if context else ())
    for name in doubtful:
        value = written.get(name, ...)
        if (_CONSTANTS.get(value.strip().lower(), value) if isinstance(value, str) else value) is not arguments[name]:
            raise ArgumentError(
                f"{name!r} arrived as {json.dumps(arguments[name])}, and Agno does not show whether it was written as "
                "text, so the tool did not run. To give it no value, leave it out."
            )
    return arguments | {name: written[name] for name in doubtful}


async def for_approver(function: Function, arguments: dict[str, Any], context: RunContext | None) -> dict[str, Any]:
    with suppress(ArgumentError):  # Agno does not say here which of several calls this is.
        return await respelt(function, None, arguments, context)
    return arguments


async def _messages(context: RunContext, owners: Iterable[Any]) -> Iterable[Message]:
    """`Agent.acontinue_run` leaves the messages out of the context. The paused run has them, if it was stored."""
    for owner in owners if context.messages is None else ():
        if owner and owner.db and (stored := await owner.aget_run_output(context.run_id, context.session_id)):
            return stored.messages or ()
    return context.messages or ()


def _written(name: str, call_id: str | None, messages: Any) -> dict[str, Any]:
    asked = next((message.tool_calls for message in reversed(messages) if message.tool_calls), ())
    same = [call for call in asked if call["function"]["name"] == name and call_id in (None, call.get("id"))]
    with suppress(ValueError, TypeError):  # Agno also reads Python literals, and some models reuse ids.
        (text,) = {call["function"]["arguments"] for call in same}
        return dict(json.loads(text))
    return {}
