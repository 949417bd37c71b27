"""Any server on any transport, through the mcp SDK. Sessions live on the background loop, so they outlast
the caller's loop and serve every thread."""

import asyncio
import os
import weakref
from collections.abc import Iterable, Sized
from contextlib import suppress
from typing import Any, ClassVar

import mcp_types as types
import msgspec
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from pydantic import TypeAdapter

from ..._core.loops import background, run_on
from ..address import Borrowed, Http, Stdio
from ..dialects.base import ROWS, UNKNOWN
from ..dialects.reply import Reply
from ..faults import NoAnswer, TooLarge, Unusable
from ..request import Connection, Request, Turns
from ..settings import Settings
from .http import Attempt, SessionLost, current_attempt
from .session import UNCHECKED, Session

_UNPARSED: TypeAdapter[Any] = TypeAdapter(Any)


class _RawRequest(types.Request[dict[str, Any], str]):
    """The SDK's own models drop Toolbox's `secureArguments` and `secureInputSchema`."""


class _NamedRequest(_RawRequest):
    name_param: ClassVar[str | None] = "name"


class SdkConnection(Connection):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._start()
        # A server that keeps sessions may keep a user's state in one, so each set of headers gets its own.
        self._per_user = isinstance(settings.address, Http) and settings.dialect.has_sessions

    def _start(self) -> None:
        self._process = os.getpid()
        self._turns = Turns(self._settings.max_connections)
        self._sessions: dict[object, Session] = {}  # The least recently used comes first.
        self._running: dict[asyncio.Future[None], Session] = {}
        # A toolkit that is dropped while open must not leave its processes running.
        weakref.finalize(self, background().call_soon_threadsafe, _retire, self._running).atexit = False

    def _leave_parents_sessions(self) -> None:
        if self._process != os.getpid():  # After a fork.
            self._start()

    async def send(self, request: Request) -> Any:
        try:
            return await run_on(background(), self._send(request, asyncio.get_running_loop()))
        except asyncio.CancelledError:
            if request.sent and self._settings.dialect.serial_on_pipe and isinstance(self._settings.address, Stdio):
                self.reset()  # Later requests would wait for the one that can't be cancelled.
            raise

    async def _send(self, request: Request, loop: asyncio.AbstractEventLoop) -> Any:
        self._leave_parents_sessions()
        async with self._turns.of(request):
            session = self._session_for(request)
            with session.use():
                client = await session.client()
                self.server_name, dialect = _name_of(client), self._settings.dialect
                # Toolbox keeps no user's state, but a gateway in front of it may.
                forgetful = not dialect.has_sessions and self.server_name == dialect.name
                self._per_user = session.http is not None and session.http.stateful and not forgetful
                session.attempts.append(attempt := Attempt(request.headers, request.method))
                attempt.caller = request.context, loop
                try:
                    return await ask(client, request, attempt, session)
                finally:
                    session.attempts.remove(attempt)

    def _session_for(self, request: Request) -> Session:
        toolset = request.toolset if isinstance(self._settings.address, Http) else None
        key = toolset, frozenset(request.headers.items()) if self._per_user else None
        session = self._sessions.pop(key, None)
        if session is None or session.retired:
            headers = request.headers if self._per_user else None
            session = Session(self._settings, toolset, headers)
            self._running[session.task] = session
            session.task.add_done_callback(self._running.pop)
        self._sessions[key] = session
        if self._per_user and len(self._sessions) > self._settings.max_connections:
            self._sessions.pop(next(iter(self._sessions))).retire()
        return session

    def reset(self) -> None:
        background().call_soon_threadsafe(self._retire)

    async def close(self) -> None:
        await run_on(background(), self._close())

    def _retire(self) -> None:
        self._leave_parents_sessions()
        self._sessions.clear()
        _retire(self._running)

    async def _close(self) -> None:
        self._retire()
        if self._running:
            await asyncio.wait(self._running)


def _retire(running: dict[asyncio.Future[None], Session]) -> None:
    for session in running.values():
        session.retire()


class BorrowedConnection(Connection):
    """A caller's session, which is used on its own loop and never closed."""

    def __init__(self, address: Borrowed) -> None:
        self._session = address.session
        self._loop = address.loop or asyncio.get_running_loop()

    async def send(self, request: Request) -> Any:
        self.server_name = _name_of(self._session)
        return await run_on(self._loop, ask(self._session, request, Attempt(request.headers)))


def _name_of(client: Any) -> str | None:
    return client.server_info.name if client.server_info else None


async def ask(client: Any, request: Request, attempt: Attempt, session: Session | None = None) -> Any:
    """Make one attempt on a `Client` or `ClientSession`, and turn the SDK's exceptions into faults."""
    request.sent = True
    if request.abandoned:
        raise Unusable("was not asked")
    token = current_attempt.set(attempt)
    try:
        with attempt.waiting:
            answer = await _answer(client, request)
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
    # Over SSE an oversized reply is also on its way down the stream, where it would end the next call.
    spoilt = isinstance(attempt.fault, TooLarge) and isinstance(at := request.settings.address, Http) and at.sse
    if session and (spoilt or isinstance(attempt.fault, SessionLost)):
        session.retire()
    raise attempt.fault or NoAnswer("closed the connection")


async def _answer(client: Any, request: Request) -> Any:
    method, params = request.method, request.params
    if method == "tools/call" and not request.settings.dialect.raw_calls:
        result = await client.call_tool(params["name"], params["arguments"], meta=params.get("_meta"))
        _check_size(request, (getattr(block, "text", "") or getattr(block, "data", "") for block in result.content))
        return result
    kind = _NamedRequest if method == "groups/get" else _RawRequest
    session = client.session if isinstance(client, Client) else client
    if method == "tools/call" and request.settings.elicitation_handler and not request.secure:
        answered = await client.call_tool(params["name"], params["arguments"], meta=params.get("_meta"))
        result = answered.model_dump(mode="json", by_alias=True, exclude_none=True)
    else:
        result = await session.send_request(kind(method=method, params=params), _UNPARSED)
    if method != "tools/call":
        return {**result, "tools": result[UNCHECKED]} if UNCHECKED in result else result
    encoded = msgspec.json.encode(result)
    _check_size(request, [encoded])
    if result.get("structuredContent") is None and {ROWS, UNKNOWN}.isdisjoint(result.get("_meta") or ()):
        with suppress(msgspec.ValidationError):
            return msgspec.json.decode(encoded, type=Reply)
    return types.CallToolResult.model_validate(result)  # A gateway has added to it.


def _check_size(request: Request, parts: Iterable[Sized]) -> None:
    """A caller's own session has read the whole reply by now."""
    if isinstance(request.settings.address, Borrowed) and sum(map(len, parts)) > request.settings.max_response_bytes:
        raise TooLarge
