"""A call as the model wrote it.

Agno reads the strings "None", "null", "true" and "false" as constants, which would drop a filter on the surname Null.
The model's own message has them as they were.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from agno.run import RunContext
from agno.tools.function import Function

from .._core.errors import ArgumentError
from .._core.schema import allows

_CONSTANTS = {"none": None, "null": None, "true": True, "false": False}


class Asked(NamedTuple):
    """The message that asked for a call, and its arguments: `None` if several calls in it could be the one."""

    message_id: str
    text: str | None

    @property
    def written(self) -> dict[str, Any]:
        with suppress(ValueError, TypeError):  # Agno also reads Python literals.
            return dict(json.loads(self.text or ""))
        return {}

    def gave(self, arguments: dict[str, Any]) -> bool:
        return {name: _as_agno_reads(value) for name, value in self.written.items()} == arguments


def asked_for(name: str, call_id: str | None, messages: Any) -> Iterator[Asked]:
    """Yield each message that has this call, the latest first. There are several if a model reuses ids."""
    for message in reversed(messages or ()):
        calls = [call for call in message.tool_calls or () if call["function"]["name"] == name]
        if texts := {call["function"].get("arguments") for call in calls if call_id in (None, call.get("id"))}:
            yield Asked(message.id, texts.pop() if len(texts) == 1 else None)


def respelt(function: Function, arguments: dict[str, Any], asked: Asked | None) -> dict[str, Any]:
    """Return the arguments with the model's strings put back.

    Raises:
        ArgumentError: A constant may have been a string, and no message shows whether it was.
    """
    constants = [name for name, value in arguments.items() if value is None or isinstance(value, bool)]
    if not (doubtful := [name for name in constants if allows(function.parameters, name, "string")]):
        return arguments
    written = asked.written if asked else {}
    for name in doubtful:
        if _as_agno_reads(written.get(name, ...)) is not arguments[name]:
            raise ArgumentError(
                f"{name!r} arrived as {json.dumps(arguments[name])}, and Agno does not show whether it was written as "
                "text, so the tool did not run. To give it no value, leave it out."
            )
    return arguments | {name: written[name] for name in doubtful}


def for_approver(function: Function, arguments: dict[str, Any], context: RunContext) -> dict[str, Any]:
    with suppress(ArgumentError):  # Agno does not say here which of several calls this is.
        return respelt(function, arguments, next(asked_for(function.name, None, context.messages), None))
    return arguments


def _as_agno_reads(value: Any) -> Any:
    return _CONSTANTS.get(value.strip().lower(), value) if isinstance(value, str) else value
