"""The options for talking to one server, checked and with their defaults."""

import asyncio
import os
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from ssl import SSLContext
from typing import Any, Literal, TypedDict

from .._core.errors import AuthError
from .._core.given import positive
from .._core.hiding import column_names
from .._core.names import Names
from .._core.result import Style
from .address import Address, Http
from .headers import Headers
from .providers import Provider, Values, provide
from .telemetry import Attributes
lazy from .dialects.base import Dialect

TIMEOUT_SECONDS = 60
MOST_THREADS = 256
SHORTEST_RESULT = 200  # Room for the line that says what was cut.


class Limits(TypedDict, total=False):
    """The options that are plain data, and so also keys of a config file."""

    timeout_seconds: float
    connect_timeout_seconds: float | None
    protocol_mode: Literal["legacy", "auto"]
    result_format: Literal["table", "json"]
    max_result_chars: int | None
    hide_columns: Names | None
    max_response_bytes: int
    max_connections: int


class WireOptions(Limits, total=False):
    env: Mapping[str, str] | None
    cwd: str | os.PathLike[str] | None
    server_params: Any
    session: Any
    header_provider: Any
    auth: Any
    ssl_context: SSLContext | None
    telemetry_attributes: Mapping[str, Any] | None
    elicitation_handler: Callable[[Any, Any], Any] | None


class Deadline:
    def __init__(self, seconds: float) -> None:
        self.seconds, self.at = seconds, asyncio.get_running_loop().time() + seconds

    @property
    def left(self) -> float:
        return self.at - asyncio.get_running_loop().time()


class Settings:
    """`label` is how messages name the server."""

    def __init__(
        self, dialect: Dialect, address: Address, headers: Mapping[str, Any] | None, options: WireOptions
    ) -> None:
        http = address if isinstance(address, Http) else None
        self.dialect = dialect
        self.address = address
        self.label = f"{dialect.name} at {address.label}" if http else f"{dialect.name} {address.label!r}"
        self.auth = options.get("auth")
        if not http and (headers or options.get("header_provider") or self.auth):
            raise ValueError("headers, header_provider and auth need a url.")
        self.ssl_context = options.get("ssl_context")
        if self.ssl_context is not None and not (isinstance(self.ssl_context, SSLContext) and http):
            raise ValueError("ssl_context must be an ssl.SSLContext, and needs a url.")
        fixed = {**(http.headers if http else {}), **(headers or {})}
        self.headers = Headers(self.label, fixed, options.get("header_provider"))
        self.telemetry = Attributes(self.label, options.get("telemetry_attributes"))
        self.providers = (*self.headers.providers, *self.telemetry.providers)  # Those of every call.
        self.elicitation_handler = handler = options.get("elicitation_handler")
        if handler is not None and (not callable(handler) or options.get("session")):
            raise ValueError("elicitation_handler must be a function. A session of your own has its own.")
        self.personal = bool(self.headers.providers or self.auth or options.get("session"))
        self.timeout_seconds: float = positive(options, "timeout_seconds", TIMEOUT_SECONDS)
        # Starting a process or waiting for a person to log in takes longer than a listing.
        listing = min(10, self.timeout_seconds) if http and self.auth is None else self.timeout_seconds
        self.connect_timeout_seconds = positive(options, "connect_timeout_seconds", listing)
        self.max_connections: int = positive(options, "max_connections", 64, whole=True)
        self.max_response_bytes: int = positive(options, "max_response_bytes", 256 * 2**20, whole=True)
        mode = _choice(options, "protocol_mode", dialect.protocol_mode, ("legacy", "auto"))
        self.protocol_mode = "legacy" if http and http.sse else mode  # The current protocol has no SSE transport.
        limit = options.get("max_result_chars", Style().limit)
        if limit is not None and not (isinstance(limit, int) and limit >= SHORTEST_RESULT):
            raise ValueError(f"max_result_chars must be an integer of at least {SHORTEST_RESULT}, or None.")
        as_table = _choice(options, "result_format", "table", ("table", "json")) == "table"
        self.style = Style(limit, as_table, column_names(options.get("hide_columns")))
        # Its own, so that hung providers hold up no other toolkit. A fork does not copy them.
        self._threads = cache(lambda process: ThreadPoolExecutor(MOST_THREADS, "toolcrib-provider"))

    async def provide(
        self, providers: Collection[Provider], context: Any, deadline: Deadline, *, optional: bool = False
    ) -> Values:
        """Run these providers, once for all of a request's attempts."""
        try:
            async with asyncio.timeout_at(deadline.at):
                return await provide(providers, context, lambda: self._threads(os.getpid()), optional)
        except TimeoutError:
            pass
        raise AuthError(f"Nothing was sent to {self.label}, because a provider took more than {deadline.seconds:g} s.")

    async def headers_for(self, context: Any, deadline: Deadline) -> dict[str, str]:
        """Return the headers for anything but a tool call. With no context, providers may give none."""
        providers = self.headers.providers
        values = await self.provide(providers, context, deadline, optional=context is None) if providers else {}
        return self.headers.filled(values, optional=context is None)


def _choice(options: Mapping[str, Any], name: str, default: str, choices: tuple[str, ...]) -> str:
    if (value := options.get(name) or default) not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}.")
    return value
