"""Asking the client's user before a call, in either era of the protocol."""

import json
import secrets
import time
from collections import OrderedDict
from hashlib import sha256
from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp.server import ServerRequestContext
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from pydantic import ValidationError

from .._core.adapting import remember
from ._replies import failure

PATIENCE_SECONDS = 600
MOST_PENDING = 10_000

_KEY = "confirmation"
_STALE = "Error: That approval has expired, was used or is for another call. This call did not run."
_NO_FIELDS = {"type": "object", "properties": {}}

Reply = types.CallToolResult | types.InputRequiredResult


class Confirmations:
    """The questions that await an answer.

    In the current protocol the client repeats the call with its answer. The SDK's sealed state would let it do
    so many times, so each question has a ticket here, which is good for one call.
    """

    def __init__(self) -> None:
        self._pending: OrderedDict[str, tuple[bytes, float]] = OrderedDict()

    async def obstacle(
        self, request: ServerRequestContext[Any], params: types.CallToolRequestParams, arguments: dict[str, Any]
    ) -> Reply | None:
        """Return the reply to send in place of running the tool, or `None` if the user has approved this call."""
        if not _can_ask(request.session.client_capabilities):
            return _refusal("This tool needs the user's approval, and this client can't ask for it (elicitation).")
        question = _question(params.name, arguments)
        answer: object
        if request.protocol_version in HANDSHAKE_PROTOCOL_VERSIONS:
            try:
                answer = await request.session.elicit_form(question, _NO_FIELDS, request.request_id)
            except (MCPError, ValidationError):
                return _refusal("This tool needs the user's approval, and the client failed to ask for it.")
        elif params.request_state is None:
            return self._ask(question)
        else:
            asked, deadline = self._pending.pop(params.request_state, (b"", 0))
            if asked != sha256(question.encode()).digest() or time.monotonic() > deadline:
                return failure(_STALE)
            if (answer := (params.input_responses or {}).get(_KEY)) is None:
                return self._ask(question)
        if isinstance(answer, types.ElicitResult) and answer.action == "accept":
            return None
        return _refusal("The user did not approve this call.")

    def _ask(self, question: str) -> types.InputRequiredResult:
        ticket = secrets.token_urlsafe()
        asked = sha256(question.encode()).digest(), time.monotonic() + PATIENCE_SECONDS
        remember(self._pending, ticket, asked, MOST_PENDING)
        form = types.ElicitRequestFormParams(message=question, requested_schema=_NO_FIELDS)
        return types.InputRequiredResult(input_requests={_KEY: types.ElicitRequest(params=form)}, request_state=ticket)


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


def _refusal(reason: str) -> types.CallToolResult:
    return failure(f"Error: {reason} Nothing was changed.")
