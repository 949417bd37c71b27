"""What a process remembers about runs and about other libraries' objects, within bounds."""

import weakref
from collections import OrderedDict
from collections.abc import Callable
from secrets import token_hex
from typing import Any

_attached: dict[tuple[int, object], Any] = {}


def attached[T](thing: object, make: Callable[[], T], kind: object = None) -> T:
    """Return a value that is kept for as long as a framework's object lives, without touching that object."""
    if (key := (id(thing), kind)) not in _attached:
        _attached.setdefault(key, make())
        weakref.finalize(thing, _attached.pop, key, None).atexit = False
    value: T = _attached[key]
    return value


def name_of(thing: object) -> str:
    """Return an id that this object keeps, and that no other ever gets. `id()` itself is reused."""
    return attached(thing, lambda: token_hex(16), str)


def remember[T](records: OrderedDict[Any, T], key: object, value: T, most: int = 10_000) -> T:
    """Return what is recorded under `key`, which is `value` unless there was something. The oldest are forgotten."""
    value = records.setdefault(key, value)
    if len(records) > most:
        records.popitem(last=False)
    return value
