"""Any toolkit as an Agno toolkit.

Left alone, Agno would close an MCP toolkit under its other runs, and go on without one that fails to connect. So this
one says that it is always `initialized`, and raises a failed listing where Agno asks for the tools, which ends the run.
"""

import weakref
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from functools import partial
from time import monotonic
from typing import Any, Self, TypedDict, Unpack

import agno.tools.mcp
from agno.tools.function import Function

from .._core.adapting import offered, refuse_options
from .._core.lifecycle import Lease
from .._core.loops import run_sync
from .._core.names import Names, names
from .._core.tool import Tool
from .._core.toolkit import Derived, Shared, Toolkit
from .._wire.settings import TIMEOUT_SECONDS
from ._cache import Cache
from ._function import as_function, for_async_run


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


_LISTS = [option for option in AgnoOptions.__annotations__ if option.endswith("_tools")]


class _Offer(dict[str, Function]):
    """A plain `dict` takes no weak reference."""


# The toolkit that an async run has just found to need a listing, and what each such listing came to.
_starting: ContextVar[object] = ContextVar("starting", default=None)
_listed: ContextVar[Mapping[object, Exception | bool] | None] = ContextVar("listed", default=None)
# Whether it is a registry that asks for the tools. The last listing will do for that.
restoring: ContextVar[bool] = ContextVar("restoring", default=False)


class AgnoToolkit(Shared, agno.tools.mcp.MCPTools):
    """A toolkit for Agno's agents and teams. Agno knows it by its base class, whose connection it replaces.

    Attributes:
        toolkit: The framework-neutral toolkit, for calls from code.
    """

    def __init__(self, toolkit: Toolkit, **options: Unpack[AgnoOptions]) -> None:
        self._check(toolkit)
        if unknown := options.keys() - AgnoOptions.__annotations__:
            raise TypeError(f"{min(unknown)!r} is not an option of Agno's. Pass it to the toolkit itself.")
        self.toolkit = toolkit
        self._built: Derived[dict[str, Function]] = Derived(list, dict)
        given: dict[str, Any] = dict(options)
        given.update((option, list(names(option, given.get(option)))) for option in _LISTS)
        super().__init__(name=toolkit.name, timeout_seconds=TIMEOUT_SECONDS, **given)
        self._built = Derived(lambda: [toolkit.functions], self._build)
        self._connected = Lease(toolkit._life.keeper)  # The toolkit is not the wrapper's to close for good.
        self._made_from: object = toolkit, given
        self._cache = Cache(self.cache_ttl)
        self._offer: tuple[Callable[[], object], float] = lambda: None, 0

    def _check(self, toolkit: Toolkit) -> None:
        advice = "Import the class from toolcrib, and use Agent(tools=as_tool_factory(toolkit), cache_callables=False)."
        refuse_options(toolkit, "An Agno toolkit", visible=advice)

    # Tools

    @property
    def functions(self) -> dict[str, Function]:
        """The selected tools by name, as of the last listing."""
        return self._built.get()

    @functions.setter
    def functions(self, functions: dict[str, Function]) -> None:
        self._built.set(functions)

    def get_functions(self) -> dict[str, Function]:
        """Return the tools for a sync run or a registry. What this raises fails the run."""
        return self._offered(restoring.get() and bool(self.toolkit.functions), lambda function: function, {})

    def get_async_functions(self) -> dict[str, Function]:
        if isinstance(outcome := self._take_outcome(), Exception):
            raise outcome
        return self._offered(outcome, for_async_run, self.async_functions)

    def _take_outcome(self) -> Exception | bool:
        waiting = dict(_listed.get() or {})
        outcome = waiting.pop(self, False)
        _listed.set(waiting)
        return outcome

    def _offered(self, listed: bool, adapt: Callable[[Function], Function], extra: dict[str, Function]) -> _Offer:
        earlier, since = self._offer
        again = earlier() is not None and monotonic() - since < 1  # A run asks again while it has the first answer.
        if not (listed or again) and self.toolkit._lists_for_run():
            run_sync(self.toolkit.before_run())
        offer = _Offer({name: adapt(function) for name, function in self._for_run().items()} | extra)
        if listed or not again:
            self._offer = weakref.ref(offer), monotonic()
        return offer

    def _for_run(self) -> dict[str, Function]:
        self._check(self.toolkit)  # A client may have been given another server since.
        offered(self.toolkit)
        return self.functions

    def _build(self) -> dict[str, Function]:
        if not (self.toolkit.functions or self.toolkit.initialized):
            return {}
        return {function.name: function for function in self._convert(self.toolkit.functions.values(), self._cache)}

    def _convert(self, tools: Iterable[Tool], cache: Cache, *, bare: bool = False) -> list[Function]:
        lists = [set(getattr(self, option)).difference(self.exclude_tools or ()) for option in _LISTS]
        selected = self.toolkit._selected
        doubts = [self.toolkit._in_doubt(*pair, selected) for pair in zip(_LISTS, lists, strict=True)]

        def convert(tool: Tool) -> Function:
            asks, external, stops, shows = (tool.name in listed or tool.original_name in listed for listed in lists)
            return as_function(
                self.toolkit,
                tool._at_heart(partial(cache.around, tool.name)) if self.cache_results else tool,
                requires_confirmation=asks or tool.requires_confirmation or (any(doubts[:2]) and not external),
                external_execution=external,
                stop_after_tool_call=stops,
                show_result=shows or stops,
                bare=bare,
            )

        return list(map(convert, tools))

    # What an async run asks before it starts

    @property
    def initialized(self) -> bool:
        """Always true, since it opens when it is needed. `toolkit.initialized` says whether it is open."""
        return True

    @property
    def refresh_connection(self) -> bool:
        """Whether a run needs a listing. If so, Agno asks `is_alive()` and then awaits `build_tools()`."""
        due = self.toolkit._lists_for_run()
        _starting.set(self if due else None)
        self._take_outcome()  # An earlier run leaves one if it fails before it asks for the tools.
        return due

    @refresh_connection.setter
    def refresh_connection(self, value: bool) -> None:
        """It follows the toolkit's own option."""

    async def is_alive(self) -> bool:
        """Whether it is open and its server answers just now."""
        if _starting.get() is self:  # The listing will tell. On a no, Agno would hide the error of `connect()`.
            _starting.set(None)
            return True
        return await self.toolkit.is_alive()

    async def build_tools(self) -> None:
        """Get ready for a run. Agno would only log an error from here, so `get_async_functions()` raises it."""
        outcome: Exception | bool = True
        try:
            await self.toolkit.before_run()
        except Exception as error:
            outcome = error
        _listed.set({**(_listed.get() or {}), self: outcome})

    # For the program

    async def connect(self, force: bool = False) -> bool:  # type: ignore[override]
        """Stay open until `close()`. It raises what `Toolkit.connect` does."""
        renewing = force and self.toolkit.initialized
        async with self.toolkit._life.keeper:
            self._built.get()  # It checks the names in the lists.
            await self._connected.take()
        if renewing:
            await self.toolkit.connect(force=True)
        return True

    async def close(self) -> None:  # type: ignore[override]
        """Undo `connect()`. Calls that are under way finish first."""
        await self._connected.end()

    async def refresh_tools(self) -> None:
        """Load the tools again. If that fails, it raises and `functions` stays as it was."""
        async with self.toolkit._life.run:
            await self.toolkit.refresh_tools()

    async def initialize(self) -> None:
        await self.connect()

    async def __aenter__(self) -> Self:
        async with self.toolkit._life.keeper:
            self._built.get()
            await self.toolkit.__aenter__()
        return self

    async def __aexit__(self, *details: object) -> None:
        await self.toolkit.__aexit__()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} for {self.toolkit!r}>"


def as_toolkit(toolkit: Toolkit, **options: Unpack[AgnoOptions]) -> AgnoToolkit:
    """Wrap any toolkit for `Agent(tools=[...])`. A run opens it if need be."""
    return AgnoToolkit(toolkit, **options)
