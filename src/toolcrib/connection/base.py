"""The seam between toolkits and transports: a request goes in, and an answer or a `Fault` comes out."""

import os
import socket
import ssl
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from time import time
from typing import Any, Literal, Protocol, get_args

import msgspec

from ..address import Address
from ..errors import ToolcribError
from ..identity import Headers
from ..redaction import redact
from ..result import SHORTEST_LIMIT

ProtocolMode = Literal["legacy", "auto"]
ResultFormat = Literal["table", "json"]

TOOLBOX_EXTENSION = "com.google.cloud/toolbox.v1"
METHOD_NOT_FOUND = -32601
BEARER_WANTED = ", asking for a bearer token"


@dataclass(frozen=True, slots=True, repr=False)
class Server:
    """A server, and the options for talking to it. `label` is how messages name it."""

    label: str
    address: Address
    headers: Headers
    auth: Any
    protocol_mode: ProtocolMode
    max_connections: int
    max_response_bytes: int
    timeout_seconds: float
    connect_timeout_seconds: float
    result_format: ResultFormat
    max_result_chars: int | None

    def __post_init__(self) -> None:
        for option, choices in [("protocol_mode", ProtocolMode), ("result_format", ResultFormat)]:
            if getattr(self, option) not in get_args(choices):
                raise ValueError(f"{option} must be {' or '.join(map(repr, get_args(choices)))}.")
        for option in ("timeout_seconds", "connect_timeout_seconds", "max_connections", "max_response_bytes"):
            if not (isinstance(value := getattr(self, option), int | float) and value > 0):
                raise ValueError(f"{option} must be a number above 0.")
        limit = self.max_result_chars
        if limit is not None and not (isinstance(limit, int) and limit >= SHORTEST_LIMIT):
            raise ValueError(f"max_result_chars must be an integer of at least {SHORTEST_LIMIT}, or None.")


class Block(msgspec.Struct, gc=False):
    text: msgspec.Raw


_decode_texts = msgspec.json.Decoder(list[str]).decode


class Reply(msgspec.Struct, rename="camel", gc=False):
    """Toolbox's answer to `tools/call`. A block stays a slice of the reply until it is asked for."""

    content: list[Block]
    is_error: bool = False

    def texts(self, count: int | None = None) -> list[str]:
        return _decode_texts(msgspec.json.encode([block.text for block in self.content[:count]]))


class Request:
    """One request that changes nothing, through all of its attempts.

    Attributes:
        sent: Whether the current attempt may have reached the server. The connection sets it.
        abandoned: Whether the caller has stopped waiting, after which nothing may be sent.
    """

    writes = False
    repeatable = True
    sent = False
    abandoned = False

    def __init__(
        self, server: Server, method: str, params: dict[str, Any], toolset: str | None, context: Any = None
    ) -> None:
        self.server = server
        self.method = method
        self.params = params
        self.toolset = toolset
        self.context = context
        self.headers: dict[str, str] = {}

    @property
    def subject(self) -> str:
        return self.method

    async def prepare(self) -> None:
        """Run the providers, once for all attempts."""
        self.headers = await self.server.headers.resolve(self.context, calling=self.context is not None)

    def accept(self, answer: Any) -> Any:
        """Turn the server's answer into what the caller gets."""
        return answer

    def redact(self, text: str) -> str:
        return redact(text, [self.headers, *self.server.address.secrets])


class Connection(Protocol):
    """Opens what it needs when it needs it, from any loop, and so heals by itself."""

    makes_spans: bool

    async def send(self, request: Request) -> Any:
        """Make one attempt, and return the JSON-RPC result.

        Raises:
            Fault: There is no result.
        """

    def reset(self) -> None:
        """Let the next request start afresh, without disturbing those in flight."""

    async def close(self) -> None: ...


class Fault(Exception):
    """Why an attempt got no result, as a phrase that follows the server's name."""

    retry_after = 0.0


class NotRun(Fault):
    """The request provably did not run, and another attempt may get through."""


class NoAnswer(Fault):
    """The request may have run. `error` is what to raise for a read, if there is better than `ConnectError`."""

    error: ToolcribError | None = None


class Unusable(Fault):
    """The request did not run, and another attempt would fare no better."""


class Denied(Fault):
    """The server refused the credentials."""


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
        wants_bearer = "resource_metadata" in headers.get("www-authenticate", "")
        return Denied(f"HTTP {status}{BEARER_WANTED if wants_bearer else ''}")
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


def unusable_status(status: int) -> Unusable:
    if status < 400:
        return Unusable(f"redirected the request (HTTP {status}), and credentials follow no redirect")
    return Unusable(f"answered HTTP {status}")
