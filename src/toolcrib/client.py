"""`MCPClient`: several servers as one toolkit."""

import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

from .errors import SelectionError, ToolcribError, suggest
from .lifecycle import Toolkit, gather
from .naming import exposed_name
from .selection import Confirmation, ConfirmationRule, check_names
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
        for server, toolkit in (servers or {}).items():
            self.add_server(server, toolkit)

    @property
    def servers(self) -> Mapping[str, MCPTools]:
        return MappingProxyType(self._servers)

    @property
    def failures(self) -> Mapping[str, ToolcribError]:
        """Why each server that failed the last connect or refresh did so."""
        return MappingProxyType(self._failures)

    def add_server(self, name: str, toolkit: MCPTools) -> Self:
        """Add a server. If the client is open, it joins at the next `refresh_tools()`."""
        if not name or name in self._servers:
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
        else:
            await self._ensure_open()
            async with self:
                await self._visit(lambda toolkit: toolkit.before_run(), list(self._entered))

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
        if name not in self._entered:
            raise self._failures.get(name) or SelectionError(
                f"There is no server {name!r}.{suggest(name, self._servers)}"
            )
        return self._entered[name]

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
        failures = {name: error for name, error in self._failures.items() if name not in servers}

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
                failures[name] = type(error)(f"Server {name!r}: {error}")

        await gather(map(visit, servers))
        self._failures = {name: failures[name] for name in self._servers if name in failures}
        if failures and not (self._allow_partial and len(failures) < len(self._servers)):
            first = next(iter(self._failures.values()))
            raise type(first)(" ".join(map(str, self._failures.values())))
        for name in failures.keys() & servers:
            logger.warning("%s Going on without it.", failures[name])
        with self._lock:
            self._functions = MappingProxyType(self._combined())

    def _combined(self) -> dict[str, Tool]:
        tools: dict[str, Tool] = {}
        owners: dict[str, str] = {}
        for server in filter(self._entered.__contains__, self._servers):
            for tool in self._servers[server].functions.values():
                name = exposed_name(self._prefix, server if self._server_prefix else None, tool.name)
                if name in tools:
                    raise SelectionError(
                        f"The servers {owners[name]!r} and {server!r} both offer a tool as {name!r}. "
                        "Give one a prefix, or exclude the tool from it."
                    )
                asks = any(self._confirmation.covers(n, tool.read_only) for n in (name, tool.original_name))
                tools[name] = replace(tool, name=name, requires_confirmation=tool.requires_confirmation or asks)
                owners[name] = server
        # A name that matches nothing may belong to a server that has failed, so it is checked once none has.
        if not self._failures and not self._names_checked:
            known = {*tools, *(tool.original_name for tool in tools.values())}
            check_names(self.name, "require_confirmation", "tool", self._confirmation.names, known)
            self._names_checked = True
        return tools

    def _detach(self) -> Callable[[], Awaitable[object]]:
        entered, self._entered = self._entered, {}
        return lambda: gather(toolkit.__aexit__() for toolkit in entered.values())


def _with_key(headers: Mapping[str, Any] | None, api_key: str | None) -> Mapping[str, Any] | None:
    return headers if api_key is None else {**(headers or {}), "authorization": f"Bearer {api_key.strip()}"}
