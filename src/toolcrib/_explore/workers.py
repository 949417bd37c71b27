"""The worker processes, as their parent sees them."""

import asyncio
import atexit
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from time import monotonic
from typing import IO, Any

import msgspec

MOST_WORKERS = {"keep": 2, "query": 4}
IDLE_SECONDS = 300


def send(pipe: IO[bytes], message: Any) -> None:
    data = msgspec.msgpack.encode(message)
    pipe.write(len(data).to_bytes(8))
    pipe.write(data)
    pipe.flush()


def receive(pipe: IO[bytes]) -> Any:
    return msgspec.msgpack.decode(pipe.read(int.from_bytes(pipe.read(8))))


class Worker:
    """One process. It has none of this one's environment, and ends by itself when it is idle.

    Attributes:
        tables: The names of those that it has loaded.
    """

    def __init__(self) -> None:
        env = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
        env |= {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "SYSTEMROOT") if name in os.environ}
        command, pipe = [sys.executable, "-P", "-m", f"{__package__}.engine"], subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=env)
        self.tables: frozenset[str] = frozenset()
        self.last_use = monotonic()

    def ask(self, *request: Any) -> tuple[str, Any]:
        assert self.process.stdin
        assert self.process.stdout
        try:
            send(self.process.stdin, request)
            outcome, answer = receive(self.process.stdout)
        except OSError, ValueError:
            return "died", "The query ended its worker, most likely by needing too much memory."
        self.last_use = monotonic()
        return outcome, answer

    def end(self) -> None:
        self.process.kill()
        with suppress(OSError), self.process:  # It closes the pipes and waits.
            pass


class Workers:
    def __init__(self) -> None:
        self._idle: list[Worker] = []
        # Apart, so that slow queries hold up no other tool's call.
        self._threads = {
            method: ThreadPoolExecutor(most, f"toolcrib-{method}") for method, most in MOST_WORKERS.items()
        }
        atexit.register(self._end, os.getpid())

    async def ask(
        self, method: str, name_or_sql: str, data: Any, tables: frozenset[str], seconds: float
    ) -> tuple[str, Any]:
        """Have a worker call a method of its `Engine`, which leaves these tables loaded. Cancelling ends the worker."""
        busy: list[Worker] = []
        cancelled = False

        def work() -> tuple[str, Any]:
            busy.append(worker := self._take(tables))
            loaded = bool(tables) and worker.tables == tables
            outcome, answer = (
                ("died", None) if cancelled else worker.ask(method, (name_or_sql, None if loaded else data), seconds)
            )
            busy.clear()
            if outcome == "died" or cancelled:
                worker.end()
            else:
                worker.tables = tables if outcome == "ok" or loaded else frozenset()
                self._idle.append(worker)
            return outcome, answer

        try:
            return await asyncio.wrap_future(self._threads[method].submit(work))
        except asyncio.CancelledError:
            cancelled = True
            for worker in list(busy):
                worker.process.kill()
            raise

    def _take(self, tables: frozenset[str]) -> Worker:
        for worker in sorted(self._idle, key=lambda each: each.tables != tables):
            with suppress(ValueError):  # Another thread has taken it.
                self._idle.remove(worker)
                if monotonic() - worker.last_use < IDLE_SECONDS - 10 and worker.process.poll() is None:
                    return worker
                worker.end()
        return Worker()

    def _end(self, owner: int) -> None:
        for worker in self._idle if owner == os.getpid() else ():
            worker.end()


@cache
def workers(process: int) -> Workers:
    return Workers()
