"""Tools for each user. Agno tells a toolkit nothing of its run, but it does tell a factory."""

from collections.abc import Callable
from copy import copy
from typing import Any, Self, Unpack

from agno.run import RunContext
from agno.tools.function import Function

from .._core.adapting import check_toolkit
from .._core.misuse import NotATool
from .._core.toolkit import Toolkit
from ._adapter import AgnoOptions, AgnoToolkit


class _ForOneRun(AgnoToolkit):
    context: RunContext | None = None

    def _check(self, toolkit: Toolkit) -> None:
        check_toolkit(toolkit)

    def _for_run(self) -> dict[str, Function]:
        functions, tools = super()._for_run(), self.toolkit.functions
        return {
            name: each for name, each in functions.items() if name in tools and tools[name].visible_to(self.context)
        }


class _Factory(NotATool):
    def __init__(self, shared: _ForOneRun, others: tuple[Any, ...]) -> None:
        self._shared, self._others = shared, others

    def __call__(self, run_context: RunContext, agent: Any = None, team: Any = None) -> list[Any]:
        if (owner := agent or team) and owner.cache_callables and not owner.callable_tools_cache_key:
            raise ValueError("Give the agent cache_callables=False, or a user's first tools would be theirs for good.")
        mine = copy(self._shared)
        mine.context = run_context
        return [mine, *self._others]

    def __deepcopy__(self, memo: object) -> Self:
        return self  # AgentOS copies an agent for each request.

    def _remedy(self) -> str:
        return "Write tools=as_tool_factory(toolkit, *other_tools), with no list around it."


def as_tool_factory(toolkit: Toolkit, *others: Any, **options: Unpack[AgnoOptions]) -> Callable[..., list[Any]]:
    """Return a value for `Agent(tools=..., cache_callables=False)`: the tools that are `visible`, and `others`."""
    return _Factory(_ForOneRun(toolkit, **options), others)
