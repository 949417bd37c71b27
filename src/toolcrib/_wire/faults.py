"""Why an attempt got no result, grouped by whether it may have run."""

import os
import socket
import ssl
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from time import time
from typing import Self

from .._core.errors import ToolcribError

METHOD_NOT_FOUND = -32601
# The codes, of JSON-RPC and then of MCP, for a request that can't be run.
NOT_RUN = {-32700, -32600, METHOD_NOT_FOUND, -32602, -32020, -32021, -32022, -32042}


class Fault(Exception):
    """Its message is a phrase that follows the server's name. `stderr` is a subprocess's last words."""

    retry_after = 0.0

    def __init__(self, phrase: str = "", stderr: str = "") -> None:
        super().__init__(phrase)
        self.stderr = stderr


class NotRun(Fault):
    """The request provably did not run, and another attempt may get through."""


class NoAnswer(Fault):
    """The request may have run. `error` is what to raise for a read, if there is better than `ConnectError`."""

    error: ToolcribError | None = None


class Unusable(Fault):
    """The request did not run, and another attempt would fare no better."""

    @classmethod
    def status(cls, status: int) -> Self:
        redirected = f"redirected the request (HTTP {status}), and credentials follow no redirect"
        return cls(redirected if status < 400 else f"answered HTTP {status}")


class Denied(Fault):
    """The server refused the credentials. `wants_bearer` is whether it, and not a proxy, asks for a bearer token."""

    wants_bearer = False


class TooLarge(Fault):
    """The reply is past the limit."""


class Rejected(Fault):
    """The server answered with a JSON-RPC error."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


def status_fault(status: int, headers: Mapping[str, str]) -> Fault | None:
    """Return what an HTTP status means, unless that depends on the body."""
    if status in (401, 403):
        denied = Denied(f"HTTP {status}")
        denied.wants_bearer = "resource_metadata" in headers.get("www-authenticate", "")
        return denied
    if status not in (303, 408, 429, 499) and status < 500:
        return None
    # A proxy can send any of the others whether or not the server behind it got the request.
    fault = (NotRun if status == 429 else NoAnswer)(f"answered HTTP {status}")
    wait = headers.get("retry-after", "")
    with suppress(ValueError):
        fault.retry_after = int(wait) if wait.isdecimal() else parsedate_to_datetime(wait).timestamp() - time()
    return fault


def connect_fault(error: BaseException) -> Fault:
    """Name the root cause of a failure to connect, without the URL that a library's message quotes."""
    while (cause := error.__cause__ or error.__context__) and not isinstance(error, ssl.SSLError):
        error = cause.exceptions[0] if isinstance(cause, ExceptionGroup) else cause
    if isinstance(error, ssl.SSLError):
        return Unusable(f"failed the TLS handshake ({getattr(error, 'reason', None) or type(error).__name__})")
    if isinstance(error, socket.gaierror):
        return NotRun("is unreachable (its name does not resolve)")
    number = getattr(error, "errno", None)
    return NotRun(f"is unreachable ({os.strerror(number) if number else type(error).__name__})")
