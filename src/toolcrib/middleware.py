"""Ready-made middleware: a record of every call, and a limit for each run."""

import logging
import sys
import threading
from asyncio import CancelledError
from collections import Counter, OrderedDict
from collections.abc import Callable
from datetime import UTC, datetime
from inspect import isawaitable
from time import perf_counter
from typing import Any, Literal, TypedDict

import msgspec

from ._core.errors import (
    ArgumentError,
    AuthError,
    OutcomeUnknownError,
    RefusedError,
    SelectionError,
    ToolcribError,
)
from ._core.records import remember
from ._core.result import ToolResult
from ._core.rows import RowsResult
from ._core.tool import Call, Middleware, Run, Watcher, user_of

__all__ = ["AuditRecord", "audit", "budget"]

Outcome = Literal["ok", "replayed", "refused", "failed", "unknown", "cancelled"]

_log = logging.getLogger("toolcrib.audit")
_encode = msgspec.json.Encoder(enc_hook=repr).encode


class AuditRecord(TypedDict):
    """One call. `error` is the name of its class, `duration` is in seconds, and `rows` is their number."""

    time: datetime
    run: str | None
    user: Any
    tool: str
    arguments: dict[str, Any]
    outcome: Outcome
    error: str | None
    duration: float
    rows: int | None


def audit(
    sink: Callable[[AuditRecord], object] | None = None, *, user: Callable[[Any], object] | None = None
) -> Middleware:
    """Hand `sink`, which may be async, a record of each call. With none, it goes to the `toolcrib.audit` logger.

    Args:
        user: Names the caller, from the call's context. By default that is its `user_id`, if it has one.
    """
    if not all(each is None or callable(each) for each in (sink, user)):
        raise ValueError("audit takes functions: a sink for each record, and user= to name who called.")
    if sink is None and not _log.level:
        _log.setLevel(logging.INFO)
    return _Audit(sink or _to_log, user or user_of)


class _Audit(Watcher):
    def __init__(self, sink: Callable[[AuditRecord], object], user: Callable[[Any], object]) -> None:
        self._sink, self._user = sink, user

    async def __call__(self, call: Call, run: Run) -> ToolResult:
        start = perf_counter()
        record: AuditRecord = {
            "time": datetime.now(UTC),
            "run": call.run_id,
            "user": None,
            "tool": call.tool.name,
            "arguments": dict(call.arguments),
            "outcome": "ok",
            "error": None,
            "duration": 0,
            "rows": None,
        }
        try:
            record["user"] = None if call.context is None else self._user(call.context)
            result = await run(call)
            record["outcome"] = "replayed" if result.replayed else "ok"
            record["rows"] = len(result._texts) if isinstance(result, RowsResult) else None
            return result
        except BaseException as error:
            record["outcome"], record["error"] = _outcome(error), type(error).__name__
            raise
        finally:
            record["duration"] = perf_counter() - start
            if (done := self._sink(record)) is not None and isawaitable(done):
                await done


def _outcome(error: BaseException) -> Outcome:
    if isinstance(error, CancelledError):
        return "cancelled"
    if isinstance(error, OutcomeUnknownError):
        return "unknown"
    return "refused" if isinstance(error, SelectionError | ArgumentError | RefusedError | AuthError) else "failed"


def _to_log(record: AuditRecord) -> None:
    line = _encode(record).decode(errors="replace")
    if _log.hasHandlers():
        _log.info("%s", line)
    else:  # Python would drop it.
        print(line, file=sys.stderr)


def budget(*, calls: int | None = None, writes: int | None = None) -> Middleware:
    """Refuse a run's calls past these numbers. Give several toolkits the same one to count their calls together."""
    limits = {kind: most for kind, most in (("calls", calls), ("writes", writes)) if most is not None}
    if not limits or not all(type(most) is int and most >= 0 for most in limits.values()):
        raise ValueError("budget needs calls, writes or both, each a whole number.")
    return _Budget(limits)


class _Budget:
    def __init__(self, limits: dict[str, int]) -> None:
        self._limits = limits
        self._runs: OrderedDict[str, Counter[str]] = OrderedDict()
        self._lock = threading.Lock()

    def __reduce__(self) -> Any:
        return _Budget, (self._limits,)

    async def __call__(self, call: Call, run: Run) -> ToolResult:
        spent = Counter[str]() if call.run_id is None else self._runs.get(call.run_id)
        spent = remember(self._runs, call.run_id, Counter()) if spent is None else spent
        self._spend(spent, "calls")
        if call.tool.read_only:
            return await run(call)
        self._spend(spent, "writes")
        wrote = True
        try:
            result = await run(call)
            wrote = not result.replayed
            return result
        except ToolcribError as error:
            wrote = error._may_have_written
            raise
        finally:
            if not wrote:
                with self._lock:
                    spent["writes"] -= 1

    def _spend(self, spent: Counter[str], kind: str) -> None:
        with self._lock:
            if kind in self._limits and spent[kind] >= self._limits[kind]:
                raise RefusedError(
                    f"This run has used all of its {self._limits[kind]} {kind}, so this call did not run. "
                    f"Make no more {kind}. Tell the user what is done and what is not."
                )
            spent[kind] += 1
