"""When a toolkit opens and closes.

It is open while anything holds it. Only an owner closes it for good. What a call opened stays open, and what a run
opened stays until it has been idle for a while, since not every framework says when a run ends.
"""

import asyncio
import math
import threading
import weakref
from collections.abc import Awaitable, Callable
from contextvars import Context
from copy import copy
from time import monotonic

from .errors import AuthError, ConnectError
from .loops import background, finish

IDLE_SECONDS = 300.0

Step = Callable[[], Awaitable[object]]


class Lifecycle:
    """The holds on one toolkit. Each is an async context manager that any number of tasks may be inside.

    Attributes:
        owner: A `with` block or `connect()`. When the last one ends, the toolkit closes for good.
        keeper: A client, server or agent that needs it open for as long as it runs.
        call: One request. It opens the toolkit, unless an owner has closed it.
        run: A step of an agent run. It opens nothing itself, but its calls may open even a closed toolkit.
    """

    def __init__(self, name: Callable[[], str], load: Step, detach: Step) -> None:
        self.open = False
        self.lock = threading.Lock()
        self.owner, self.keeper, self.call, self.run = (Hold(self) for _ in range(4))
        self._name, self._load, self._detach = name, load, detach
        self._loading: dict[asyncio.AbstractEventLoop, asyncio.Future[BaseException | None]] = {}
        self._closed = self._has_opened = False
        self._linger = 0.0  # How many seconds it stays open with no hold.
        self._last_use = 0.0
        self._watched = False

    @property
    def kept(self) -> bool:
        return bool(self.owner.count or self.keeper.count)

    @property
    def held(self) -> bool:
        return bool(self.call.count or self.run.count) or self.kept

    async def start_run(self) -> None:
        """List the tools for a run, which opens the toolkit again even if its owner has closed it."""
        async with self.run:
            self._closed = False
            await self._load_once()

    async def take(self, hold: Hold) -> None:
        with self.lock:
            if self._closed and hold is self.call and not self.held:
                raise ConnectError(f"{self._name()} is closed. Call it inside its `with` block, or connect() again.")
            hold.count += 1
        if not self.open and hold is not self.run:
            try:
                await self._load_once()
            except BaseException:
                await self.release(hold, for_good=False)
                raise
        if hold is self.owner:
            self._closed = False

    async def release(self, hold: Hold, *, for_good: bool = True) -> None:
        with self.lock:
            hold.count -= 1
            self._last_use = monotonic()
            if for_good and hold is self.owner and not hold.count:
                self._closed |= self._has_opened or self.held
                self._linger = 0
            if (self.open and (self.owner.count or self._linger)) or self.held:
                return
            closing = self._shut()
        await asyncio.shield(closing)

    async def _load_once(self) -> None:
        """Share a listing that is under way. Each loop has its own, since another loop may be blocked on this one."""
        loop = asyncio.get_running_loop()
        if not (self.open or self.kept):
            self._linger = IDLE_SECONDS if self.run.count else 0 if self._closed else math.inf
        while under_way := self._loading.get(loop):
            if (failure := await asyncio.shield(under_way)) is None:
                return
            # Another task's cancellation is not this one's, and nor are its credentials.
            if isinstance(failure, Exception) and not isinstance(failure, AuthError):
                raise copy(failure)
        self._loading[loop], failure = loop.create_future(), None
        try:
            await self._load()
            self.open = self._has_opened = True
        except BaseException as error:
            failure = error
            raise
        finally:
            self._loading.pop(loop).set_result(failure)
        if 0 < self._linger < math.inf and not self._watched:
            self._watch(self._linger)

    def _watch(self, seconds: float) -> None:
        self._watched = True
        loop, expire = background(), weakref.WeakMethod(self._expire)
        loop.call_soon_threadsafe(loop.call_later, seconds, lambda: (alive := expire()) and alive(), context=Context())

    def _expire(self) -> None:
        with self.lock:
            self._watched = False
            if not (self.open and 0 < self._linger < math.inf):
                return
            if (left := self._linger if self.held else self._last_use + self._linger - monotonic()) > 0:
                self._watch(left)
            else:
                self._shut()

    def _shut(self) -> asyncio.Future[object]:
        self.open, self._linger = False, 0
        return finish(self._detach())


class Hold:
    def __init__(self, life: Lifecycle) -> None:
        self.life = life
        self.count = 0

    def __aenter__(self) -> Awaitable[None]:
        return self.life.take(self)

    def __aexit__(self, *details: object) -> Awaitable[None]:
        return self.life.release(self)


class Lease:
    """A hold that lasts from one method call to another. Taking or ending it twice is harmless."""

    def __init__(self, hold: Hold) -> None:
        self.held = False
        self._hold = hold
        self._ends = 0

    async def take(self) -> None:
        ends = self._ends
        async with self._hold:
            if ends == self._ends:  # Otherwise it was ended while the toolkit opened.
                self._count(held=True)

    async def end(self) -> None:
        self._ends += 1
        self._count(held=False)  # Counted even if it was not held, so that an owner closes what a run opened.
        await self._hold.life.release(self._hold)

    def _count(self, *, held: bool) -> None:
        with self._hold.life.lock:
            self._hold.count += not self.held
            self.held = held
