"""`MCPClient`: several servers as one toolkit."""

import logging
import os
import threading
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any, Self, Unpack

lazy from mcp_types import GetPromptResult, Prompt, ReadResourceResult, Resource

from .._core.errors import SelectionError, ToolcribError, suggest
from .._core.hiding import column_names
from .._core.lifecycle import Lease
from .._core.loops import gather
from .._core.names import Names, collisions, exposed_name
from .._core.result import Style
from .._core.tool import Middleware, Tool, Visible, middleware_option
from .._core.toolkit import Derived, Toolkit
from .._explore.explorer import Explorer
from .._journal.journal import Journal, JournalOptions
from .._mcp.toolkit import MCPTools, Options
from .._policy.confirmation import Confirmation, ConfirmationRule
from .._policy.predicates import visible_option
lazy from .config import read_servers

logger = logging.getLogger("toolcrib")

GOING_ON = "Going on with the other servers."


class MCPClient(Toolkit):
    """The tools of several toolkits, which connect concurrently. docs/api.md lists its options.

    Its `require_confirmation`, `hide_columns`, `visible` and `middleware` apply on top of each server's own.
    """

    def __init__(
        self,
        servers: Mapping[str, MCPTools] | None = None,
        include_server_prefix: bool = True,
        tool_name_prefix: str | None = None,
        require_confirmation: Confirmation = False,
        allow_partial: bool = False,
        *,
        name: str = "mcp-client",
        refresh_connection: bool = False,
        middleware: Iterable[Middleware] | None = None,
        hide_columns: Names | None = None,
        visible: Visible | None = None,
        explore: bool = False,
        **journal: Unpack[JournalOptions],
    ) -> None:
        for option in journal.keys() - JournalOptions.__annotations__:
            hint = " Give it to a server's own toolkit." if option in Options.__annotations__ else ""
            raise TypeError(f"MCPClient has no option {option!r}.{hint}")
        super().__init__(name, refresh_connection, visible_option(visible))
        self._hidden = column_names(hide_columns)
        self._servers: dict[str, MCPTools] = {}
        self._server_prefix = include_server_prefix
        self._prefix = tool_name_prefix
        self._confirmation = ConfirmationRule(require_confirmation)
        self._allow_partial = allow_partial
        self._middleware = (self._hold, *middleware_option(middleware))
        self._journal = Journal.of(journal)
        style = Style(hidden=self._hidden)
        self._explorer = Explorer(self, tool_name_prefix, self._middleware, self._visible, style) if explore else None
        self._lock = threading.Lock()
        self._leases: dict[str, Lease] = {}
        self._failures: dict[str, ToolcribError] = {}
        self._combined = Derived(lambda: [self._servers[name].functions for name in self._joined()], self._combine)
        if not isinstance(servers, Mapping | None):
            raise ValueError("servers must map names to toolkits. For a file, use MCPClient.from_config().")
        for server, toolkit in (servers or {}).items():
            self.add_server(server, toolkit)

    @classmethod
    def from_config(
        cls,
        config: str | os.PathLike[str] | Mapping[str, Any],
        *,
        servers: Names | None = None,
        inputs: Mapping[str, str] | None = None,
        **options: Any,
    ) -> Self:
        """Make a client from a config file of Claude Desktop, Cursor or VS Code, or from its parsed content.

        Args:
            servers: Take only these entries.
            inputs: The values of `${input:id}`, by id.
            **options: Any other option of `MCPClient`.

        Raises:
            ValueError: The file is unreadable or wrong. The message names the place.
        """
        return cls(read_servers(config, servers, inputs or {}), **options)

    @property
    def servers(self) -> Mapping[str, MCPTools]:
        return MappingProxyType(self._servers)

    @property
    def failures(self) -> Mapping[str, ToolcribError]:
        """Why each server that failed the last connect or refresh did so."""
        return MappingProxyType(self._failures)

    def add_server(self, name: str, toolkit: MCPTools) -> Self:
        """Add a server. If the client is open, it joins at the next `refresh_tools()`."""
        if not (isinstance(name, str) and name) or name in self._servers:
            raise ValueError(f"Each server needs a name of its own, and {name!r} is not one.")
        if not isinstance(toolkit, MCPTools):
            raise ValueError(f"The server {name!r} must be a toolcrib.MCPTools or toolcrib.MCPToolbox.")
        self._servers = {**self._servers, name: toolkit}
        return self

    def add_stdio_server(self, name: str, command: str, args: Sequence[str] | None = None, **options: Any) -> Self:
        """Add a server to start. With `args`, `command` is just the program, and is not split."""
        if isinstance(args, str):
            raise ValueError("args must be a list of strings.")
        return self.add_server(name, MCPTools(command if args is None else [command, *args], **options))

    def add_sse_server(
        self, name: str, url: str, headers: Mapping[str, Any] | None = None, api_key: str | None = None, **options: Any
    ) -> Self:
        """Add an SSE server. `api_key` is sent as a bearer token."""
        return self.add_server(name, MCPTools(url=url, transport="sse", headers=_with_key(headers, api_key), **options))

    def add_streamable_http_server(
        self, name: str, url: str, headers: Mapping[str, Any] | None = None, api_key: str | None = None, **options: Any
    ) -> Self:
        """Add a Streamable HTTP server. `api_key` is sent as a bearer token."""
        headers = _with_key(headers, api_key)
        return self.add_server(name, MCPTools(url=url, transport="streamable-http", headers=headers, **options))

    def connected_servers(self) -> list[str]:
        return [name for name in self._servers if self.is_connected(name)]

    def is_connected(self, name: str) -> bool:
        """Whether the client is open and this server answered its last connect or refresh."""
        return name in self._joined() and name not in self._failures

    async def before_run(self) -> None:
        if super()._lists_for_run():
            await self._life.start_run()
        elif self._lists_for_run():
            async with self._life.call:
                await self._visit(self._due())

    async def is_alive(self) -> bool:
        """Whether every server answers, or with `allow_partial`, any."""
        answers = await gather(toolkit.is_alive() for toolkit in self._servers.values())
        return self.initialized and (any if self._allow_partial else all)(answers)

    async def list_resources(self) -> dict[str, list[Resource]]:
        """Return the resources of each connected server."""
        return await self._from_each(MCPTools.list_resources)

    async def list_prompts(self) -> dict[str, list[Prompt]]:
        """Return the prompts of each connected server."""
        return await self._from_each(MCPTools.list_prompts)

    async def read_resource(self, server: str, uri: str, *, context: Any = None) -> ReadResourceResult:
        return await (await self._server(server)).read_resource(uri, context=context)

    async def get_prompt(
        self, server: str, name: str, arguments: Mapping[str, str] | None = None, *, context: Any = None
    ) -> GetPromptResult:
        return await (await self._server(server)).get_prompt(name, arguments, context=context)

    def _recipe(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        arguments, options = super()._recipe()
        return (dict(self._servers), *arguments[1:]), {k: v for k, v in options.items() if k != "servers"}

    def _parts(self) -> list[Toolkit]:
        return [self, *self._servers.values()]

    def _joined(self) -> list[str]:
        leases = self._leases
        return [name for name in self._servers if name in leases and leases[name].held]

    def _due(self) -> list[str]:
        return [name for name in list(self._leases) if self._servers[name]._refresh]

    def _lists_for_run(self) -> bool:
        return super()._lists_for_run() or bool(self._due()) or self._combined.outdated

    async def _server(self, name: str) -> MCPTools:
        async with self._life.call:
            if name in self._joined():
                return self._servers[name]
        if name in self._failures:
            raise _as_one([self._failures[name]])
        if name in self._servers:
            raise SelectionError(f"The server {name!r} has not joined yet. Call refresh_tools().")
        raise SelectionError(f"There is no server {name!r}.{suggest(name, self._servers)}")

    async def _from_each(self, ask: Callable[[MCPTools], Awaitable[Any]]) -> dict[str, Any]:
        async with self._life.call:
            connected = self.connected_servers()
            return dict(zip(connected, await gather(ask(self._servers[name]) for name in connected), strict=True))

    async def _load(self, new_sessions: bool = False) -> None:
        if not self._servers:
            raise SelectionError("This MCPClient has no servers. Add one before you connect.")
        await self._visit(list(self._servers), new_sessions)

    async def _visit(self, servers: list[str], new_sessions: bool = False) -> None:
        """Open or renew these servers, and offer the tools of all that are open."""
        failed: dict[str, ToolcribError] = {}

        async def visit(name: str) -> None:
            toolkit = self._servers[name]
            lease = self._leases.setdefault(name, Lease(toolkit._life.keeper))
            try:
                await (toolkit._load(new_sessions) if lease.held else lease.take())
            except ToolcribError as error:
                failed[name] = type(error)(f"Server {name!r}: {error}")

        await gather(map(visit, servers))
        with self._lock:
            before = self._failures
            failures = {name: error for name, error in before.items() if name not in servers} | failed
            self._failures = {name: failures[name] for name in self._servers if name in failures}
            if failed and not (self._allow_partial and self.connected_servers()):
                raise _as_one(list(self._failures.values()))
            self._combined.get()
        for name, error in failed.items():
            if name not in before or not self.initialized:
                logger.warning("%s %s", error, GOING_ON)

    def _combine(self) -> None:
        servers = {name: self._servers[name] for name in self._joined()}
        offered = [(name, self._offer(name, tool)) for name in servers for tool in servers[name].functions.values()]
        withheld = [(name, self._offer(name, tool)) for name in servers for tool in servers[name].withheld.values()]
        for error in collisions((tool.name, repr(name)) for name, tool in offered + withheld).values():
            raise error
        every = [tool for _, tool in offered + withheld]
        if doubtful := self._in_doubt("require_confirmation", self._confirmation.names, every):
            logger.warning(
                "require_confirmation names %r, which is a typo or a tool of a server that has failed. "
                "Until that server joins, every tool needs confirmation.",
                doubtful[0],
            )
            offered = [(name, replace(tool, _asks=True)) for name, tool in offered]
        self._withheld = frozendict({tool.name: tool for _, tool in withheld})
        functions = frozendict({tool.name: tool for _, tool in offered})
        seconds = max((server._settings.timeout_seconds for server in servers.values()), default=0)
        self._functions = self._explorer.around(functions, seconds) if self._explorer else functions

    def _offer(self, server: str, tool: Tool) -> Tool:
        name = exposed_name(self._prefix, server if self._server_prefix else None, tool.name)
        asks = self._confirmation.of(name, tool.original_name, read_only=tool.read_only)
        if tool._journal == Journal():  # A server's own choice comes first.
            tool = replace(tool, _journal=self._journal)
        tool = tool._hiding(self._hidden) if self._hidden else tool
        return tool._offered_as(name, self._middleware, _asks=asks, _visible=self._visible)

    def _missing(self, tool: str | None = None) -> list[str]:
        missing = [server for server in self._failures if server not in self._joined()]
        if tool is None:
            return missing
        prefix = f"{self._prefix}_" if self._prefix else ""
        return [server for server in missing if self._server_prefix and tool.startswith(f"{prefix}{server}_")]

    def _find(self, name: str) -> Tool:
        if tool := self._functions.get(name):
            return tool
        matches = [tool for tool in self._functions.values() if tool.original_name == name]
        if not matches and (owners := self._missing(name)):
            raise _as_one([self._failures[server] for server in owners])
        # An outage must not turn an ambiguous name into a call to whichever server is left.
        if len(matches) == 1 and (missing := self._missing()):
            raise SelectionError(
                f"The server {missing[0]!r} has failed, and may offer {name!r} too. Use {matches[0].name!r}."
            )
        return super()._find(name)

    def _detach(self) -> Awaitable[object]:
        leases, self._leases = self._leases, {}
        return gather(lease.end() for lease in leases.values())


def _as_one(failures: Sequence[ToolcribError]) -> ToolcribError:
    """Return a new error, since a stored one would grow a traceback each time it was raised."""
    return type(failures[0])(" ".join(map(str, failures)))


def _with_key(headers: Mapping[str, Any] | None, api_key: str | None) -> Mapping[str, Any] | None:
    if api_key is None:
        return headers
    if not api_key.strip():
        raise ValueError("api_key is empty.")
    return {**(headers or {}), "authorization": f"Bearer {api_key.strip()}"}
