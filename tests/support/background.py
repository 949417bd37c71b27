"""Runs a fake server in a thread of its own, so that it answers sync and async tests alike."""

import os
import time
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from aiohttp import web
from anyio.from_thread import start_blocking_portal


@contextmanager
def serve(handler, ssl_context=None):
    """Answer every request with `handler`, and yield the base URL."""

    @asynccontextmanager
    async def running():
        app = web.Application(client_max_size=2**28)
        app.router.add_route("*", "/{path:.*}", handler)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=ssl_context).start()
        try:
            yield f"{'https' if ssl_context else 'http'}://127.0.0.1:{runner.addresses[0][1]}"
        finally:
            await runner.cleanup()

    with start_blocking_portal() as portal, portal.wrap_async_context_manager(running()) as url:
        yield url


def wait_until(condition, seconds=5):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "The condition did not come true in time."
        time.sleep(0.01)


async def lets_go(toolkit):
    """Whether no run or call still holds a toolkit, which would put off its closing."""
    await toolkit.close()
    return not getattr(toolkit, "toolkit", toolkit).initialized


def is_running(pid):
    status = Path(f"/proc/{pid}/stat")
    try:
        os.kill(pid, 0)
        return not (status.exists() and ") Z " in status.read_text())
    except ProcessLookupError, FileNotFoundError:
        return False
