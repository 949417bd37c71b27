"""Makes Agno's `Registry` restore a saved tool of ours as the live one, from the right toolkit or not at all.

Left alone, it keeps only the entrypoint, trusts the saved approval flags, and takes any toolkit of the same name.
"""

from typing import Any

from agno.exceptions import ComponentRehydrationError
from agno.registry import Registry
from agno.tools.function import Function

from .adapter import AgnoToolkit
from .function import Runner

_rehydrate = Registry._rehydrate_function
_is_duplicate = Registry._is_duplicate_tool


def restore_live_tools() -> None:
    Registry._rehydrate_function = _restore  # type: ignore[method-assign, assignment]
    Registry._is_duplicate_tool = _is_registered  # type: ignore[method-assign, assignment]


def _is_registered(registry: Registry, tool: Any) -> bool:
    # Agno would drop a namesake with other bindings, and so hide the clash from `_restore`.
    if isinstance(tool, AgnoToolkit):
        return any(_same(tool, other) for other in registry.tools)
    return _is_duplicate(registry, tool)


def _same(one: Any, other: Any) -> bool:
    return isinstance(one, AgnoToolkit) and type(one) is type(other) and one._made_from == other._made_from


def _restore(registry: Registry, saved: dict[str, Any], batch: dict[str, Any], strict: bool = False) -> Function:
    function = _rehydrate(registry, saved, batch, strict)
    if not isinstance(getattr(function.entrypoint, "__self__", None), Runner):
        return function
    if not (sources := batch.setdefault("toolcrib", {})):
        for owner, name, source in registry._iter_entrypoint_sources():
            sources.setdefault(name, []).append((owner, source))
    name, wanted = function.name, function.owning_toolkit
    found = [(owner, source) for owner, source in sources[name] if wanted in (None, getattr(owner, "name", None))]
    if not found:
        raise ComponentRehydrationError(
            f"{name!r} was saved from the toolkit {wanted!r}, which the registry lacks. Another may run it as "
            "someone else. Pass that name= to the right toolkit, or save the component again."
        )
    owner, live = found[-1]
    if not all(source is live or _same(other, owner) for other, source in found):
        raise ComponentRehydrationError(
            f"The registry has several different tools that could be {name!r} of {wanted or 'no toolkit'!r}. "
            "Give each toolkit its own name=, and save the component again."
        )
    restored: Function = live.model_copy()
    for field in ("description", "owning_toolkit", "source_toolkit"):
        setattr(restored, field, getattr(function, field))
    for gate in ("requires_confirmation", "external_execution", "approval_type"):
        setattr(restored, gate, getattr(live, gate) or getattr(function, gate))
    return restored
