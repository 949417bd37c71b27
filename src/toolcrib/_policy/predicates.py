"""The options that are predicates. Frameworks ask them in place, so they are sync."""

from collections.abc import Callable
from typing import Any, cast

from .._wire.providers import is_async, signature_of


def visible_option(given: Any) -> Callable[..., object] | None:
    return None if given is None else predicate("visible", given, "tool", "context")


def predicate(label: str, check: Any, *parameters: str) -> Callable[..., object]:
    try:
        signature_of(check).bind(*parameters)
        if not is_async(check):
            return cast(Callable[..., object], check)
    except TypeError, ValueError:
        pass
    raise ValueError(f"{label} must be a sync function that takes ({', '.join(parameters)}).")
