"""The store that workers share: one table in PostgreSQL or SQLite, whose primary key decides every race."""

import asyncio
import logging
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import nullcontext, suppress
from functools import cache, lru_cache
from time import sleep, time
from typing import Any

from .._core.errors import ConnectError, needs_extra
from .._core.records import remember
from .._wire.settings import Deadline
from .rules import Entry, State, Verdict
from .store import Decide, Log, Store

with needs_extra("journal"):
    import sqlalchemy as sa
    from sqlalchemy.exc import DBAPIError, IntegrityError, SQLAlchemyError

    from . import table

logger = logging.getLogger("toolcrib")


THREADS = 8
ATTEMPTS = 6
SETTLE_SECONDS = 5
SWEEP_SECONDS = 60

_jobs: set[Future[Any]] = set()
if hasattr(os, "register_at_fork"):  # A child would inherit a sweep's locks, and no thread to release them.
    os.register_at_fork(before=lambda: wait(_jobs.copy(), SETTLE_SECONDS), after_in_child=_jobs.clear)


class SqlStore(Store):
    """Every statement commits by itself and runs in a worker thread. A write has one before and one after."""

    shared = True

    def __init__(self, given: str | sa.URL | sa.Engine) -> None:
        self._given = given
        self._engine = _engine(given).execution_options(isolation_level="AUTOCOMMIT")
        if isinstance(given, str | sa.URL):
            weakref.finalize(self, self._engine.dispose)
        url = self._engine.url
        self._label = f"The journal at {url.host}" if url.host else f"The journal in {url.database}"
        self._worker = cache(lambda process: _Worker(self._engine, forked=process != self._first_process))
        self._first_process = os.getpid()
        self._ready = False
        self._swept = 0.0

    def __reduce__(self) -> Any:
        return store_at, (self._given,)

    async def claim(self, log: Log, decide: Decide, deadline: Deadline) -> Verdict:
        worker = self._worker(os.getpid())
        tried: list[Verdict] = []  # Those whose insert may have worked.

        def append(connection: sa.Connection, entries: list[Entry], verdict: Verdict) -> bool:
            if verdict.new:
                tried.append(verdict)
                try:
                    table.append(connection, log, verdict.new)
                except IntegrityError:
                    tried.pop()
                    return False
                remember(worker.seen, log.id, [*entries, verdict.new], 1000)
            return True

        def work(connection: sa.Connection) -> Verdict:
            # What this process last saw is enough to send on, since the insert fails if the log has grown.
            entries = worker.seen.pop(log.id, [])
            if not tried and (not entries or entries[-1].expires > time()):
                verdict = decide(entries)
                if verdict.sends and append(connection, entries, verdict):
                    return verdict
            while True:
                entries = table.read(connection, log)
                if tried and tried[-1].new in entries:  # The insert worked, and only its answer was lost.
                    return tried[-1]
                if append(connection, entries, verdict := decide(entries)):
                    return verdict

        def take_back(job: Future[Verdict]) -> None:
            if tried and tried[-1].sends and (entry := tried[-1].new):
                entry.state = "void"
                self._submit(lambda connection: table.settle(connection, log, entry, "void", None))

        job = self._submit(work, worker.locks[hash(log.id) % len(worker.locks)])
        try:
            return await self._wait(job, deadline)
        except BaseException:
            job.add_done_callback(take_back)
            raise
        finally:
            self._sweep_if_due()

    async def settle(self, log: Log, entry: Entry, state: State, result: bytes | None) -> None:
        job = self._submit(lambda connection: table.settle(connection, log, entry, state, result))
        entry.state = state
        try:
            await self._wait(job, Deadline(SETTLE_SECONDS), shield=True)
        except ConnectError as error:
            logger.warning("The outcome of %r was not recorded, so a retry will find it unknown. %s", log.tool, error)

    async def result(self, log: Log, entry: Entry, deadline: Deadline) -> bytes | None:
        with suppress(ConnectError):  # It is known to be done, which matters more.
            return await self._wait(self._submit(lambda connection: table.result(connection, log, entry)), deadline)
        return None

    def _submit[T](self, work: Callable[[sa.Connection], T], lock: Any = None) -> Future[T]:
        def attempts() -> T:
            for attempt in range(ATTEMPTS):
                try:
                    with lock or nullcontext(), self._engine.connect() as connection:
                        self._ready = self._ready or table.prepare(connection, self._label)
                        outcome = work(connection)
                        connection.commit()  # For a user's engine that begins transactions whatever it is told.
                        return outcome
                except SQLAlchemyError as error:  # Such as a dead connection, or another worker creating the table.
                    problem, self._ready = _cause(error), False
                sleep(0.01 * 2**attempt if attempt else 0)
            raise ConnectError(f"{self._label} can't be used ({problem}).")

        _jobs.add(job := self._worker(os.getpid()).threads.submit(attempts))
        job.add_done_callback(_jobs.discard)
        return job

    async def _wait[T](self, job: Future[T], deadline: Deadline, *, shield: bool = False) -> T:
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline.at):
                return await (asyncio.shield(asyncio.wrap_future(job)) if shield else asyncio.wrap_future(job))
        raise ConnectError(f"{self._label} did not answer within {deadline.seconds:g} s.")

    def _sweep_if_due(self) -> None:
        def swept(job: Future[bool]) -> None:
            if not (job.cancelled() or job.exception()) and job.result():
                self._swept = 0  # There is more, and the next write goes on with it.

        if self._ready and time() - self._swept > SWEEP_SECONDS:
            self._swept = time()
            self._submit(table.sweep).add_done_callback(swept)


class _Worker:
    """What each process has of its own."""

    def __init__(self, engine: sa.Engine, *, forked: bool) -> None:
        if forked:
            engine.dispose(close=False)
        self.threads = ThreadPoolExecutor(THREADS, "toolcrib-journal")
        self.locks = [threading.Lock() for _ in range(256)]  # So that parallel calls don't race for one number.
        self.seen: OrderedDict[str, list[Entry]] = OrderedDict()


_stores = lru_cache(maxsize=32)(SqlStore)


def store_at(given: object) -> SqlStore:
    """Toolkits that name one database share its connections."""
    if not isinstance(given, str | sa.URL | sa.Engine):
        raise ValueError(f"journal must be a SQLAlchemy URL or a sync Engine, not {type(given).__name__}.")
    return _stores(given.strip() if isinstance(given, str) else given)


def _engine(given: str | sa.URL | sa.Engine) -> sa.Engine:
    try:
        url = given.url if isinstance(given, sa.Engine) else sa.make_url(given)
    except SQLAlchemyError, ValueError:
        url = sa.URL.create("none")
    if url.get_backend_name() not in ("postgresql", "postgres", "sqlite"):
        raise ValueError("journal must look like postgresql://user:password@host/database or sqlite:///journal.db.")
    if url.get_backend_name() == "sqlite" and (
        url.database in (None, "", ":memory:") or url.query.get("mode") == "memory"
    ):
        raise ValueError("A SQLite journal needs a file. For one in memory, leave the option out.")
    if isinstance(given, sa.Engine):
        return given
    if url.get_backend_name() == "sqlite":
        engine = sa.create_engine(url.set(drivername="sqlite"), pool_size=THREADS)
        sa.event.listen(engine, "connect", lambda connection, _: connection.execute("PRAGMA journal_mode=WAL").close())
        return engine
    url = url.set(drivername="postgresql+psycopg", query={"connect_timeout": "5", **url.query})
    with needs_extra("journal"):
        return sa.create_engine(url, pool_size=THREADS)


def _cause(error: SQLAlchemyError) -> str:
    """SQLAlchemy's own message quotes the statement and its values."""
    cause = error.orig if isinstance(error, DBAPIError) else None
    return str(cause).strip().partition("\n")[0] if cause else type(error).__name__
