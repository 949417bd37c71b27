"""What can go wrong, grouped by what a caller does about it.

    ToolcribError
    ├── SelectionError         no such toolset or tool, or it is outside the selection
    ├── ArgumentError          refused before sending
    ├── RefusedError           a middleware or the journal stopped the call
    ├── ToolError              the tool ran and failed
    ├── AuthError              a credential is missing or was refused
    ├── ConnectError           the server is out of reach; nothing was changed
    ├── CallTimeoutError       a read ran out of time
    ├── OutcomeUnknownError    a write was sent, and nothing shows that it failed
    └── ResponseTooLargeError  the reply is past `max_response_bytes`

No error is chained to a library's or a provider's exception, because those quote URLs, headers and tokens.
"""

import logging
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from functools import lru_cache
from heapq import nlargest
from pathlib import Path
from typing import Self

lazy from .result import ToolResult

warn_once = lru_cache(maxsize=1024)(logging.getLogger("toolcrib").warning)


class ToolcribError(Exception):
    """The base of every error that toolcrib raises after construction."""

    _advice: str | None = None
    _reached_tool = _may_have_written = False
    _unverified = False  # Whether nothing shows what became of a write, so that the journal records it as unknown.

    @property
    def for_model(self) -> str:
        """What to tell a model: its next step, without the details that are meant for an operator."""
        return f"Error: {self._advice or self}"

    def _advising(self, advice: str) -> Self:
        self._advice = advice
        return self


class SelectionError(ToolcribError):
    """There is no such toolset, tool or parameter, or it is outside the selection."""

    _advice = "This tool is not available. Nothing was changed."


class ArgumentError(ToolcribError):
    """The arguments were refused, and nothing was sent."""


class RefusedError(ToolcribError):
    """A middleware or the journal stopped the call, and nothing was changed. A model reads the message."""


class ToolError(ToolcribError):
    """The tool ran and failed. `result` holds what it said, which by default is the message."""

    _reached_tool = True

    def __init__(self, message: str, result: ToolResult | None = None) -> None:
        super().__init__(message)
        self.result = result or ToolResult.from_text(message)

    @property
    def for_model(self) -> str:
        return f"Error: {self._advice or self.result.text}"


class AuthError(ToolcribError):
    """A provider failed, or the server refused the credentials. The tool did not run."""

    _advice = "This user is not authorised for the call. Nothing was changed."
    _wants_bearer = False


class ConnectError(ToolcribError):
    """The server is unreachable or does not speak MCP. Nothing was changed."""

    _advice = "The tool's server is unavailable. Nothing was changed."
    _definite = False  # Whether the server turned the request down, and would again.


class CallTimeoutError(ToolcribError):
    """A read ran out of time. Not every database stops it then."""

    _advice = "The call took too long. Ask for less."


class OutcomeUnknownError(ToolcribError):
    """A write was sent, and no answer shows that it was not applied."""

    _reached_tool = _may_have_written = _unverified = True
    _advice = (
        "The outcome is unknown: this change may have been applied. "
        "Do not repeat it before you have checked the current state."
    )

    @property
    def for_model(self) -> str:
        return self._advice  # At the word "Error", a small model reports a failure and never checks.


class ResponseTooLargeError(ToolcribError):
    """The tool ran, but its reply is past `max_response_bytes`."""

    _reached_tool = _may_have_written = True
    _advice = "The tool ran, and any change it makes was made, but its result is too large to read."


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence, with a leading space, that offers the nearest name or else lists a few."""
    names = sorted(known)
    by_case = {candidate.casefold(): candidate for candidate in names}
    typed = str(name)[:128].casefold()
    pieces = [typed[at : at + 3] for at in range(0, len(typed), 2)]
    alike = nlargest(100, by_case, key=lambda other: sum(map(other.__contains__, pieces)))  # difflib is slow.
    if nearest := get_close_matches(typed, alike, n=1, cutoff=0.74):
        return f" Did you mean {by_case[nearest[0]]!r}?"
    if not names:
        return ""
    return f" Choose from {', '.join(map(repr, names[:8]))}{', ...' if len(names) > 8 else '.'}"


def describe(error: BaseException) -> str:
    """Name an exception from the user's code and its place, but not its message, which may quote a token."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"raised {type(error).__name__} at {Path(place.filename).name}:{place.lineno}"


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap optional imports, so that a missing one names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise missing_extra(error.name, extra) from error


def missing_extra(module: str | None, extra: str) -> ImportError:
    return ImportError(f"This needs {module!r}. Install toolcrib with its [{extra}] extra.")
