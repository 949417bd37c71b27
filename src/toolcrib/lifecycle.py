"""What every toolkit has in common: its tools, and the one place that knows who is keeping it open."""

import asyncio
import threading
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Iterable, Mapping
from types import MappingProxyType
from typing import Any, Self, TypeVar

from ._misuse import NeedsAdapter
from .errors import ConnectError, SelectionError, suggest
from .loops import run_sync
from .result import ToolResult
from .tool import Arguments, Tool

T = TypeVar("T")

_closing: set[asyncio.Future[object]] = set()


async def gather(jobs: Iterable[Awaitable[T]]) -> list[T]:
    """Run jobs concurrently. The first error is raised only when all have ended, so that none is left running."""
    waiting = list(jobs)
    if len(waiting) == 1:
        return [await waiting[0]]
    results = []
    for outcome in await asyncio.gather(*waiting, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
        results.append(outcome)
    return results


class Toolkit(NeedsAdapter, ABC):
    """The base of `MCPTools`, `MCPToolbox` and `MCPClient`, and what every adapter takes.

    It stays open while anyone holds it: `connect()` until `close()`, each `with` block until it ends, and each
    call until it returns.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._functions: Mapping[str, Tool] = MappingProxyType({})
        self._withheld: Mapping[str, Tool] = MappingProxyType({})
        self._lock = threading.Lock()
        self._users = 0
        self._held = False
        self._open = False
        self._closed = False

    @property
    def functions(self) -> Mapping[str, Tool]:
        """The selected tools by name. A refresh replaces the whole mapping, and never changes one."""
        return self._functions

    @property
    def withheld(self) -> Mapping[str, Tool]:
        """The selected Toolbox tools that `functions` leaves out, for want of a token or a secure parameter."""
        return self._withheld

    @property
    def initialized(self) -> bool:
        """Whether it has connected and not yet closed."""
        return self._open

    async def connect(self, force: bool = False) -> None:
        """Connect and load the tools, unless that is done. `force` starts a new session and loads them again.

        Raises:
            ConnectError: The server is out of reach.
            AuthError: It refused the headers.
            SelectionError: An option names something that it does not have.
        """
        renewing = force and self._open
        await self.__aenter__()
        try:
            if renewing:
                await self._reconnect()
            else:
                self._held = True
        finally:
            await self.__aexit__()

    async def close(self) -> None:
        """Undo `connect()`. Blocks and calls that are under way finish first, and the last one closes."""
        with self._lock:
            self._held = False
            self._users += 1
        await self.__aexit__()

    async def refresh_tools(self) -> None:
        """Load the tools again. If that fails, it raises and `functions` stays as it was."""
        await self._ensure_open()
        async with self:
            await self._load()

    async def call(self, name: str, arguments: Arguments | None = None, *, context: Any = None) -> ToolResult:
        """Run a tool, by its name in `functions` or its server's own. Providers receive `context`.

        Raises:
            ToolcribError: One of its subclasses, for anything but success.
        """
        if not self._open:
            await self._ensure_open()
        tool = self._functions.get(name) or self._find(name)
        return await tool._invoke(tool, arguments, context)

    def call_sync(self, name: str, arguments: Arguments | None = None, *, context: Any = None) -> ToolResult:
        """Like `call`, but blocks. It works in any thread, even one whose event loop is running."""
        return run_sync(self.call(name, arguments, context=context))

    @abstractmethod
    async def before_run(self) -> None:
        """Refresh the tools if `refresh_connection` asks for it. Adapters call this as an agent run starts."""

    @abstractmethod
    async def is_alive(self) -> bool:
        """Whether it is open and its server answers just now."""

    async def __aenter__(self) -> Self:
        with self._lock:
            self._users += 1
        if not self._open:
            try:
                await self._load()
            except BaseException:
                await self.__aexit__()
                raise
            self._open, self._closed = True, False
        return self

    async def __aexit__(self, *details: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users or self._held:
                return
            self._closed |= self._open
            self._open = False
            closing = asyncio.ensure_future(self._detach())
        # Nobody else can reach these resources now, so a cancelled caller must not stop their closing.
        _closing.add(closing)
        closing.add_done_callback(_closing.discard)
        await asyncio.shield(closing)

    def __enter__(self) -> Self:
        return run_sync(self.__aenter__())

    def __exit__(self, *details: object) -> None:
        run_sync(self.__aexit__())

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}: {len(self._functions)} tools>"

    def __deepcopy__(self, memo: object) -> Self:
        # Frameworks copy an agent for each run. The copies share the toolkit, as all its users do.
        return self

    async def _ensure_open(self) -> None:
        """Connect on first use, but never reopen what its owner has closed."""
        if self._closed and not self._users:
            raise ConnectError(f"{self.name} is closed. Call it inside its `with` block, or connect() again.")
        if not self._open and self._users:  # Someone is opening it, and it is theirs to close.
            async with self:
                pass
        elif not self._open:
            await self.connect()

    def _find(self, name: str) -> Tool:
        """Look beyond `functions`. A withheld tool is found too, since calling it says what it lacks."""
        tools = (*self._functions.values(), *self._withheld.values())
        matches = [tool for tool in tools if name in (tool.name, tool.original_name)]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise SelectionError(f"{name!r} could be {' or '.join(repr(t.name) for t in matches)}. Use one of those.")
        raise SelectionError(
            f"{name!r} is not among the tools selected from {self.name}.{suggest(name, self._functions)}"
        )

    @abstractmethod
    async def _load(self) -> None:
        """Open whatever is not open, list the tools and replace `_functions`. Calls to this may overlap."""

    @abstractmethod
    async def _reconnect(self) -> None:
        """Like `_load`, on new sessions."""

    @abstractmethod
    def _detach(self) -> Awaitable[object]:
        """Let go of the open resources at once, so that the next user gets new ones. Return what closes them."""
