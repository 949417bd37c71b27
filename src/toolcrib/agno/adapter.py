"""Any toolkit as an Agno toolkit, with its lifecycle left to Agno or to the program."""

import threading
from collections.abc import Iterable, Mapping
from typing import Any, Self, TypedDict, Unpack
from uuid import uuid4

import agno.tools.mcp
from agno.tools.function import Function

from ..adapting import check_toolkit, offered
from ..errors import SelectionError
from ..lifecycle import Toolkit
from ..loops import run_sync
from ..selection import Names, check_names, names
from ..tool import Tool
from .caller import by_run
from .function import as_function

_LISTS = (
    "requires_confirmation_tools",
    "external_execution_required_tools",
    "stop_after_tool_call_tools",
    "show_result_tools",
)


class AgnoOptions(TypedDict, total=False):
    """The options of Agno's own `Toolkit`. The lists take the server's names or the offered ones."""

    id: str | None
    instructions: str | None
    add_instructions: bool
    requires_confirmation_tools: Names | None
    external_execution_required_tools: Names | None
    stop_after_tool_call_tools: Names | None
    show_result_tools: Names | None
    cache_results: bool
    cache_ttl: int
    cache_dir: str | None


class AgnoToolkit(agno.tools.mcp.MCPTools):
    """A toolkit for Agno's agents and teams. Agno knows it by its base class, whose connection it replaces.

    Attributes:
        toolkit: The framework-neutral toolkit, for calls from code.
    """

    def __init__(self, toolkit: Toolkit, **options: Unpack[AgnoOptions]) -> None:
        check_toolkit(toolkit)
        if unknown := options.keys() - AgnoOptions.__annotations__:
            raise TypeError(f"{min(unknown)!r} is not an option of Agno's. Pass it to the toolkit itself.")
        self.toolkit = toolkit
        given: dict[str, Any] = dict(options)
        given.update((option, list(names(option, given.get(option) or ()))) for option in _LISTS)
        super().__init__(name=toolkit.name, **given)
        self._built: tuple[Mapping[str, Tool] | None, dict[str, Function]] = None, {}
        self.timeout_seconds = 60
        self.refresh_connection = False  # `runs` sees to that, so Agno need not.
        self._made_from: object = toolkit, given
        self._personal = True
        self._cache_scope = uuid4().hex
        self._lists_checked = False
        self._lock = threading.Lock()
        self._by_hand = False

    # Tools

    @property
    def functions(self) -> dict[str, Function]:
        """The selected tools by name, as of the last listing."""
        tools, (source, functions) = self.toolkit.functions, self._built
        if tools is not source and (tools or self.toolkit.initialized):
            self._check_lists(tools)
            functions = {function.name: function for function in self._convert(tools.values(), self._cache_scope)}
            self._built = tools, functions
        return functions

    @functions.setter
    def functions(self, functions: dict[str, Function]) -> None:
        self._built = self.toolkit.functions, functions

    def get_functions(self) -> dict[str, Function]:
        """Return the tools for a run or a registry. An empty selection is an error."""
        if not self.toolkit.functions:  # A registry connects nothing.
            with self.toolkit:
                pass
        offered(self.toolkit)
        return self.functions

    def get_async_functions(self) -> dict[str, Function]:
        return {**self.get_functions(), **self.async_functions}

    def _check_lists(self, tools: Mapping[str, Tool]) -> None:
        # A name may belong to a server that has failed. Once all were found, a refresh may drop some.
        if self._lists_checked or getattr(self.toolkit, "failures", None):
            return
        known = self._known_names(tools)
        for option in _LISTS:
            check_names(self.name, option, "tool", getattr(self, option), known)
        self._lists_checked = True

    def _known_names(self, tools: Mapping[str, Tool]) -> set[str]:
        selected = [*tools.values(), *self.toolkit.withheld.values()]
        return {name for tool in selected for name in (tool.name, tool.original_name)}.union(self.exclude_tools or ())

    def _convert(self, tools: Iterable[Tool], cache_scope: str, personal: bool = False) -> list[Function]:
        lists = [set(getattr(self, option)) for option in _LISTS]
        # While a server is down, a name that matches nothing may be a typo for any tool that is here.
        in_doubt = not self._lists_checked and not (lists[0] | lists[1]) <= self._known_names(self.toolkit.functions)

        def convert(tool: Tool) -> Function:
            asks, external, stops, shows = (tool.name in listed or tool.original_name in listed for listed in lists)
            return as_function(
                self.toolkit,
                tool,
                requires_confirmation=asks or tool.requires_confirmation or (in_doubt and not external),
                external_execution=external,
                stop_after_tool_call=stops,
                show_result=shows or stops,
                # A cached write would report a change that was never made.
                cache_results=self.cache_results and tool.read_only,
                cache_dir=self.cache_dir,
                cache_ttl=self.cache_ttl,
                cache_scope=cache_scope,
                personal=personal or self._personal,
            )

        return list(map(convert, tools))

    # Lifecycle

    @property
    def initialized(self) -> bool:
        """Whether it is open. A run has its own hold, and is told so, lest it connect, close or skip the toolkit."""
        return by_run() or self.toolkit.initialized

    async def connect(self, force: bool = False) -> None:  # type: ignore[override]
        """Stay open until `close()`. It raises what `Toolkit.connect` does."""
        renewing = force and self.toolkit.initialized
        async with self:
            if renewing:
                await self.toolkit.connect(force=True)
            with self._lock:
                held, self._by_hand = self._by_hand, True
            if not held:
                await self.toolkit.__aenter__()

    async def close(self) -> None:  # type: ignore[override]
        """Undo `connect()`. Runs and calls that are under way finish first."""
        with self._lock:
            held, self._by_hand = self._by_hand, False
        if held:
            await self.toolkit.__aexit__()

    async def is_alive(self) -> bool:
        """Whether it is open and its server answers just now."""
        return await self.toolkit.is_alive()

    async def build_tools(self) -> None:
        await self.refresh_tools()

    async def refresh_tools(self) -> None:
        """Load the tools again. If that fails, it raises and `functions` stays as it was."""
        async with self:
            await self.toolkit.refresh_tools()

    async def initialize(self) -> None:
        await self.connect()

    async def __aenter__(self) -> Self:
        await self.toolkit.__aenter__()
        try:
            self._check_lists(self.toolkit.functions)
        except SelectionError:
            await self.toolkit.__aexit__()
            raise
        return self

    async def __aexit__(self, *details: object) -> None:
        await self.toolkit.__aexit__()

    def __enter__(self) -> Self:
        return run_sync(self.__aenter__())

    def __exit__(self, *details: object) -> None:
        run_sync(self.__aexit__())

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}: {len(self.toolkit.functions)} tools>"

    def __deepcopy__(self, memo: object) -> Self:
        return self


def as_toolkit(toolkit: Toolkit, **options: Unpack[AgnoOptions]) -> AgnoToolkit:
    """Wrap any toolkit for `Agent(tools=[...])`. Runs open and close it, unless it is open already."""
    return AgnoToolkit(toolkit, **options)
