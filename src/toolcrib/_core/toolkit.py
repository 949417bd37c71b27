"""What every toolkit has in common."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable, Collection, Iterator, KeysView, Mapping
from contextlib import AbstractAsyncContextManager
from copy import deepcopy
from functools import partial
from operator import is_
from typing import Any, Self, Unpack

from .errors import SelectionError, suggest
from .lifecycle import Lease, Lifecycle
from .loops import run_sync
from .misuse import NeedsAdapter
from .names import check_names
from .result import ToolResult
from .tool import Arguments, Call, CallOptions, Run, Tool, Visible


class Shared(AbstractAsyncContextManager[Any]):
    """Works in `with` as it does in `async with`, and is pickled and deep-copied as the options that made it."""

    _made_with: Callable[[], tuple[tuple[Any, ...], dict[str, Any]]]

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        made = super().__new__(cls)
        given = tuple(map(_snapshot, arguments)), _snapshot(options)
        made._made_with = lambda: given  # A closure, so that printing the attributes shows no secret.
        return made

    def __enter__(self) -> Self:
        run_sync(self.__aenter__())
        return self

    def __exit__(self, *details: object) -> None:
        run_sync(self.__aexit__(None, None, None))

    def __reduce__(self) -> Any:
        arguments, options = self._recipe()
        for option in filter(options.get, ("session", "auth", "ssl_context")):
            raise TypeError(f"A toolkit with {option}= can't be pickled, since that holds a connection or a secret.")
        return partial(type(self), **options), arguments

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        arguments, options = self._recipe()
        return type(self)(*(_deep(value, memo) for value in arguments), **options)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def _recipe(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        arguments, options = self._made_with()
        if any(isinstance(value, Iterator) for value in (*arguments, *options.values())):
            raise TypeError("A toolkit that was given an iterator, which it has used up, can't be copied. Give a list.")
        return arguments, options


def _snapshot(value: Any) -> Any:
    """The caller may go on to change a container, as for the next user's toolkit."""
    if isinstance(value, Mapping):
        return {name: _snapshot(item) for name, item in value.items()}
    return list(map(_snapshot, value)) if isinstance(value, list | set | KeysView) else value


def _deep(value: Any, memo: dict[int, Any]) -> Any:
    """Copy the toolkits in an argument. Providers and the like stay the caller's own."""
    if type(value) is dict:
        return {name: _deep(item, memo) for name, item in value.items()}
    return deepcopy(value, memo) if isinstance(value, Shared) else value


class Toolkit(NeedsAdapter, Shared):
    """The base of `MCPTools`, `MCPToolbox` and `MCPClient`, and what every adapter takes.

    A call or a run opens it if need be. Only `close()`, or the end of the outermost `with`, closes it for good.
    """

    def __init__(self, name: str, refresh_connection: bool, visible: Visible | None) -> None:
        self.name = name
        self._refresh, self._visible = refresh_connection, visible
        self._functions: Mapping[str, Tool] = frozendict()
        self._withheld: Mapping[str, Tool] = frozendict()
        self._life = Lifecycle(lambda: self.name, self._load, self._detach)
        self._connected = Lease(self._life.owner)
        self._found_names: set[str] = set()

    @property
    def functions(self) -> Mapping[str, Tool]:
        """The selected tools by name. A refresh that finds a change replaces the whole mapping."""
        return self._functions

    @property
    def withheld(self) -> Mapping[str, Tool]:
        """The selected tools that `functions` leaves out. Each has the reason in `withheld_because`."""
        return self._withheld

    @property
    def initialized(self) -> bool:
        """Whether it is open."""
        return self._life.open

    async def connect(self, force: bool = False) -> None:
        """Connect and load the tools, unless that is done. `force` starts a new session and loads them again.

        Raises:
            ConnectError: The server is out of reach.
            AuthError: It refused the headers.
            SelectionError: An option names something that it does not have.
        """
        renewing = force and self._life.open
        if not (renewing and self._life.kept):  # To renew another's connection is not to take it over.
            await self._connected.take()
        if renewing:
            async with self._life.call:
                await self._load(new_sessions=True)

    async def close(self) -> None:
        """Close it for good. Blocks and calls that are under way finish first."""
        await self._connected.end()

    async def refresh_tools(self) -> None:
        """Load the tools again. If that fails, it raises and `functions` stays as it was."""
        async with self._life.call:
            await self._load()

    async def before_run(self) -> None:
        """Get ready for an agent run: list the tools, unless it is held open and has no `refresh_connection`."""
        if self._lists_for_run():
            await self._life.start_run()

    async def call(self, name: str, arguments: Arguments | None = None, **options: Unpack[CallOptions]) -> ToolResult:
        """Run a tool, by its name in `functions` or its server's own. Providers receive `context`.

        Raises:
            ToolcribError: One of its subclasses, for anything but success.
        """
        if self._life.open:
            return await (self._functions.get(name) or self._find(name)).call(arguments, **options)
        async with self._life.call:
            return await self.call(name, arguments, **options)

    def call_sync(self, name: str, arguments: Arguments | None = None, **options: Unpack[CallOptions]) -> ToolResult:
        """Like `call`, but blocks. It works in any thread, even one whose event loop is running."""
        return run_sync(self.call(name, arguments, **options))

    @abstractmethod
    async def is_alive(self) -> bool:
        """Whether it is open and its server answers just now."""

    async def __aenter__(self) -> Self:
        await self._life.take(self._life.owner)
        return self

    async def __aexit__(self, *details: object) -> None:
        await self._life.release(self._life.owner)

    def __repr__(self) -> str:
        return f"<{type(self).__qualname__} {self.name}: {len(self._functions)} tools>"

    async def _hold(self, call: Call, run: Run) -> ToolResult:
        """The outermost middleware, so that a call which waits in another one counts as under way."""
        async with self._life.call:
            return await run(call)

    def _parts(self) -> Collection[Toolkit]:
        """Return itself, and any toolkits that it is made of."""
        return [self]

    @property
    def _selected(self) -> list[Tool]:
        return [*self.functions.values(), *self.withheld.values()]

    def _lists_for_run(self) -> bool:
        return self._refresh or not (self._life.open and self._life.kept)

    def _find(self, name: str) -> Tool:
        """Look a tool up by either name. A withheld one is found too, since calling it says what it lacks."""
        if tool := self._functions.get(name):
            return tool
        matches = [tool for tool in self._selected if name in (tool.name, tool.original_name)]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise SelectionError(f"{name!r} could be {' or '.join(repr(t.name) for t in matches)}. Use one of those.")
        raise SelectionError(
            f"{name!r} is not among the tools selected from {self.name}.{suggest(name, self._functions)}"
        )

    def _in_doubt(self, option: str, given: Collection[str], tools: Collection[Tool]) -> list[str]:
        """Refuse a name that has never been a tool's. Return those that only a server that has failed can settle."""
        if not (new := [name for name in given if name not in self._found_names]):
            return []
        known = {name for tool in tools for name in (tool.name, tool.original_name)}
        self._found_names.update(known.intersection(new))
        if not self._missing():
            check_names(self.name, option, "tool", new, known)
        return [name for name in new if name not in known and not self._missing(name)]

    def _missing(self, tool: str | None = None) -> list[str]:
        """Return the servers whose tools are unknown, or just those whose prefix is on `tool`."""
        return []

    @abstractmethod
    async def _load(self, new_sessions: bool = False) -> None:
        """Open whatever is not open, list the tools and replace `_functions`. Calls to this may overlap."""

    @abstractmethod
    def _detach(self) -> Awaitable[object]:
        """Let go of the open resources at once, so that the next user gets new ones. Return what closes them."""


class Derived[T]:
    """A value that is made from some toolkits' `functions`, and made again once any of them has been replaced."""

    def __init__(self, sources: Callable[[], list[Any]], make: Callable[[], T]) -> None:
        self._sources, self._make = sources, make
        self._last: tuple[list[Any], T] | None = None

    @staticmethod
    def for_each_tool(toolkit: Toolkit, adapt: Callable[[Tool], T]) -> Derived[dict[str, T]]:
        return Derived(lambda: [toolkit.functions], lambda: {n: adapt(tool) for n, tool in toolkit.functions.items()})

    @property
    def outdated(self) -> bool:
        now, last = self._sources(), self._last
        return last is None or len(now) != len(last[0]) or not all(map(is_, now, last[0], strict=True))

    def set(self, value: T) -> None:
        self._last = self._sources(), value

    def get(self) -> T:
        if self.outdated or self._last is None:
            self._last = self._sources(), self._make()
        return self._last[1]
