"""Tool names: legal for every model provider, each one distinct, and spelt rightly in options."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from hashlib import sha256
from itertools import filterfalse
from typing import Any
from unicodedata import normalize

from .errors import SelectionError, suggest

Names = str | Collection[str]

_LEGAL = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")
_LEGAL_PARAMETER = re.compile(r"[A-Za-z0-9_.-]{1,64}")


def digest(text: str) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()[:8]


def exposed_name(*parts: str | None) -> str:
    """Join prefixes and a name with `_`. An illegal result gets an alias that depends on it alone."""
    name = "_".join(filter(None, parts))
    if _LEGAL.fullmatch(name):
        return name
    stem = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if not stem[:1].isalpha():
        stem = f"tool_{stem}"
    return f"{stem[:55]}_{digest(name)}"


def tool_aliases(given: Mapping[str, str] | None) -> dict[str, str]:
    if not isinstance(given, Mapping | None) or not all(type(new) is str and new for new in (given or {}).values()):
        raise ValueError("tool_name_aliases must map the server's names for tools to other names.")
    return dict(given or {})


def parameter_aliases(parameters: Collection[str]) -> dict[str, str]:
    """Return another name for each parameter whose own a model provider would refuse."""
    stems = {name: _stem(name) for name in filterfalse(_LEGAL_PARAMETER.fullmatch, parameters)}
    taken = Counter([*parameters, *stems.values()]) if stems else {}
    return {name: stem if stem and taken[stem] == 1 else f"{stem}_{digest(name)}" for name, stem in stems.items()}


def _stem(name: str) -> str:
    letters = re.sub("[\u0300-\u036f]", "", normalize("NFKD", name.replace("ß", "ss")))
    return "_".join(re.findall("[A-Za-z0-9]+", letters))[:55]


def names(option: str, given: Names | None) -> tuple[str, ...]:
    """Return the distinct names in an option. A bare string is one name, not its letters."""
    many = isinstance(given, Iterable | None) and not isinstance(given, str)
    listed: tuple[Any, ...] = tuple(given or ()) if many else (given,)
    if not all(isinstance(name, str) for name in listed):
        raise ValueError(f"{option} must be a name or a list of names.")
    return tuple(dict.fromkeys(listed))


def check_names(server: str, option: str, kind: str, given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            raise SelectionError(
                f"{option} names {name!r}, but the selection on {server} has no such {kind}.{suggest(name, known)}"
            )


def collisions(offers: Iterable[tuple[str, str]]) -> dict[str, SelectionError]:
    """Return an error for each name that two of these pairs of a name and its source have."""
    sources: dict[str, str] = {}
    errors = {}
    for name, source in offers:
        if name in sources:
            errors[name] = SelectionError(
                f"{sources[name]} and {source} both offer a tool as {name!r}. Give one a prefix, or exclude it."
            )
        sources[name] = source
    return errors
