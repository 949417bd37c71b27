"""Asking the client's user before a call, in either era of the protocol."""

import json
import secrets
import time
from collections.abc import Sequence
from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp.server import ServerRequestContext
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from pydantic import ValidationError

from .._core.errors import RefusedError
from .._journal.rules import Entry, State, Verdict
from .._journal.store import Log, MemoryStore, Store
from .._wire.settings import Deadline

PATIENCE_SECONDS = 600
MOST_PENDING = 10_000

_KEY = "confirmation"
_STALE = "That approval has expired, was used or is for another call. This request ran nothing."
_NO_FIELDS = {"type": "object", "properties": {}}

Reply = types.CallToolResult | types.InputRequiredResult


class Confirmations:
    """The questions that await an answer.

    In the current protocol the client repeats the call with its answer, perhaps to another worker. The SDK's sealed
    state would let it do so many times, so each question has a ticket in the journal, which is good for one call.
    """

    def __init__(self) -> None:
        self._own = MemoryStore(MOST_PENDING)  # So that a flood of questions pushes out no record of a write.

    async def question(
        self, request: ServerRequestContext[Any], params: types.CallToolRequestParams, arguments: Any, store: Store
    ) -> types.InputRequiredResult | None:
        """Return the question to send in place of running the tool, or `None` if the user has approved this call.

        Raises:
            RefusedError: The user has not approved it, or can't be asked.
        """
        if not _can_ask(request.session.client_capabilities):
            raise _refusal("This tool needs the user's approval, and this client can't ask for it (elicitation).")
        question = _question(params.name, arguments)
        store = store if store.shared else self._own
        answer: object
        if request.protocol_version in HANDSHAKE_PROTOCOL_VERSIONS:
            try:
                answer = await request.session.elicit_form(question, _NO_FIELDS, request.request_id)
            except MCPError, ValidationError:
                raise _refusal("This tool needs the user's approval, and the client failed to ask for it.") from None
        elif params.request_state is None:
            return await _ask(store, question)
        else:
            if not await _record(store, params.request_state, question, "answered"):
                raise RefusedError(_STALE)
            if (answer := (params.input_responses or {}).get(_KEY)) is None:
                return await _ask(store, question)
        if isinstance(answer, types.ElicitResult) and answer.action == "accept":
            return None
        raise _refusal("The user did not approve this call.")


async def _ask(store: Store, question: str) -> types.InputRequiredResult:
    await _record(store, ticket := secrets.token_urlsafe(), question, "asked")
    form = types.ElicitRequestFormParams(message=question, requested_schema=_NO_FIELDS)
    return types.InputRequiredResult(input_requests={_KEY: types.ElicitRequest(params=form)}, request_state=ticket)


async def _record(store: Store, ticket: str, question: str, state: State) -> bool:
    """Record a question or its one answer, and return whether that was in order."""

    def decide(log: Sequence[Entry]) -> Verdict:
        now = time.time()
        in_order = not log if state == "asked" else len(log) == 1 and log[0].expires > now
        return Verdict(Entry(state, now + PATIENCE_SECONDS, deadline=now, number=len(log)) if in_order else None)

    return (await store.claim(Log("", ticket, question), decide, Deadline(10))).new is not None


def _can_ask(capabilities: types.ClientCapabilities | None) -> bool:
    modes = capabilities.elicitation if capabilities else None
    return modes is not None and (modes.form is not None or modes.url is None)  # No mode at all means forms.


def _question(name: str, arguments: dict[str, Any]) -> str:
    """Show the whole call. An argument with invisible or direction-changing characters is shown escaped."""
    lines = [f"Allow this call to {name}?"]
    for key in sorted(arguments):
        line = json.dumps({key: arguments[key]}, ensure_ascii=False, sort_keys=True)
        lines.append((line if line.isprintable() else json.dumps({key: arguments[key]}, sort_keys=True))[1:-1])
    return "\n".join(lines)


def _refusal(reason: str) -> RefusedError:
    return RefusedError(f"{reason} Nothing was changed.")
