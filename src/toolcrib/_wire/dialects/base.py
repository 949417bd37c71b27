"""What differs from one kind of server to another."""

import math
from typing import Any

from ..._core.blocks import BlockResult
from ..._core.errors import OutcomeUnknownError, ToolcribError, ToolError
from ..._core.hiding import hider
from ..._core.result import Style, ToolResult
from ..._core.rows import RowsResult
from ..faults import NOT_RUN, Rejected
from ..request import Request

# What our own gateway adds to a reply's `_meta`, since MCP has no place for them.
REPLAYED, ROWS, UNKNOWN = "toolcrib/replayed", "toolcrib/rows", "toolcrib/outcomeUnknown"
SUMMARY = "toolcrib/summary"


class Dialect:
    """How to read the answers of any MCP server.

    Attributes:
        extensions: The protocol extensions to advertise.
        has_sessions: Whether it may keep a user's state between requests.
        raw_calls: Whether calls need fields that the SDK's models drop. An answer of plain text is then a `Reply`.
        serial_on_pipe: Whether over stdio it runs one request at a time, and can cancel none.
    """

    name = "MCP server"
    protocol_mode = "legacy"
    extensions: tuple[str, ...] = ()
    largest_integer = math.inf
    has_sessions = True
    raw_calls = False
    serial_on_pipe = False

    def read(self, request: Request, answer: Any) -> ToolResult:
        """Return the result of a call, or raise the error or `Fault` that its answer means."""
        meta = answer.meta or {}
        if isinstance(rows := meta.get(ROWS), list) and all(isinstance(row, str) for row in rows):
            found = RowsResult(rows, request.style, request.writes)
            found.replayed = meta.get(REPLAYED) is True
            if isinstance(summary := meta.get(SUMMARY), str) and not request.style.hidden:
                found._summary = summary[: request.style.limit]
            return found
        result = BlockResult(answer, request.style, request.writes)
        if answer.is_error:
            text = result._fitted(Style(None)).text if answer.content or answer.structured_content else ""
            failure = self.failure(request, text, result)
            failure._unverified = UNKNOWN not in meta  # Only our own gateway says whether anything changed.
            raise unknown(request, failure.result.text, None) if meta.get(UNKNOWN) else failure
        return result

    def rejection(self, request: Request, error: Rejected) -> ToolcribError:
        """Return the error for a call that got a JSON-RPC error."""
        failure = self.failure(request, str(error))
        if request.writes and error.code not in NOT_RUN:  # A server's own code, or a breakdown along the way.
            return unknown(request, failure.result.text, failure.result.text)
        return failure

    def explains(self, body: bytes | bytearray) -> bool:
        """Whether this body of an HTTP 500 is the server's own account of a call, and not a proxy's."""
        return False

    def failure(self, request: Request, text: str, result: ToolResult | None = None) -> ToolError:
        """Return the error for a tool that failed, without any credential or hidden column that the server echoed."""
        safe, hidden = request.redact(text) or "The tool failed without saying why.", request.style.hidden
        if result is None or safe != text or hidden:
            result = ToolResult([hider(hidden).error(safe) if hidden else safe], request.style)
        return ToolError(f"{request.subject} failed on {request.settings.label}: {result.text}", result)


def unknown(request: Request, said: str, shown: str | None) -> OutcomeUnknownError:
    """Return the error for a write whose failure does not show that it changed nothing. A model reads `shown`."""
    error = OutcomeUnknownError(
        f"{request.subject} may have been applied, in whole or in part. Check before repeating it. "
        f"{request.settings.label} said: {said}"
    )
    return error._advising(f"{error._advice} The tool said: {shown}") if shown else error
