"""A parameter that is a bound one in all but its spelling would let a model choose whose rows it gets."""

import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any

from .._core.schema import NAMED, NESTED, Schema


def lookalike(schema: Schema, hidden: Collection[str], bound: Collection[str], allowed: Collection[str]) -> str | None:
    """Return why a tool must be withheld, if a model could set such a parameter at any depth."""
    stems = {_stem(name): name for name in bound}
    for name in parameter_names(schema, hidden):
        if (twin := stems.get(_stem(name))) and name not in allowed:
            return (
                f"lets a model set {name!r}, which looks like the bound {twin!r}. Bind it too, or name it in "
                "unbound_params"
            )
    return None


def parameter_names(node: Any, without: Collection[str] = ()) -> Iterator[str]:
    if isinstance(node, list):
        for item in node:
            yield from parameter_names(item)
    elif isinstance(node, dict):
        for key in NAMED.intersection(node):
            for name, child in (node[key] or {}).items():
                if name not in without:
                    yield from [name] * (key == "properties")
                    yield from parameter_names(child)
        for key in NESTED.intersection(node):
            yield from parameter_names(node[key])


@lru_cache(maxsize=4096)
def _stem(name: str) -> str:
    return re.sub(r"(?<=.)(?:uu|gu)?ids?$", "", re.sub(r"[\W_]", "", name.casefold()))
