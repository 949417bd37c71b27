"""The options that are predicates. Frameworks ask them in place, so they are sync."""

from collections.abc import Callable
from typing import Any, cast

from .._core.given import accepts
from .._wire.providers import is_async


def visible_option(given: Any) -> Callable[..., object] | None:
    return None if given is None else predicate("visible", given, "tool", "context")


def predicate(label: str, check: Any, *parameters: str) -> Callable[..., object]:
    if not accepts(check, *parameters) or is_async(check):
        raise ValueError(f"{label} must be a sync function that takes ({', '.join(parameters)}).")
    return cast(Callable[..., object], check)
