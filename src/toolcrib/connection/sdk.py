"""Any server on any transport, through the mcp SDK. Sessions live on the background loop, so they outlast
the caller's loop and serve every thread."""

import asyncio
import os
from collections.abc import Iterable, Sized
from typing import Any, ClassVar

import mcp_types as types
import msgspec
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from pydantic import TypeAdapter

from ..address import Borrowed, Http, Stdio
from ..loops import background, run_on
from .base import NoAnswer, Reply, Request, Server, TooLarge, Unusable
from .http import Attempt, SessionLost, current_attempt
from .session import Session

_UNPARSED: TypeAdapter[Any] = TypeAdapter(Any)


class _RawRequest(types.Request[dict[str, Any], str]):
    """The SDK's own models drop Toolbox's `secureArguments` and `secureInputSchema`."""


class _NamedRequest(_RawRequest):
    name_param: ClassVar[str | None] = "name"


class SdkConnection:
    makes_spans = True

    def __init__(self, server: Server, *, toolbox: bool) -> None:
        self._server = server
        self._toolbox = toolbox
        self._start()
        # A server that keeps sessions may keep a user's state in one, so each set of headers gets its own.
        self._per_user = isinstance(server.address, Http) and not toolbox

    def _start(self) -> None:
        self._process = os.getpid()
        self._slots = asyncio.Semaphore(self._server.max_connections)
        self._sessions: dict[object, Session] = {}  # The least recently used comes first.
        self._running: dict[asyncio.Task[None], Session] = {}

    def _leave_parents_sessions(self) -> None:
        if self._process != os.getpid():  # After a fork.
            self._start()

    async def send(self, request: Request) -> Any:
        try:
            return await run_on(background(), self._send(request))
        except asyncio.CancelledError:
            # Over a pipe, Toolbox runs one request at a time and can't cancel it, so later ones would wait.
            if request.sent and self._toolbox and isinstance(self._server.address, Stdio):
                background().call_soon_threadsafe(self._retire)
            raise

    async def _send(self, request: Request) -> Any:
        self._leave_parents_sessions()
        async with self._slots:
            session = self._session_for(request)
            with session.use():
                client = await session.client()
                self._per_user &= session.stateful
                return await ask(client, request, toolbox=self._toolbox, session=session)

    def _session_for(self, request: Request) -> Session:
        toolset = request.toolset if isinstance(self._server.address, Http) else None
        key = toolset, frozenset(request.headers.items()) if self._per_user else None
        session = self._sessions.pop(key, None)
        if session is None or session.retired:
            headers = request.headers if self._per_user else None
            session = Session(self._server, toolset, headers, toolbox=self._toolbox)
            self._running[session.task] = session
            session.task.add_done_callback(self._running.pop)
        self._sessions[key] = session
        if self._per_user and len(self._sessions) > self._server.max_connections:
            self._sessions.pop(next(iter(self._sessions))).retire()
        return session

    def reset(self) -> None:
        background().call_soon_threadsafe(self._retire)

    async def close(self) -> None:
        await run_on(background(), self._close())

    def _retire(self) -> None:
        self._leave_parents_sessions()
        self._sessions.clear()
        for session in self._running.values():
            session.retire()

    async def _close(self) -> None:
        self._retire()
        if self._running:
            await asyncio.wait(self._running)


class BorrowedConnection:
    """A caller's session, which is used on its own loop and never closed."""

    makes_spans = True

    def __init__(self, address: Borrowed, *, toolbox: bool) -> None:
        self._session = address.session
        self._loop = address.loop or asyncio.get_running_loop()
        self._toolbox = toolbox

    async def send(self, request: Request) -> Any:
        return await run_on(self._loop, ask(self._session, request, toolbox=self._toolbox))

    def reset(self) -> None:
        pass

    async def close(self) -> None:
        pass


async def ask(client: Any, request: Request, *, toolbox: bool, session: Session | None = None) -> Any:
    """Make one attempt on a `Client` or `ClientSession`, and turn the SDK's exceptions into faults."""
    request.sent = True
    if request.abandoned:
        raise Unusable("was not asked")
    attempt = Attempt(request.headers)
    token = current_attempt.set(attempt)
    try:
        with attempt.waiting:
            answer = await _answer(client, request, toolbox)
            attempt.posts.clear()  # Over SSE the POST may end just after the answer, and its socket is worth keeping.
            return answer
    except SessionNotFoundError:
        attempt.fail(SessionLost())
    except ConnectionClosedError:
        attempt.fail(await session.why_closed(writing=request.writes) if session else NoAnswer("closed the connection"))
    except Exception as error:
        attempt.fail(attempt.diagnose(error))
    finally:
        current_attempt.reset(token)
        attempt.finish()
    if session and isinstance(attempt.fault, SessionLost):
        session.retire()
    raise attempt.fault or NoAnswer("closed the connection")


async def _answer(client: Any, request: Request, toolbox: bool) -> Any:
    method, params = request.method, request.params
    if method == "tools/call" and not toolbox:
        result = await client.call_tool(params["name"], params["arguments"])
        _check_size(request, (getattr(block, "text", "") or getattr(block, "data", "") for block in result.content))
        return result
    kind = _NamedRequest if method == "groups/get" else _RawRequest
    session = client.session if isinstance(client, Client) else client
    result = await session.send_request(kind(method=method, params=params), _UNPARSED)
    if method != "tools/call":
        return result
    encoded = msgspec.json.encode(result)
    _check_size(request, [encoded])
    return msgspec.json.decode(encoded, type=Reply)


def _check_size(request: Request, parts: Iterable[Sized]) -> None:
    """The SDK reads a pipe's lines whole, so there the limit applies only afterwards."""
    if not isinstance(request.server.address, Http) and sum(map(len, parts)) > request.server.max_response_bytes:
        raise TooLarge
