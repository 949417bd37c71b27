"""A bounded aiohttp pool for each event loop that uses it."""

import asyncio
from collections.abc import AsyncGenerator

import aiohttp

from ..loops import is_background, run_on


class Pool:
    def __init__(self, size: int, proxy: str | None) -> None:
        self._size = size
        self._proxy = proxy
        self._open: dict[asyncio.AbstractEventLoop, tuple[aiohttp.ClientSession, AsyncGenerator[None]]] = {}

    def session(self) -> aiohttp.ClientSession:
        """Return the running loop's session."""
        loop = asyncio.get_running_loop()
        if entry := self._open.get(loop):
            return entry[0]
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=self._size),
            cookie_jar=aiohttp.DummyCookieJar(),  # A cookie set in one user's call would reach the next user's.
            timeout=aiohttp.ClientTimeout(),  # The call has one deadline, above.
            proxy=self._proxy,
            read_bufsize=2**20,
        )
        # A loop closes its started async generators before it ends, so this one closes the session in time.
        keeper = self._keep(loop, session)
        try:
            keeper.asend(None).send(None)
        except StopIteration:
            self._open[loop] = session, keeper
        return session

    async def _keep(self, loop: asyncio.AbstractEventLoop, session: aiohttp.ClientSession) -> AsyncGenerator[None]:
        try:
            yield
        finally:
            self._open.pop(loop, None)
            await session.close()

    async def close(self) -> None:
        for loop, (session, keeper) in list(self._open.items()):
            if loop is asyncio.get_running_loop() or is_background(loop):
                await run_on(loop, _finish(keeper))
            elif loop.is_closed():
                await session.close()
            else:
                # That loop may be blocked in a sync call to this very method, so it can't be waited for.
                loop.call_soon_threadsafe(_finish_soon, keeper)


def _finish_soon(keeper: AsyncGenerator[None]) -> None:
    asyncio.ensure_future(_finish(keeper))  # noqa: RUF006


async def _finish(keeper: AsyncGenerator[None]) -> None:
    await keeper.aclose()
