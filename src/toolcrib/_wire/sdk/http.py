"""The HTTP client under the mcp SDK. It adds each call's headers, and reports what the SDK hides: the
status, whether a request left, and a reply that is too large."""

import asyncio
import codecs
import logging
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from typing import Any

import anyio
import httpx2
from mcp import MCPError
from mcp_types import PARSE_ERROR

from ..address import Http
from ..faults import Denied, Fault, NoAnswer, NotRun, Rejected, TooLarge, Unusable, connect_fault, status_fault
from ..settings import Settings

# The whole of a message, so that a tool's error which mentions a session is not taken for it.
_NO_SESSION = re.compile(
    rb'(?:.{0,200}?"(?:message|error|detail)":\s*")?(?:Bad Request: )?'
    rb"(?:(?:no valid|invalid|missing|unknown|expired|or) )*(?:mcp.)?session(?:.?id)?"
    rb'(?: (?:provided|not found|(?:has )?expired|(?:header )?is required))?\.?(?:"|\s*$)',
    re.IGNORECASE | re.DOTALL,
)
_REQUEST = re.compile(rb'\{"jsonrpc":"2.0","id":[^,]+,"method":')
_tls = cache(httpx2.create_ssl_context)


class SessionLost(NotRun):
    def __init__(self) -> None:
        super().__init__("no longer knows the session")


class Attempt:
    """One attempt's headers and fate. The SDK carries it to the HTTP client in a context variable."""

    def __init__(self, headers: Mapping[str, str], method: str = "") -> None:
        self.headers, self.method = headers, method
        self.waiting = anyio.CancelScope()
        self.fault: Fault | None = None
        self.posts: list[anyio.CancelScope] = []
        self.odd_reply: Fault | None = None
        self.finished = False
        self.caller: tuple[Any, asyncio.AbstractEventLoop] | None = None  # Its context, and its loop.

    def fail(self, fault: Fault) -> None:
        """Record the first fault, and stop the caller waiting for a reply that won't come."""
        if not self.finished:
            self.fault = self.fault or fault
            self.waiting.cancel()

    def finish(self) -> None:
        """Close any POST that is still open. That, and no notification, is what makes Toolbox stop its SQL."""
        self.finished = True
        for post in self.posts:
            post.cancel()

    def diagnose(self, error: BaseException) -> Fault:
        """Name an exception from the SDK without quoting it, unless it is the server's own answer."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, Fault):
            return error
        if self.odd_reply:
            return self.odd_reply
        if isinstance(error, MCPError) and error.code != PARSE_ERROR:
            return Rejected(error.code, error.message)
        if isinstance(error, httpx2.SSEError) and "exceed" in str(error):
            return TooLarge()
        return NoAnswer(f"sent a reply that is not MCP ({type(error).__name__})")


current_attempt: ContextVar[Attempt] = ContextVar("attempt")

# The SDK's transports log whole messages and URLs, secure parameters included, and a traceback for each outage.
# This quiets them for our sessions alone.
for _name in ("mcp.client.sse", "mcp.client.streamable_http"):
    logging.getLogger(_name).addFilter(lambda _: current_attempt.get(None) is None)


class HttpClient(httpx2.AsyncClient):
    def __init__(self, settings: Settings, address: Http) -> None:
        super().__init__(transport=_Wire(settings, address), auth=settings.auth, timeout=None)
        self.stateful = self._sse = address.sse
        self._query, self._settings = address.url.query, settings
        self._posting: set[asyncio.Task[None]] = set()

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        attempt = current_attempt.get()
        own = [(k, v) for k, v in request.headers.raw if k.lower().decode() not in attempt.headers]
        request.headers = httpx2.Headers(own + [(k.encode(), v.encode()) for k, v in attempt.headers.items()])
        for key in self._query:  # An SSE server may hand the query back in its endpoint, and httpx2 logs URLs.
            request.url = request.url.copy_remove_param(key)
        # Notifications, answers to the server, and the session's own GET and DELETE are nobody's concern.
        asking = request.method == "POST" and _REQUEST.match(await request.aread())
        if asking and self._sse:
            # The SDK posts one SSE message at a time and gives up for good at an error status, while Toolbox
            # holds a POST open until its query ends. So the SDK is told that each was accepted.
            task = asyncio.create_task(self._post_aside(attempt, request))
            self._posting.add(task)
            task.add_done_callback(self._posting.discard)
            return httpx2.Response(202, request=request)
        if asking or (self._sse and request.method == "GET"):
            return await self._watched(attempt, request, options)
        try:
            return await super().send(request, **options)
        except httpx2.TransportError:
            if request.method == "GET":
                raise
            return httpx2.Response(202, request=request)  # Else the SDK logs a traceback for a lost courtesy.

    async def _post_aside(self, attempt: Attempt, request: httpx2.Request) -> None:
        with suppress(httpx2.HTTPError):
            response = await self._watched(attempt, request, {"follow_redirects": False})
            odd_reply, attempt.odd_reply = attempt.odd_reply, None  # The real reply comes down the stream.
            if response.status_code == 404 and odd_reply:
                attempt.fail(SessionLost())
            elif not response.is_success:
                attempt.fail(odd_reply or _rejection(response))

    async def _watched(self, attempt: Attempt, request: httpx2.Request, options: Any) -> httpx2.Response:
        with anyio.CancelScope() as post:
            attempt.posts.append(post)
            if attempt.finished:
                post.cancel()
            try:
                response = await super().send(request, **options)
                # The protocol asks for 404, but many servers answer a session that they have forgotten with 400.
                suspect = response.status_code == 400 and "mcp-session-id" in request.headers
                if suspect and _NO_SESSION.match(await response.aread()):
                    attempt.fail(SessionLost())
                explained = response.status_code == 500 and self._settings.dialect.explains(await response.aread())
            except (httpx2.ConnectError, httpx2.ProxyError) as error:
                attempt.fail(connect_fault(error))
            except httpx2.HTTPError:
                attempt.fail(NoAnswer("dropped the connection"))
            except Exception as error:  # From the `auth` flow.
                attempt.fail(Denied(f"auth raised {type(error).__name__}"))
            else:
                self.stateful |= "mcp-session-id" in response.headers
                if not explained and (fault := status_fault(response.status_code, response.headers)):
                    attempt.fail(fault)
                attempt.odd_reply = _oddity(response)
                return response
        raise httpx2.ReadError("The attempt is over.")

    async def __aexit__(self, *details: Any) -> None:
        for task in self._posting:
            task.cancel()
        with anyio.CancelScope(shield=True):
            await asyncio.gather(*self._posting, return_exceptions=True)
            await super().__aexit__(*details)


def _oddity(response: httpx2.Response) -> Fault | None:
    """For a reply that is not JSON-RPC the SDK makes up an error, which must not pass for the server's."""
    kind = response.headers.get("content-type", "").lower()
    if response.status_code >= 400 and kind.startswith("application/json"):
        return None
    if not response.is_success:
        return Unusable.status(response.status_code)
    if response.status_code == 202 or not kind.startswith(("application/json", "text/event-stream")):
        return NoAnswer("sent a reply that is not MCP")
    return None


def _rejection(response: httpx2.Response) -> Fault:
    try:
        error = response.json()["error"]
        return Rejected(error["code"], error["message"])
    except ValueError, LookupError, TypeError:
        return Unusable.status(response.status_code)


class _Wire(httpx2.AsyncHTTPTransport):
    """Works below httpx2's logging and cookie jar, so that neither sees a secret."""

    def __init__(self, settings: Settings, address: Http) -> None:
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=settings.max_connections)
        super().__init__(verify=settings.ssl_context or _tls(), limits=limits, proxy=address.proxy)
        self._origin = httpx2.URL(str(address.url)).netloc
        self._query = address.url.query
        self._limit = settings.max_response_bytes

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if self._query and request.url.netloc == self._origin:
            missing = [(k, v) for k, v in self._query.items() if k not in request.url.params]
            url = request.url.copy_merge_params(httpx2.QueryParams(tuple(missing)))
            rest: dict[str, Any] = {"headers": request.headers, "stream": request.stream}
            request = httpx2.Request(request.method, url, extensions=request.extensions, **rest)
        response = await super().handle_async_request(request)
        response.headers.pop("set-cookie", None)  # It would reach the next user's call.
        if request.method == "GET" and response.headers.get("content-type", "").startswith("text/event-stream"):
            return response  # It lasts, so the limit is on each event.
        headers = [(k, v) for k, v in response.headers.raw if k.lower() != b"content-encoding"]
        stream = _Limited(response, self._limit, current_attempt.get())
        return httpx2.Response(response.status_code, headers=headers, stream=stream, extensions=response.extensions)


class _Limited(httpx2.AsyncByteStream):
    """A reply's body, unpacked, up to the limit."""

    def __init__(self, response: httpx2.Response, limit: int, attempt: Attempt) -> None:
        self._response = response
        self._room = limit
        self._attempt = attempt

    async def __aiter__(self) -> AsyncIterator[bytes]:
        as_json = self._response.headers.get("content-type", "").startswith("application/json")
        decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        async for chunk in self._response.aiter_bytes():
            self._room -= len(chunk)
            if self._room < 0:
                self._attempt.fail(TooLarge())
                raise httpx2.ReadError("The reply is too large.")
            yield decode(chunk).encode() if as_json else chunk  # The SDK fails a whole reply for one stray byte.

    async def aclose(self) -> None:
        await self._response.aclose()
