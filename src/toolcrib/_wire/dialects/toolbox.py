"""What Toolbox's answers mean."""

import re
from contextlib import suppress
from typing import Any

import msgspec

from ..._core.errors import AuthError, SelectionError, ToolcribError
from ..._core.result import Texts, ToolResult
from ..._core.rows import RowsResult
from ..._core.spelling import EXACT_FLOATS
from ..faults import Denied, NoAnswer, Rejected
from ..request import Request
from .base import UNKNOWN, Dialect, unknown
from .reply import Reply
from .sources import NO_ROWS, PREFIX, Meaning, for_model, meaning

EXTENSION = "com.google.cloud/toolbox.v1"

_BAD_TOKEN = "provided parameters were invalid: error parsing authenticated parameter"
_EXPLAINED = re.compile(rb'\{"jsonrpc":"2.0","id":[^,]+,"error":\{"code":-32603,"message":"' + PREFIX.encode())
_FAILED_COMMAND = '"error from executing command at index {}: '
_MOST_COMMANDS = 16  # Only a short result can be a Redis tool's, and so in part a failure.
_UNAVAILABLE = "The tool could not use its database."
_GONE = re.compile(r"toolset does not exist|invalid (tool|group) name: ")


def is_gone(error: Rejected) -> bool:
    """Whether the server says that it has no such tool or toolset."""
    return _GONE.match(str(error)) is not None


class ToolboxDialect(Dialect):
    name = "Toolbox"
    protocol_mode = "auto"
    extensions = (EXTENSION,)
    largest_integer = EXACT_FLOATS  # Toolbox reads numbers as float64.
    has_sessions = False
    raw_calls = True
    serial_on_pipe = True

    def read(self, request: Request, answer: Any) -> ToolResult:
        from_gateway = type(answer) is not Reply
        if from_gateway and (not answer.is_error or UNKNOWN in (answer.meta or ())):
            return super().read(request, answer)
        if answer.is_error:
            text = "\n".join([getattr(block, "text", "") for block in answer.content] if from_gateway else answer[:])
            if text.startswith(_BAD_TOKEN):
                raise Denied(text.removeprefix("provided parameters were invalid: "))
            self._check(request, text, meaning(text))
            texts: Texts = []  # It was the source's way of finding nothing.
        elif answer.starts_with_objects(_MOST_COMMANDS):
            texts = answer
        else:
            texts = self._unpacked(request, answer[:])
        return RowsResult(texts, request.style, request.writes)

    def _unpacked(self, request: Request, texts: list[str]) -> list[str]:
        """Return the rows or values that these blocks hold, however their source packed them."""
        failures: dict[int, str] = {}
        for index, text in enumerate(texts):
            if text.startswith(_FAILED_COMMAND.format(index)):
                with suppress(ValueError):
                    failures[index] = msgspec.json.decode(text, type=str)
        meanings = {index: meaning(text) for index, text in failures.items()}
        if failed := [index for index, meant in meanings.items() if meant is not Meaning.EMPTY]:
            # Redis goes on after a command has failed, so the others may have changed something.
            alike = {meanings[index] for index in failed}
            whole = len(alike) == 1 and (len(failed) == len(texts) or not request.writes)
            self._check(
                request, "\n".join(map(failures.__getitem__, failed)), alike.pop() if whole else Meaning.UNKNOWN
            )
        texts = ["null" if index in failures else text for index, text in enumerate(texts)]
        if len(texts) == 1 and texts[0] in NO_ROWS:
            return []
        if len(texts) == 1 and texts[0].startswith("["):
            with suppress(ValueError, RecursionError):
                return [str(item, "utf-8") for item in msgspec.json.decode(texts[0], type=list[msgspec.Raw])]
        return texts

    def _check(self, request: Request, text: str, meant: Meaning) -> None:
        if meant is Meaning.LOST:
            fault = NoAnswer("lost its connection to the database")
            fault.error = self.failure(request, text)._advising(_UNAVAILABLE)
            raise fault
        if meant is not Meaning.EMPTY:
            raise self._error(request, text, meant)

    def _error(self, request: Request, text: str, meant: Meaning) -> ToolcribError:
        error = self.failure(request, text)
        shown = for_model(error.result.text, meant)
        if request.writes and meant not in (Meaning.REJECTED, Meaning.UNREACHED):
            return unknown(request, error.result.text, shown)
        if shown == error.result.text:
            return error
        return error._advising(shown or _UNAVAILABLE + " Nothing was changed." * (meant is Meaning.UNREACHED))

    def explains(self, body: bytes | bytearray) -> bool:
        return _EXPLAINED.match(body) is not None

    def rejection(self, request: Request, error: Rejected) -> ToolcribError:
        server, subject = request.settings.label, request.subject
        if is_gone(error):
            return SelectionError(f"{server} no longer serves {subject}. Call refresh_tools().")
        if str(error).startswith(("unauthorized Tool call", "insufficient scopes")):  # SSE shows no status.
            return AuthError(f"{subject} was not authorised on {server}. Check the headers and tokens.")
        if re.match(PREFIX, str(error)):
            return self._error(request, str(error), meaning(str(error)))
        return super().rejection(request, error)


TOOLBOX = ToolboxDialect()
