"""A `Registry` that restores a saved tool of ours as the live one, from the right toolkit or not at all."""

from contextvars import copy_context
from typing import Any

import agno.registry
from agno.exceptions import ComponentRehydrationError
from agno.tools import Toolkit
from agno.tools.function import Function

from ._adapter import AgnoToolkit, restoring
from ._function import ToolFunction, runner_of


class Registry(agno.registry.Registry):
    """Agno's own keeps only a tool's entrypoint, trusts its saved approval, and takes any toolkit that has its name."""

    def add_tool(self, tool: Any, *arguments: Any, **options: Any) -> None:
        super().add_tool(tool, *arguments, **options)
        # Agno drops a namesake with other bindings, which would hide the clash.
        if isinstance(tool, AgnoToolkit) and not any(_same(tool, other) for other in self.tools):
            self.tools.append(tool)

    def rehydrate_function(self, func_dict: dict[str, Any]) -> Function:
        return self._live(_restoring(super().rehydrate_function, func_dict))

    def rehydrate_functions(self, func_dicts: list[dict[str, Any]], strict: bool = False) -> list[Any]:
        restored = _restoring(super().rehydrate_functions, func_dicts, strict)
        return [self._live(tool) if isinstance(tool, Function) else tool for tool in restored]

    def _live(self, saved: Function) -> Function:
        if not runner_of(saved):
            return saved
        name, wanted = saved.name, saved.owning_toolkit
        toolkits = [tool for tool in self.tools if isinstance(tool, Toolkit) and wanted in (None, tool.name)]
        found: list[tuple[Any, Any]] = [(each, each.functions[name]) for each in toolkits if name in each.functions]
        if wanted is None:
            loose = [tool for tool in self.tools if not isinstance(tool, Toolkit)]
            found += [
                (tool, tool) for tool in loose if name in (getattr(tool, key, None) for key in ("name", "__name__"))
            ]
        if not found:
            raise ComponentRehydrationError(
                f"{name!r} was saved from the toolkit {wanted!r}, which the registry lacks. Another may run it as "
                "someone else. Pass that name= to the right toolkit, or save the component again."
            )
        owner, live = found[-1]
        if not all(function is live or _same(other, owner) for other, function in found):
            raise ComponentRehydrationError(
                f"The registry has several different tools that could be {name!r} of {wanted or 'no toolkit'!r}. "
                "Give each toolkit its own name=, and save the component again."
            )
        restored: ToolFunction = live.model_copy()
        restored.description, restored.owning_toolkit, restored.bare = saved.description, wanted, True
        # Each run asks this toolkit for its tools just to add its instructions, and that may mean a listing.
        restored.source_toolkit = saved.source_toolkit if owner.add_instructions else None
        for gate in ("requires_confirmation", "external_execution", "approval_type"):
            setattr(restored, gate, getattr(live, gate) or getattr(saved, gate))
        return restored


def _restoring(method: Any, *arguments: Any) -> Any:
    context = copy_context()
    context.run(restoring.set, True)
    return context.run(method, *arguments)


def _same(one: Any, other: Any) -> bool:
    return isinstance(one, AgnoToolkit) and type(one) is type(other) and one._made_from == other._made_from
