"""A parameter that is a bound one in all but its spelling would let a model choose whose rows it gets."""

import re
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from typing import Any

from .._core.schema import NAMED, NESTED, Schema


class Lookalikes:
    """The names that look like a `bound` one, less those that the user has `allowed`."""

    def __init__(self, bound: Iterable[str], allowed: Collection[str]) -> None:
        self._stems = {_stem(name): name for name in bound}
        self._allowed = allowed

    def twin(self, name: str) -> str | None:
        return None if name in self._allowed else self._stems.get(_stem(name))

    def barring(self, schema: Schema, hidden: Collection[str]) -> str | None:
        """Return why a tool must be withheld, if a model could set such a parameter at any depth."""
        for name in filter(self.twin, parameter_names(schema, hidden)):
            return (
                f"lets a model set {name!r}, which looks like the bound {self.twin(name)!r}. "
                "Bind it too, or name it in unbound_params"
            )
        return None


def parameter_names(node: Any, without: Collection[str] = ()) -> Iterator[str]:
    if isinstance(node, list):
        for item in node:
            yield from parameter_names(item)
    elif isinstance(node, dict):
        yield from (name for name in node.get("properties") or () if name not in without)
        for key in NAMED.intersection(node):
            yield from parameter_names([child for name, child in (node[key] or {}).items() if name not in without])
        for key in NESTED.intersection(node):
            yield from parameter_names(node[key])


@lru_cache(maxsize=4096)
def _stem(name: str) -> str:
    return re.sub(r"(?<=.)(?:uu|gu)?ids?$", "", re.sub(r"[\W_]", "", name.casefold()))
