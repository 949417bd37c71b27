"""The kept results of this process, bounded by size and age."""

import threading
from collections import OrderedDict
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from .._core.tool import Tool

MOST_BYTES = 256 * 2**20
MOST_TABLES = 10_000
KEEP_SECONDS = 3600


@dataclass(repr=False)
class Table:
    """One kept result. `owner` stands for the toolkit, and `identity` for whom its `tool` ran as."""

    owner: object
    tool: Tool
    identity: bytes
    run_id: str | None
    columns: list[Any]
    since: float = field(default_factory=monotonic)

    @property
    def size(self) -> int:
        return sum(len(cells) for _, _, cells in self.columns)


class Store:
    def __init__(self) -> None:
        self._tables: OrderedDict[str, Table] = OrderedDict()  # The oldest comes first.
        self._bytes = 0
        self._lock = threading.Lock()

    def add(self, name: str, table: Table) -> None:
        with self._lock:
            self._tables[name] = table
            self._bytes += table.size
            self._make_room()

    def get(self, name: str) -> Table | None:
        with self._lock:
            self._make_room()
            return self._tables.get(name)

    def of_run(self, run_id: str | None) -> list[str]:
        with self._lock:
            return [name for name, table in self._tables.items() if run_id and table.run_id == run_id]

    def _make_room(self) -> None:
        while oldest := next(iter(self._tables.values()), None):
            fits = self._bytes <= MOST_BYTES and len(self._tables) <= MOST_TABLES
            if fits and monotonic() - oldest.since < KEEP_SECONDS:
                return
            self._bytes -= self._tables.popitem(last=False)[1].size


STORE = Store()
