"""What Toolbox's answers mean. It reports most failures as text, so they are told apart by their wording."""

import re
from typing import Any

from .._core.errors import AuthError, SelectionError, ToolcribError
from .._core.result import ToolResult
from .._core.rows import RowsResult
from .._mcp.definition import Definition
from .._wire.dialect import Dialect
from .._wire.faults import Denied, NoAnswer, Rejected
from .._wire.request import Reply, Request

EXTENSION = "com.google.cloud/toolbox.v1"

_BAD_TOKEN = "provided parameters were invalid: error parsing authenticated parameter"
_NO_DATABASE = re.compile(r"error processing request: [\w ]+: failed to connect to ")
_DATABASE_LOST = re.compile(
    r"SQLSTATE (57P0[12]|08\w\w\w)\)$"
    r"|: (unexpected EOF|EOF|conn closed|connection reset by peer|broken pipe|i/o timeout|context canceled"
    r"|context deadline exceeded|bad connection|invalid connection)$"
)
_GONE = re.compile(r"toolset does not exist|invalid (tool|group) name: ")


def is_gone(error: Rejected) -> bool:
    """Whether the server says that it has no such tool or toolset."""
    return _GONE.match(str(error)) is not None


def define(entry: dict[str, Any], toolset: str | None) -> Definition:
    """Read one entry of a listing, with the credentials that it needs."""
    definition = Definition.of(entry, toolset)
    if meta := entry.get("_meta"):  # The two eras of the protocol have different keys.
        required = meta.get("com.google.cloud/authInvoke") or meta.get("toolbox/authInvoke") or ()
        claims = meta.get("com.google.cloud/authParam") or meta.get("toolbox/authParam") or {}
        definition.tokens = tuple(tuple(services) for services in (required, *claims.values()) if services)
        definition.claimed = claims.keys()
    if secure := entry.get("secureInputSchema"):
        definition.secure = {name: name in (secure.get("required") or ()) for name in secure["properties"]}
    return definition


class ToolboxDialect(Dialect):
    name = "Toolbox"
    protocol_mode = "auto"
    extensions = (EXTENSION,)
    largest_integer = 2**53  # Toolbox reads numbers as float64.
    has_sessions = False
    raw_calls = True
    serial_on_pipe = True

    def read(self, request: Request, answer: Reply) -> ToolResult:
        if not answer.is_error:
            return RowsResult(answer, request.settings.style)
        text = "\n".join(answer[:])
        if text.startswith(_BAD_TOKEN):
            raise Denied(text.removeprefix("provided parameters were invalid: "))
        error = self.failure(request, text)
        # A database that goes away in mid-statement may have committed first. A read is worth another try.
        if _DATABASE_LOST.search(text) and not _NO_DATABASE.match(text):
            fault = NoAnswer("lost its connection to the database")
            fault.error = error
            raise fault
        raise error

    def rejection(self, request: Request, error: Rejected) -> ToolcribError:
        server, subject = request.settings.label, request.subject
        if is_gone(error):
            return SelectionError(f"{server} no longer serves {subject}. Call refresh_tools().")
        if str(error).startswith(("unauthorized Tool call", "insufficient scopes")):  # SSE shows no status.
            return AuthError(f"{subject} was not authorised on {server}. Check the headers and tokens.")
        return super().rejection(request, error)
