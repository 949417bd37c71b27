"""`MCPTools`: the tools of one MCP server of any kind."""

import asyncio
import threading
from collections.abc import AsyncIterator, Awaitable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from itertools import count
from typing import Any, ClassVar, Unpack

lazy from mcp_types import GetPromptResult, Prompt, ReadResourceResult, Resource

from .._core.errors import ConnectError, suggest
from .._core.tool import Middleware, Visible, middleware_option
from .._core.toolkit import Toolkit
from .._explore.explorer import Explorer
from .._journal.journal import Journal, JournalOptions
from .._policy.predicates import visible_option
from .._wire.address import Address, Command, Transport, parse_address
from .._wire.dialects.base import Dialect
from .._wire.settings import Settings, WireOptions
from .invoke import identity_of, invoke
from .remote import Remote
from .selection import Catalog, Narrowing, Selection


class Options(Narrowing, WireOptions, JournalOptions, total=False):
    """The options that `MCPTools` and `MCPToolbox` take by keyword. docs/api.md describes each."""

    name: str | None
    tool_name_prefix: str | None
    refresh_connection: bool
    middleware: Iterable[Middleware] | None
    visible: Visible | None
    explore: bool


class MCPTools(Toolkit):
    """The tools of one MCP server, over stdio, Streamable HTTP, SSE or a `session` of the caller's.

    Args:
        command: The server to start, as a string that a shell would split, or a list.
        url: The server to connect to. `transport` is inferred from it.
        headers: Values or providers, by header name.

    Raises:
        ValueError: The options are wrong in a way that shows without a server.
    """

    _dialect: ClassVar[Dialect] = Dialect()
    _parameters: ClassVar[tuple[str, ...]] = ("command", "url", "transport", "headers")

    def __init__(
        self,
        command: Command | None = None,
        *,
        url: str | None = None,
        transport: Transport | None = None,
        headers: Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> None:
        for name in options.keys() - Options.__annotations__:
            known = [*Options.__annotations__, *self._parameters]
            raise TypeError(f"{type(self).__qualname__} has no option {name!r}.{suggest(name, known)}")
        address = self._locate(parse_address(command, url, transport, options))
        visible = visible_option(options.get("visible"))
        super().__init__(options.get("name") or address.name, options.get("refresh_connection", False), visible)
        self._settings = Settings(self._dialect, address, headers, options)
        prefix, middleware = options.get("tool_name_prefix"), middleware_option(options.get("middleware"))
        middleware = (self._hold, *middleware) if middleware else ()
        calling = Journal.of(options), partial(invoke, self), partial(identity_of, self)
        self._selection = Selection(self._settings, options, prefix, middleware, visible, *calling)
        self._explorer = (
            Explorer(self, prefix, middleware, visible, self._settings.style) if options.get("explore") else None
        )
        self._given_name = options.get("name")
        self._lock = threading.Lock()
        self._remote: Remote | None = None
        self._listings = count(1)
        self._newest_listing = 0
        self._catalog: Catalog | None = None

    async def is_alive(self) -> bool:
        if not self.initialized:
            return False
        async with self._using() as remote:
            return await remote.answers()

    async def list_resources(self) -> list[Resource]:
        """Return the server's resources. A Toolbox gives those of the selected toolsets."""
        async with self._using() as remote:
            return list(map(Resource.model_validate, await remote.list_all("resources", "uri")))

    async def read_resource(self, uri: str, *, context: Any = None) -> ReadResourceResult:
        async with self._using() as remote:
            answer = await remote.fetch("resources/read", "uri", {"uri": str(uri)}, context)
            return ReadResourceResult.model_validate(answer)

    async def list_prompts(self) -> list[Prompt]:
        """Return the server's prompts. A Toolbox gives those of the selected toolsets."""
        async with self._using() as remote:
            return list(map(Prompt.model_validate, await remote.list_all("prompts", "name")))

    async def get_prompt(
        self, name: str, arguments: Mapping[str, str] | None = None, *, context: Any = None
    ) -> GetPromptResult:
        params = {"name": name, "arguments": dict(arguments or {})}
        async with self._using() as remote:
            return GetPromptResult.model_validate(await remote.fetch("prompts/get", "name", params, context))

    def _recipe(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        arguments, options = super()._recipe()
        lock = self._selection.lock  # Its file may not be where the copy goes.
        return arguments, options | {"lock": lock} if lock else options

    def _locate(self, address: Address) -> Address:
        return address

    def _new_remote(self) -> Remote:
        return Remote(self._settings)

    def _opened(self) -> Remote:
        with self._lock:
            self._remote = self._remote or self._new_remote()
            return self._remote

    @asynccontextmanager
    async def _using(self) -> AsyncIterator[Remote]:
        async with self._life.call:
            with self._reading():
                yield self._opened()

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """Listings, prompts and resources are used as they come, so one of the wrong shape shows only in use."""
        try:
            yield
        except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
            problem = f"{self._settings.label} sent an answer that is not valid MCP ({type(error).__name__})."
            raise ConnectError(problem) from None

    async def _load(self, new_sessions: bool = False) -> None:
        if new_sessions:
            self._opened().connection.reset()
        turn = next(self._listings)
        with self._reading():
            discovered = await self._opened().discover(first=self._selection.catalog is None)
            with self._lock:
                if turn > self._newest_listing:  # A slow listing must not replace one that began after it.
                    self._offer(self._selection.update(discovered))
                    self._newest_listing = turn

    def _offer(self, catalog: Catalog) -> None:
        if catalog is not self._catalog:
            explorer, seconds = self._explorer, self._settings.timeout_seconds
            self._functions = explorer.around(catalog.offered, seconds) if explorer else catalog.offered
            self._withheld, self._catalog = catalog.withheld, catalog

    def _detach(self) -> Awaitable[object]:
        remote, self._remote = self._remote, None
        return remote.close() if remote else asyncio.sleep(0)


# Agno takes any class of this name for its own, and a team would leave it out without a word. See `NeedsAdapter`.
MCPTools.__name__ = "NeutralMCPTools"
