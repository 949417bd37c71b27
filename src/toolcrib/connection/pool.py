"""A bounded aiohttp pool for each event loop that uses it."""

import asyncio
import weakref
from collections.abc import AsyncGenerator
from contextlib import suppress

import aiohttp

from ..loops import is_background, run_on

_Sessions = dict[asyncio.AbstractEventLoop, aiohttp.ClientSession]

# A loop closes its started async generators before it ends. Each of these closes a session when that happens,
# with no task left waiting for it.
_keepers: dict[aiohttp.ClientSession, AsyncGenerator[None]] = {}


class Pool:
    def __init__(self, size: int) -> None:
        self._size = size
        self._sessions: _Sessions = {}
        self._close_rest = weakref.finalize(self, _close_soon, self._sessions)
        self._close_rest.atexit = False

    def session(self) -> aiohttp.ClientSession:
        """Return the running loop's session."""
        loop = asyncio.get_running_loop()
        if (session := self._sessions.get(loop)) is None:
            session = self._sessions[loop] = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=self._size),
                cookie_jar=aiohttp.DummyCookieJar(),  # A cookie set in one user's call would reach the next user's.
                timeout=aiohttp.ClientTimeout(),  # The call has one deadline, above.
                read_bufsize=2**20,
            )
            _keepers[session] = _keep(self._sessions, loop)
            with suppress(StopIteration):
                _keepers[session].asend(None).send(None)
        return session

    async def close(self) -> None:
        for loop, session in list(self._sessions.items()):
            if loop is asyncio.get_running_loop() or is_background(loop):
                await run_on(loop, _finish(session))
        # Another thread's loop may be blocked in a sync call to this very method, so it is not waited for.
        self._close_rest()


async def _keep(sessions: _Sessions, loop: asyncio.AbstractEventLoop) -> AsyncGenerator[None]:
    try:
        yield
    finally:
        session = sessions.pop(loop)
        del _keepers[session]
        await session.close()


async def _finish(session: aiohttp.ClientSession) -> None:
    if keeper := _keepers.get(session):
        await keeper.aclose()


def _close_soon(sessions: _Sessions) -> None:
    for loop, session in list(sessions.items()):
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(lambda open_session: asyncio.create_task(_finish(open_session)), session)
