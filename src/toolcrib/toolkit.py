"""`MCPTools`: the tools of one MCP server of any kind."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from itertools import count
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from . import tracing
from .address import Address, Borrowed, Command, Http, Transport, parse_address
from .call import Call, Route
from .connection.base import METHOD_NOT_FOUND, Connection, ProtocolMode, Rejected, Request, Server
from .connection.retry import ATTEMPTS, deliver
from .errors import ConnectError, SelectionError, ToolcribError
from .identity import Bindings, Headers
from .lifecycle import Toolkit
from .naming import exposed_name
from .result import SHORTEST_LIMIT, ToolResult
from .schema import for_model
from .selection import Confirmation, ConfirmationRule, Filters, Listed, Names, check_bindings, check_names
from .tool import Arguments, Tool

if TYPE_CHECKING:
    from mcp_types import GetPromptResult, Prompt, ReadResourceResult, Resource

MAX_PAGES = 10_000


class MCPTools(Toolkit):
    """The tools of one MCP server, over stdio, Streamable HTTP, SSE or a session of the caller's.

    Args:
        command: The server to start, as a string that a shell would split, or a list.
        url: The server to connect to. `transport` is inferred from it.
        session: An open `ClientSession` or `Client`, which is used and never closed.
        include_tools: Keep only these. Like every list of tools, it uses the server's own names.
        read_only: Keep only the tools that the server annotates as read-only.
        require_confirmation: `True`, `"writes"` or names. Adapters and `MCPServer` enforce it.
        header_provider: Gives each call's headers from its context. While listing, the context is `None`.
        auth: An `httpx2.Auth`, such as one from `mcp.client.oauth`.
        bound_params: Providers by parameter name. A model neither sees nor sets these parameters.
        timeout_seconds: One deadline for a whole call, providers and retries included.
        connect_timeout_seconds: The deadline for a listing. It defaults to 10 over HTTP, and to
            `timeout_seconds` where a process must start or a person may have to log in.
        refresh_connection: Have adapters refresh the tools before each run.
        max_result_chars: The most that `ToolResult.text` holds, or `None` for no limit.

    Raises:
        ValueError: The options are wrong in a way that shows without a server.
    """

    _kind: ClassVar[str] = "MCP server"
    _call: ClassVar[type[Call]] = Call

    def __init__(
        self,
        command: Command | None = None,
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        url: str | None = None,
        transport: Transport | None = None,
        server_params: Any = None,
        session: Any = None,
        name: str | None = None,
        include_tools: Names | None = None,
        exclude_tools: Names | None = None,
        read_only: bool = False,
        tool_name_prefix: str | None = None,
        require_confirmation: Confirmation = False,
        headers: Mapping[str, Any] | None = None,
        header_provider: Any = None,
        auth: Any = None,
        bound_params: Mapping[str, Any] | None = None,
        timeout_seconds: float = 60,
        connect_timeout_seconds: float | None = None,
        refresh_connection: bool = False,
        protocol_mode: ProtocolMode = "legacy",
        result_format: Literal["table", "json"] = "table",
        max_result_chars: int | None = 50_000,
        max_response_bytes: int = 256 * 2**20,
        max_connections: int = 64,
    ) -> None:
        address = self._locate(parse_address(command, env, cwd, url, transport, server_params, session))
        http = isinstance(address, Http)
        if connect_timeout_seconds is None:
            connect_timeout_seconds = min(10, timeout_seconds) if http and auth is None else timeout_seconds
        for problem, message in [
            (
                not http and (headers or header_provider or auth),
                "headers, header_provider and auth need a url.",
            ),
            (protocol_mode not in ("legacy", "auto"), "protocol_mode must be 'legacy' or 'auto'."),
            (result_format not in ("table", "json"), "result_format must be 'table' or 'json'."),
            (not min(timeout_seconds, connect_timeout_seconds) > 0, "Timeouts must be above 0."),
            (
                min(max_response_bytes, max_connections) < 1,
                "max_response_bytes and max_connections must be above 0.",
            ),
            (
                max_result_chars is not None and max_result_chars < SHORTEST_LIMIT,
                f"max_result_chars must be at least {SHORTEST_LIMIT}, or None.",
            ),
        ]:
            if problem:
                raise ValueError(message)
        if isinstance(address, Http) and address.sse:
            protocol_mode = "legacy"  # The current protocol has no SSE transport.
        super().__init__(name or address.name)
        label = f"{self._kind} {'at' if http else 'in'} {address.label}"
        fixed = {**(address.headers if isinstance(address, Http) else {}), **(headers or {})}
        identity = Headers(label, fixed, header_provider)
        self._server = Server(label, address, identity, auth, protocol_mode, max_connections, max_response_bytes)
        self._filters = Filters(include_tools, exclude_tools, read_only)
        self._confirmation = ConfirmationRule(require_confirmation)
        self._bindings = Bindings.of(label, bound_params)
        self._prefix = tool_name_prefix
        self._timeout = timeout_seconds
        self._connect_timeout = connect_timeout_seconds
        self._refresh = refresh_connection
        self._shape = max_result_chars, result_format
        self._toolsets: tuple[str | None, ...] = (None,)
        self._connection: Connection | None = None
        self._selected: Mapping[str, Listed] = {}
        self._listings = count(1)
        self._newest_listing = 0

    async def before_run(self) -> None:
        if self._refresh:
            await self.refresh_tools()

    async def is_alive(self) -> bool:
        if not self._open:
            return False
        try:
            async with self:
                await self._request("ping", {}, self._toolsets[0], attempts=2)
        except Rejected:
            pass  # The current protocol has no ping, but a server that says so is alive.
        except ToolcribError:
            return False
        return True

    async def list_resources(self) -> "list[Resource]":
        """Return the server's resources. A Toolbox gives those of the selected toolsets."""
        from mcp_types import Resource

        return [Resource.model_validate(item) for item in await self._list_all("resources", "uri")]

    async def read_resource(self, uri: str, *, context: Any = None) -> "ReadResourceResult":
        from mcp_types import ReadResourceResult

        return ReadResourceResult.model_validate(await self._fetch("resources/read", {"uri": str(uri)}, context))

    async def list_prompts(self) -> "list[Prompt]":
        """Return the server's prompts. A Toolbox gives those of the selected toolsets."""
        from mcp_types import Prompt

        return [Prompt.model_validate(item) for item in await self._list_all("prompts", "name")]

    async def get_prompt(
        self, name: str, arguments: Mapping[str, str] | None = None, *, context: Any = None
    ) -> "GetPromptResult":
        from mcp_types import GetPromptResult

        params = {"name": name, "arguments": dict(arguments or {})}
        return GetPromptResult.model_validate(await self._fetch("prompts/get", params, context))

    # Connections

    def _locate(self, address: Address) -> Address:
        return address

    def _new_connection(self) -> Connection:
        from .connection.sdk import BorrowedConnection, SdkConnection

        address, toolbox = self._server.address, self._call is not Call
        if isinstance(address, Borrowed):
            return BorrowedConnection(address, toolbox=toolbox)
        return SdkConnection(self._server, toolbox=toolbox)

    def _connected(self) -> Connection:
        with self._lock:
            self._connection = self._connection or self._new_connection()
            return self._connection

    async def _reconnect(self) -> None:
        await self._connected().reset()
        await self._load()

    def _detach(self) -> Callable[[], Awaitable[object]]:
        connection, self._connection = self._connection, None
        return connection.close if connection else partial(asyncio.sleep, 0)

    async def _request(
        self,
        method: str,
        params: dict[str, Any],
        toolset: str | None,
        context: Any = None,
        attempts: int = ATTEMPTS,
    ) -> Any:
        seconds = self._timeout if method in ("resources/read", "prompts/get") else self._connect_timeout
        request = Request(self._server, method, params, toolset, context)
        return await deliver(self._connected(), request, seconds, attempts)

    # Listings

    async def _list(self, kind: str, toolset: str | None) -> list[dict[str, Any]]:
        """Return every page of the server's tools, prompts or resources."""
        items: list[dict[str, Any]] = []
        params: dict[str, Any] = {}
        cursors = set()
        for _ in range(MAX_PAGES):
            try:
                page = await self._request(f"{kind}/list", params, toolset)
            except Rejected as error:
                if error.code == METHOD_NOT_FOUND:
                    return items
                raise await self._listing_error(error, kind, toolset) from None
            items += page.get(kind) or ()
            if not (cursor := page.get("nextCursor")) or cursor in cursors:
                return items
            cursors.add(cursor)
            params = {"cursor": cursor}
        raise ConnectError(f"{self._server.label} lists its {kind} in more than {MAX_PAGES:,} pages.")

    async def _listing_error(self, error: Rejected, kind: str, toolset: str | None) -> ToolcribError:
        return ConnectError(f"{self._server.label} would not list its {kind}: {error}")

    async def _list_all(self, kind: str, key: str) -> Iterable[dict[str, Any]]:
        await self._ensure_open()
        async with self:
            return {item[key]: item for t in self._toolsets for item in await self._list(kind, t)}.values()

    async def _fetch(self, method: str, params: dict[str, Any], context: Any) -> Any:
        await self._ensure_open()
        async with self:
            for toolset in self._toolsets:
                try:
                    return await self._request(method, params, toolset, context)
                except Rejected as error:
                    reason = str(error)
        raise SelectionError(f"{self._server.label} would not give {next(iter(params.values()))!r}: {reason}")

    async def _discover(self) -> Iterable[Listed]:
        return map(Listed.of, await self._list("tools", None))

    # Selection

    async def _load(self) -> None:
        turn = next(self._listings)
        listing: dict[str, Listed] = {}
        for tool in await self._discover():
            listing.setdefault(tool.name, tool)
        selected = {name: tool for name, tool in listing.items() if self._filters.keeps(tool)}
        self._check(listing, selected)
        tools = self._tools(selected.values(), self._bindings)
        with self._lock:
            if turn > self._newest_listing:  # A slow listing must not replace one that began after it.
                self._newest_listing, self._selected = turn, selected
                self._publish(tools)

    def _check(self, listing: Mapping[str, Listed], selected: Mapping[str, Listed]) -> None:
        label = self._server.label
        if not self._open:
            self._filters.check(label, listing)
            check_names(label, "require_confirmation", "tool", self._confirmation.names, listing)
            check_bindings(label, self._bindings, selected.values())
            return
        # A refresh forgives a tool that has gone, but not a bound parameter: renamed, it would be the model's.
        for name in self._selected.keys() & selected.keys():
            bound = [key for key in self._bindings.bound_params if key in self._selected[name].parameters]
            check_names(
                label,
                "bound_params",
                f"parameter in {name!r}",
                bound,
                selected[name].schema.get("properties") or (),
            )

    def _publish(self, tools: Mapping[str, Tool]) -> None:
        self._functions = MappingProxyType(tools)

    def _tools(self, selected: Iterable[Listed], bindings: Bindings, toolset: str | None = None) -> dict[str, Tool]:
        tools: dict[str, Tool] = {}
        for listed in selected:
            route, name = Route(listed, bindings), exposed_name(self._prefix, listed.name)
            if name in tools:
                raise SelectionError(
                    f"{listed.name!r} and {tools[name].original_name!r} on {self._server.label} would both be "
                    f"offered as {name!r}. Put one in exclude_tools."
                )
            tools[name] = Tool(
                name,
                listed.name,
                listed.description,
                for_model(listed.schema, route.hidden),
                MappingProxyType(listed.annotations),
                self._confirmation.covers(listed.name, listed.read_only),
                listed.services,
                tuple(listed.secure),
                partial(self._invoke, route, bindings, toolset),
            )
        return tools

    # Calls

    async def _invoke(
        self,
        route: Route,
        bindings: Bindings,
        toolset: str | None,
        tool: Tool,
        arguments: Arguments | None,
        context: Any,
    ) -> ToolResult:
        if not self._open:
            await self._ensure_open()
        await self.__aenter__()
        try:
            if (listed := self._selected.get(route.listed.name)) is not route.listed:
                route = Route(self._successor(tool, listed), bindings)
            call = self._call(self._server, route, toolset or route.listed.toolset, arguments, context, self._shape)
            connection = self._connection or self._connected()
            if connection.makes_spans or not tracing.is_on():
                return await self._send(connection, call)
            with tracing.call_span(self._server.label, route.listed.name) as call.params["_meta"]:
                return await self._send(connection, call)
        finally:
            await self.__aexit__()

    def _successor(self, tool: Tool, listed: Listed | None) -> Listed:
        """A `Tool` from before a refresh runs as the server now defines it, if it still may."""
        name = tool.original_name
        if listed is None:
            raise SelectionError(f"{name!r} is no longer among the tools selected from {self._server.label}.")
        if tool.read_only and not listed.read_only:
            raise SelectionError(
                f"{name!r} on {self._server.label} is no longer read-only. Get it from `functions` again."
            )
        return listed

    async def _send(self, connection: Connection, call: Call) -> ToolResult:
        try:
            result: ToolResult = await deliver(connection, call, self._timeout)
        except Rejected as error:
            raise call.rejection(error) from None
        return result
