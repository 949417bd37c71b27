"""Where logs are kept, and the store that every process has."""

import os
import threading
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Sequence
from hashlib import blake2b
from time import time
from typing import Any

import msgspec

from .._wire.settings import Deadline
from .rules import Entry, State, Verdict

MOST_ENTRIES = 50_000
MOST_RESULT_BYTES = 16 * 2**20

Decide = Callable[[Sequence[Entry]], Verdict]

canonical = msgspec.json.Encoder(order="sorted").encode


class Log:
    """Names one log. Only who knows what it is made of can find it, or read what a shared store holds of it."""

    def __init__(self, tool: str, *parts: Any) -> None:
        digest = blake2b(canonical((tool, parts))).digest()
        self.tool, self.id, self.secret = tool, digest[:20].hex(), digest[32:]

    def digest(self, data: bytes) -> str:
        return blake2b(data, key=self.secret, digest_size=16).hexdigest()


class Store(ABC):
    shared = False

    @abstractmethod
    async def claim(self, log: Log, decide: Decide, deadline: Deadline) -> Verdict:
        """Decide on a log's entries and append the verdict's new one, as one step.

        Raises:
            ConnectError: The store is out of reach.
        """

    @abstractmethod
    async def settle(self, log: Log, entry: Entry, state: State, result: bytes | None) -> None:
        """Record how a write ended. If that fails, the write is left as one whose outcome is unknown."""

    @abstractmethod
    async def result(self, log: Log, entry: Entry, deadline: Deadline) -> bytes | None:
        """Return the result of a write that is done, if it was kept."""


class MemoryStore(Store):
    """When it is full it drops the oldest results, and only much later the oldest logs that have nothing in flight."""

    def __init__(self, most_entries: int = MOST_ENTRIES) -> None:
        self._most = most_entries
        self._lock = threading.Lock()
        self._logs: OrderedDict[str, list[Entry]] = OrderedDict()  # The least recently written comes first.
        self._results: OrderedDict[tuple[str, int], bytes] = OrderedDict()
        self._entries = self._bytes = 0

    def __reduce__(self) -> str:
        return "MEMORY"  # That of the process which unpickles it.

    async def claim(self, log: Log, decide: Decide, deadline: Deadline) -> Verdict:
        with self._lock:
            verdict = decide(self._logs.get(log.id, ()))
            if verdict.new:
                self._logs.setdefault(log.id, []).append(verdict.new)
                self._logs.move_to_end(log.id)
                self._entries += 1
                if self._entries > self._most or self._entries % 64 == 0:
                    self._make_room()
        return verdict

    async def settle(self, log: Log, entry: Entry, state: State, result: bytes | None) -> None:
        with self._lock:
            entry.state = state
            if result:
                self._results[log.id, entry.number] = result
                self._bytes += len(result)
                while self._bytes > MOST_RESULT_BYTES:
                    self._bytes -= len(self._results.popitem(last=False)[1])

    async def result(self, log: Log, entry: Entry, deadline: Deadline) -> bytes | None:
        return self._results.get((log.id, entry.number))

    def _make_room(self) -> None:
        now = time()
        for _ in range(len(self._logs) - 1):  # The last is the one just written.
            entries = self._logs[name := next(iter(self._logs))]
            if self._entries <= self._most and entries[-1].expires > now:
                return
            if any(entry.state == "sending" for entry in entries):
                self._logs.move_to_end(name)
                continue
            self._entries -= len(self._logs.pop(name))
            self._bytes -= sum(len(self._results.pop((name, entry.number), b"")) for entry in entries)


MEMORY = MemoryStore()
if hasattr(os, "register_at_fork"):  # Another thread may hold the lock as the process forks.
    os.register_at_fork(after_in_child=lambda: setattr(MEMORY, "_lock", threading.Lock()))
