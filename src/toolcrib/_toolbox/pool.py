"""A bounded aiohttp pool for each event loop that uses it."""

import asyncio
import weakref
from collections.abc import AsyncGenerator
from contextlib import suppress
from ssl import SSLContext

import aiohttp

from .._core.loops import finish, is_background, run_on
from .._wire.request import Turns

LONGEST_HEADER = 2**16  # A proxy's cookie or policy can pass aiohttp's 8 KB.

# One loop's share of a pool. aiohttp's own limit starves those already waiting, so requests take turns.
Lane = tuple[aiohttp.ClientSession, Turns]
_Lanes = dict[asyncio.AbstractEventLoop, Lane]

# A loop closes its started async generators before it ends. Each of these closes a session when that happens,
# with no task left waiting for it.
_keepers: dict[aiohttp.ClientSession, AsyncGenerator[None]] = {}


class Pool:
    def __init__(self, size: int, ssl_context: SSLContext | None) -> None:
        self._size, self._ssl_context = size, ssl_context
        self._lanes: _Lanes = {}
        self._close_rest = weakref.finalize(self, _close_soon, self._lanes)
        self._close_rest.atexit = False

    def lane(self) -> Lane:
        """Return the running loop's lane."""
        loop = asyncio.get_running_loop()
        if (lane := self._lanes.get(loop)) is None:
            _drop_dead(self._lanes)
            session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, ssl=self._ssl_context or True),
                cookie_jar=aiohttp.DummyCookieJar(),  # A cookie set in one user's call would reach the next user's.
                timeout=aiohttp.ClientTimeout(),  # The call has one deadline, above.
                read_bufsize=2**20,
                max_field_size=LONGEST_HEADER,
            )
            lane = self._lanes[loop] = session, Turns(self._size)
            _keepers[session] = _keep(self._lanes, loop)
            with suppress(StopIteration):
                _keepers[session].asend(None).send(None)
        return lane

    async def close(self) -> None:
        for loop, (session, _) in list(self._lanes.items()):
            if loop is asyncio.get_running_loop() or is_background(loop):
                await run_on(loop, _finish(session))
        # Another thread's loop may be blocked in a sync call to this very method, so it is not waited for.
        self._close_rest()


async def _keep(lanes: _Lanes, loop: asyncio.AbstractEventLoop) -> AsyncGenerator[None]:
    try:
        yield
    finally:
        session, _ = lanes.pop(loop)
        del _keepers[session]
        await session.close()


async def _finish(session: aiohttp.ClientSession) -> None:
    await session.close()  # First, so that the keeper is not suspended when an ending loop closes it too.
    if keeper := _keepers.get(session):
        await keeper.aclose()


def _drop_dead(lanes: _Lanes) -> None:
    """A loop that is closed by hand leaves its generators. With no loop, closing a session waits for nothing."""
    for loop, (session, _) in list(lanes.items()):
        if loop.is_closed():
            with suppress(StopIteration):
                _finish(session).send(None)


def _close_soon(lanes: _Lanes) -> None:
    _drop_dead(lanes)
    for loop, (session, _) in list(lanes.items()):
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(lambda open_session: finish(_finish(open_session)), session)
