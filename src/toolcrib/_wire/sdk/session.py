"""One SDK session. The SDK's client must be entered and left in one task, so each has an owner task."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from contextvars import Context
from typing import Any

import anyio
from anyio.abc import ObjectReceiveStream
from mcp import Client
from mcp.client import advertise
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp_types import Implementation

from ..._core.errors import AuthError
from ..._core.loops import finish
from ..._version import __version__
from ..address import Http, Stdio
from ..faults import Denied, Fault, NoAnswer, NotRun, Rejected, TooLarge, Unusable
from ..settings import Deadline, Settings
from .http import Attempt, HttpClient, current_attempt
from .process import Process
from .questions import put

UNCHECKED = "toolcrib/tools"
_OVERFLOWED = "wrote a line that is past max_response_bytes"


class Session:
    """Starts to open at once, and closes when it is retired and its last user is done."""

    def __init__(self, settings: Settings, toolset: str | None, headers: Mapping[str, str] | None) -> None:
        self.retired = False
        self._settings = settings
        self._toolset = toolset
        self._users = 0
        self.attempts: list[Attempt] = []  # Those in flight.
        self._client: Client | None = None
        self.http: HttpClient | None = None
        address = settings.address
        self._process = Process(address, settings.max_response_bytes) if isinstance(address, Stdio) else None
        self._handshake = Attempt({})
        self._settled = asyncio.Event()
        self._life = anyio.CancelScope()
        self._end: Fault | None = None
        self.task = Context().run(finish, self._own(headers))  # Free of its first caller's context variables.

    @contextmanager
    def use(self) -> Iterator[None]:
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            # A handshake that everyone has given up on would only make the next caller wait as well.
            if self.retired or (not self._users and self._client is None):
                self.retire()

    def retire(self) -> None:
        self.retired = True
        if not self._users:
            self._life.cancel()

    async def client(self) -> Client:
        """Wait for the handshake.

        Raises:
            Fault: It failed, so the caller's request did not run.
        """
        if self._client is None:
            await self._settled.wait()
        if self._client is not None:
            return self._client
        fault = self._end or NotRun("closed the connection")
        if self._process and self._process.overflowed:
            raise Unusable(_OVERFLOWED)
        if self._process and not isinstance(fault, Unusable):
            raise Unusable("stopped before it answered", await self._process.last_words())
        if isinstance(fault, Rejected | TooLarge):
            raise Unusable(f"refused the MCP handshake ({fault})")
        raise NotRun(*fault.args) if isinstance(fault, NoAnswer) else fault

    async def why_closed(self, *, writing: bool) -> Fault:
        # An oversized line or event ends the stream for all who share it, and may have been anyone's reply.
        alone = self._users == 1 and not writing
        if self._process and self._process.overflowed:
            return TooLarge() if alone else NoAnswer(_OVERFLOWED)
        if self._process:
            return NoAnswer("stopped", await self._process.last_words())
        if self.retired and alone:
            await asyncio.wait([self.task], timeout=0.1)
            if isinstance(self._end, TooLarge):
                return self._end
        return NoAnswer("dropped the connection")

    async def _own(self, headers: Mapping[str, str] | None) -> None:
        handshake, settings = self._handshake, self._settings
        handshake.waiting = self._life
        current_attempt.set(handshake)
        try:
            async with AsyncExitStack() as stack:
                with self._life:
                    if headers is None:  # The session is everyone's, so it must not start as the first caller.
                        headers = await settings.headers_for(None, Deadline(settings.connect_timeout_seconds))
                    handshake.headers = headers
                    async with Client(
                        self._watch(await self._transport(stack)),
                        mode=settings.protocol_mode,
                        client_info=Implementation(name="toolcrib", version=__version__),
                        extensions=[advertise(name, {}) for name in settings.dialect.extensions] or None,
                        cache=None,  # It ignores headers, and would keep a listing for five minutes.
                        validate_tool_results=False,
                        middleware=[_spare_tools],
                        elicitation_callback=self._elicit if settings.elicitation_handler else None,
                    ) as self._client:
                        handshake.finished, handshake.odd_reply = True, None
                        self._settled.set()
                        await anyio.sleep_forever()
        except AuthError as error:
            self._end = Denied(str(error))
        except OSError as error:
            self._end = Unusable(f"could not be started ({error.strerror}: {error.filename!r})")
        except Exception as error:
            self._end = handshake.diagnose(error)
        finally:
            self._end = handshake.fault or self._end
            self.retired = True
            self._settled.set()

    async def _elicit(self, context: object, params: Any) -> Any:
        # In the older protocol a question does not say which call it is about, so only a call that is alone has it.
        alone = self.attempts[0].caller if len(self.attempts) == 1 else None
        caller = current_attempt.get(self._handshake).caller or alone or (None, asyncio.get_running_loop())
        assert self._settings.elicitation_handler
        return await put(self._settings.elicitation_handler, params, *caller)

    async def _transport(self, stack: AsyncExitStack) -> Any:
        address, limit = self._settings.address, self._settings.max_response_bytes
        if self._process:
            return self._process.streams()
        assert isinstance(address, Http)
        http = self.http = HttpClient(self._settings, address)
        # The client adds the query itself, out of sight of the logs.
        url = str(address.endpoint(self._toolset).with_query(None))
        if address.sse:
            return sse_client(url, httpx_client_factory=lambda *_, **__: http, max_sse_event_size=limit)
        await stack.enter_async_context(http)
        return streamable_http_client(url, http_client=http, max_sse_event_size=limit, keep_open_on_network_error=True)

    @asynccontextmanager
    async def _watch(self, transport: Any) -> AsyncIterator[Any]:
        async with transport as (read, write):
            yield _Watched(read, self.retire), write


async def _spare_tools(message: Any, send: Any) -> Any:
    """Move the tools of our listing out of the way of the SDK's check, which would fail them all for one."""
    result = await send(message)
    if message.method == "tools/list" == current_attempt.get().method:
        return {**result, "tools": [], UNCHECKED: result["tools"]}
    return result


class _Watched(ObjectReceiveStream[Any]):
    """Notices that the server has gone, so that the next write goes to a new session and not into the void."""

    def __init__(self, stream: Any, on_end: Callable[[], None]) -> None:
        self._stream = stream
        self._on_end = on_end

    async def receive(self) -> Any:
        try:
            return await self._stream.receive()
        except anyio.EndOfStream, anyio.ClosedResourceError:
            self._on_end()
            raise

    async def aclose(self) -> None:
        await self._stream.aclose()
