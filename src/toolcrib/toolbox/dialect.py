"""What Toolbox's answers mean. It reports most failures as text, so they are told apart by their wording."""

import re

from ..call import Call
from ..connection.base import Denied, NoAnswer, Rejected, Reply
from ..errors import AuthError, SelectionError, ToolcribError
from ..result import ToolResult
from .rows import RowsResult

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


class ToolboxCall(Call):
    largest_integer = 2**53  # Toolbox reads numbers as float64.

    def accept(self, answer: Reply) -> ToolResult:
        if not answer.is_error:
            return RowsResult(answer, self.server.max_result_chars, self.server.result_format)
        text = "\n".join(answer.texts())
        if text.startswith(_BAD_TOKEN):
            raise Denied(text.removeprefix("provided parameters were invalid: "))
        error = self.failure(text)
        # A database that goes away in mid-statement may have committed first. A read is worth another try.
        if _DATABASE_LOST.search(text) and not _NO_DATABASE.match(text):
            fault = NoAnswer("lost its connection to the database")
            fault.error = error
            raise fault
        raise error

    def rejection(self, error: Rejected) -> ToolcribError:
        if is_gone(error):
            return SelectionError(f"{self.server.label} no longer serves {self.subject}. Call refresh_tools().")
        if str(error).startswith(("unauthorized Tool call", "insufficient scopes")):  # SSE shows no status.
            return AuthError(f"{self.subject} was not authorised on {self.server.label}. Check the headers and tokens.")
        return super().rejection(error)
