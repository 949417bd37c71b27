"""`MCPClient`: several servers as one toolkit."""

import logging
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

from .errors import SelectionError, ToolcribError, suggest
from .lifecycle import Toolkit, gather
from .naming import exposed_name
from .selection import Confirmation, ConfirmationRule, Names, check_names
from .tool import Tool
from .toolkit import MCPTools

if TYPE_CHECKING:
    from mcp_types import GetPromptResult, Prompt, ReadResourceResult, Resource

logger = logging.getLogger("toolcrib")


class MCPClient(Toolkit):
    """The tools of several servers, which connect concurrently.

    Args:
        servers: Toolkits by name. One that you have connected yourself stays open when the client closes.
        include_server_prefix: Offer each tool as `<server>_<tool>`.
        tool_name_prefix: Goes before that.
        require_confirmation: `True`, `"writes"` or tool names, on top of what each server's toolkit requires.
        allow_partial: Go on without a server that fails, as long as one works. `failures` says why it failed,
            and each refresh tries it again.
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
    ) -> None:
        super().__init__(name)
        self._servers: dict[str, MCPTools] = {}
        self._server_prefix = include_server_prefix
        self._prefix = tool_name_prefix
        self._confirmation = ConfirmationRule(require_confirmation)
        self._allow_partial = allow_partial
        self._refresh = refresh_connection
        self._names_checked = False
        self._entered: dict[str, MCPTools] = {}
        self._failures: dict[str, ToolcribError] = {}
        self._sources: dict[str, Mapping[str, Tool]] = {}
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
        from .config import read_servers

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
        return name in self._entered and name not in self._failures

    async def before_run(self) -> None:
        if self._refresh:
            await self.refresh_tools()
            return
        await self._ensure_open()
        async with self:
            due = [name for name in (*self._entered, *self._failures) if self._servers[name]._refresh]
            if due or any(toolkit.functions is not self._sources.get(n) for n, toolkit in self._entered.items()):
                await self._visit(MCPTools.refresh_tools, list(dict.fromkeys(due)))

    async def is_alive(self) -> bool:
        """Whether every server answers, or with `allow_partial`, any."""
        answers = await gather(toolkit.is_alive() for toolkit in self._servers.values())
        return self._open and (any if self._allow_partial else all)(answers)

    async def list_resources(self) -> "dict[str, list[Resource]]":
        """Return the resources of each connected server."""
        return await self._from_each(MCPTools.list_resources)

    async def list_prompts(self) -> "dict[str, list[Prompt]]":
        """Return the prompts of each connected server."""
        return await self._from_each(MCPTools.list_prompts)

    async def read_resource(self, server: str, uri: str, *, context: Any = None) -> "ReadResourceResult":
        return await (await self._server(server)).read_resource(uri, context=context)

    async def get_prompt(
        self, server: str, name: str, arguments: Mapping[str, str] | None = None, *, context: Any = None
    ) -> "GetPromptResult":
        return await (await self._server(server)).get_prompt(name, arguments, context=context)

    async def _server(self, name: str) -> MCPTools:
        await self._ensure_open()
        if toolkit := self._entered.get(name):
            return toolkit
        if name in self._failures:
            raise _joined([self._failures[name]])
        if name in self._servers:
            raise SelectionError(f"The server {name!r} has not joined yet. Call refresh_tools().")
        raise SelectionError(f"There is no server {name!r}.{suggest(name, self._servers)}")

    async def _from_each(self, ask: Callable[[MCPTools], Awaitable[Any]]) -> dict[str, Any]:
        await self._ensure_open()
        connected = self.connected_servers()
        return dict(zip(connected, await gather(ask(self._servers[name]) for name in connected), strict=True))

    async def _load(self) -> None:
        if not self._servers:
            raise SelectionError("This MCPClient has no servers. Add one before you connect.")
        await self._visit(MCPTools.refresh_tools, list(self._servers))

    async def _reconnect(self) -> None:
        await self._visit(lambda toolkit: toolkit.connect(force=True), list(self._servers))

    async def _visit(self, renew: Callable[[MCPTools], Awaitable[None]], servers: list[str]) -> None:
        """Open or renew these servers, and offer the tools of all that are open."""
        failed: dict[str, ToolcribError] = {}

        async def visit(name: str) -> None:
            toolkit = self._servers[name]
            try:
                if name in self._entered:
                    await renew(toolkit)
                    return
                await toolkit.__aenter__()
                with self._lock:
                    twice = name in self._entered
                    self._entered = {**self._entered, name: toolkit}
                if twice:
                    await toolkit.__aexit__()
            except ToolcribError as error:
                failed[name] = type(error)(f"Server {name!r}: {error}")

        await gather(map(visit, servers))
        with self._lock:
            before = self._failures
            failures = {name: error for name, error in before.items() if name not in servers} | failed
            self._failures = {name: failures[name] for name in self._servers if name in failures}
            if failed and not (self._allow_partial and self.connected_servers()):
                raise _joined(list(self._failures.values()))
            self._combine()
        for name, error in failed.items():
            if name not in before or not self._open:
                logger.warning("%s Going on with the other servers.", error)

    def _combine(self) -> None:
        sources = {name: self._servers[name].functions for name in self._servers if name in self._entered}
        tools: dict[str, tuple[str, Tool]] = {}
        for server, functions in sources.items():
            for tool in (*functions.values(), *self._servers[server].withheld.values()):
                name = exposed_name(self._prefix, server if self._server_prefix else None, tool.name)
                if name in tools:
                    raise SelectionError(
                        f"The servers {tools[name][0]!r} and {server!r} both offer a tool as {name!r}. "
                        "Give one a prefix, or exclude the tool from it."
                    )
                tools[name] = server, tool
        in_doubt = self._check_confirmation(tools)
        offered: dict[str, Tool] = {}
        withheld: dict[str, Tool] = {}
        for name, (server, tool) in tools.items():
            asks = in_doubt or tool.requires_confirmation
            asks = asks or any(self._confirmation.covers(n, tool.read_only) for n in (name, tool.original_name))
            place = offered if tool.name in sources[server] else withheld
            place[name] = replace(tool, name=name, requires_confirmation=asks)
        self._sources, self._withheld, self._functions = sources, MappingProxyType(withheld), MappingProxyType(offered)

    def _check_confirmation(self, tools: Mapping[str, tuple[str, Tool]]) -> bool:
        """Refuse a name that matches no tool. Return whether there is one that only a missing server can settle."""
        if self._names_checked or not self._confirmation.names:
            return False
        known = {*tools, *(tool.original_name for _, tool in tools.values())}
        if not self._missing():
            check_names(self.name, "require_confirmation", "tool", self._confirmation.names, known)
            self._names_checked = True
        doubtful = [name for name in self._confirmation.names if name not in known and not self._missing(name)]
        if doubtful:
            logger.warning(
                "require_confirmation names %r, which is a typo or a tool of a server that has failed. "
                "Until that server joins, every tool needs confirmation.",
                doubtful[0],
            )
        return bool(doubtful)

    def _missing(self, tool: str | None = None) -> list[str]:
        """Return the failed servers whose tools are unknown, or just those whose prefix is on `tool`."""
        missing = [server for server in self._failures if server not in self._entered]
        if tool is None:
            return missing
        prefix = f"{self._prefix}_" if self._prefix else ""
        return [server for server in missing if self._server_prefix and tool.startswith(f"{prefix}{server}_")]

    def _find(self, name: str) -> Tool:
        matches = [tool for tool in self._functions.values() if tool.original_name == name]
        if not matches and (owners := self._missing(name)):
            raise _joined([self._failures[server] for server in owners])
        # An outage must not turn an ambiguous name into a call to whichever server is left.
        if len(matches) == 1 and (missing := self._missing()):
            raise SelectionError(
                f"The server {missing[0]!r} has failed, and may offer {name!r} too. Use {matches[0].name!r}."
            )
        return super()._find(name)

    def _detach(self) -> Awaitable[object]:
        entered, self._entered, self._names_checked = self._entered, {}, False
        return gather(toolkit.__aexit__() for toolkit in entered.values())


def _joined(failures: Sequence[ToolcribError]) -> ToolcribError:
    """Return a new error, since a stored one would grow a traceback each time it was raised."""
    return type(failures[0])(" ".join(map(str, failures)))


def _with_key(headers: Mapping[str, Any] | None, api_key: str | None) -> Mapping[str, Any] | None:
    if api_key is None:
        return headers
    if not api_key.strip():
        raise ValueError("api_key is empty.")
    return {**(headers or {}), "authorization": f"Bearer {api_key.strip()}"}
