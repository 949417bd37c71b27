"""What can go wrong, grouped by what a caller does about it.

    ToolcribError
    ├── SelectionError         no such toolset or tool, or it is outside the selection
    ├── ArgumentError          refused before sending
    ├── ToolError              the tool ran and failed
    ├── AuthError              a credential is missing or was refused
    ├── ConnectError           the server is out of reach; nothing was changed
    ├── CallTimeoutError       a read ran out of time and was cancelled
    ├── OutcomeUnknownError    a write was sent and no answer came
    └── ResponseTooLargeError  the reply is past `max_response_bytes`

No error is chained to a library's or a provider's exception, because those quote URLs, headers and tokens.
"""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .result import ToolResult


class ToolcribError(Exception):
    """The base of every error that toolcrib raises after construction."""

    _advice: str | None = None

    @property
    def for_model(self) -> str:
        """What to tell a model: its next step, without the details that are meant for an operator."""
        return f"Error: {self._advice or self}"


class SelectionError(ToolcribError):
    """There is no such toolset, tool or parameter, or it is outside the selection."""

    _advice = "This tool is not available. Nothing was changed."


class ArgumentError(ToolcribError):
    """The arguments were refused, and nothing was sent."""


class ToolError(ToolcribError):
    """The tool ran and failed. `result` holds what it said."""

    def __init__(self, message: str, result: "ToolResult") -> None:
        super().__init__(message)
        self.result = result

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.result)

    @property
    def for_model(self) -> str:
        return f"Error: {self.result.text}"


class AuthError(ToolcribError):
    """A provider failed, or the server refused the credentials. The tool did not run."""

    _advice = "This user is not authorised for the call. Nothing was changed."


class ConnectError(ToolcribError):
    """The server is unreachable or does not speak MCP. Nothing was changed."""

    _advice = "The tool's server is unavailable. Nothing was changed."


class CallTimeoutError(ToolcribError):
    """A read ran out of time and was cancelled."""

    _advice = "The call took too long and was cancelled. Ask for less."


class OutcomeUnknownError(ToolcribError):
    """A write was sent and no answer came, so it may have been applied."""

    _advice = (
        "The outcome is unknown: this change may have been applied. "
        "Do not repeat it before you have checked the current state."
    )


class ResponseTooLargeError(ToolcribError):
    """The tool ran, but its reply is past `max_response_bytes`."""

    _advice = "The tool ran, and any change it makes was made, but its result is too large to read."


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence, with a leading space, that offers the nearest name or else lists a few."""
    names = sorted(known)
    by_case = {candidate.casefold(): candidate for candidate in names}
    if nearest := get_close_matches(str(name).casefold(), by_case, n=1, cutoff=0.74):
        return f" Did you mean {by_case[nearest[0]]!r}?"
    if not names:
        return ""
    return f" Choose from {', '.join(map(repr, names[:8]))}{', ...' if len(names) > 8 else '.'}"
