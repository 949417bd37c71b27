"""The background event loop: the one way from sync code to async code, and the home of SDK sessions."""

import asyncio
import atexit
import os
import threading
from collections.abc import Awaitable, Coroutine, Iterable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from .errors import ConnectError

_lock = threading.Lock()
_loops: dict[int, asyncio.AbstractEventLoop] = {}  # By process id: a fork does not copy the loop's thread.
_unfinished: set[asyncio.Future[Any]] = set()
_blocked: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("blocked", default=None)


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def background() -> asyncio.AbstractEventLoop:
    """Return this process's background loop, which starts on first use."""
    with _lock:
        if (loop := _loops.get(os.getpid())) is None:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="toolcrib", daemon=True).start()
        return loop


def is_background(loop: asyncio.AbstractEventLoop | None) -> bool:
    return loop is not None and loop is _loops.get(os.getpid())


def finish[T](work: Awaitable[T]) -> asyncio.Future[T]:
    """Start work that goes on whatever becomes of its starter. Exit cancels it, and lets it clean up."""
    task = asyncio.ensure_future(work)
    _unfinished.add(task)
    task.add_done_callback(_unfinished.discard)
    return task


async def gather[T](jobs: Iterable[Awaitable[T]]) -> list[T]:
    """Run jobs concurrently. The first error is raised only when all have ended, so that none is left running."""
    waiting = list(jobs)
    if len(waiting) == 1:
        return [await waiting[0]]
    results = []
    for outcome in await asyncio.gather(*waiting, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
        results.append(outcome)
    return results


async def run_on[T](loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
    """Await `work` on `loop`, which may belong to another thread."""
    if loop is asyncio.get_running_loop():
        return await work
    if loop is _blocked.get() or loop.is_closed():
        work.close()
        raise ConnectError("The session's event loop is blocked or closed. Await the call in that loop.")
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


def run_sync[T](work: Coroutine[Any, Any, T]) -> T:
    """Block until `work` is done. The calling thread may have a running loop of its own."""
    caller = running_loop()
    if is_background(caller):
        work.close()
        raise RuntimeError("An async provider or a middleware can't make a sync toolcrib call. Await the async method.")
    token = _blocked.set(caller)
    future = asyncio.run_coroutine_threadsafe(work, background())
    _blocked.reset(token)
    try:
        return future.result()
    finally:
        future.cancel()  # After Ctrl-C, this stops the query.


async def _wind_down() -> None:
    loop = asyncio.get_running_loop()
    own = [task for task in list(_unfinished) if task.get_loop() is loop]  # A fork inherits its parent's.
    for task in own:
        task.cancel()
    await asyncio.gather(*own, return_exceptions=True)
    await loop.shutdown_asyncgens()


@atexit.register
def _at_exit() -> None:
    if loop := _loops.get(os.getpid()):
        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(_wind_down(), loop).result(timeout=10)
