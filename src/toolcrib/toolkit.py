"""`MCPTools`: the tools of one MCP server of any kind."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from itertools import count
from typing import TYPE_CHECKING, Any, ClassVar

from .address import Address, Command, Http, Transport, parse_address
from .catalog import Catalog, Selector
from .connection.base import ProtocolMode, ResultFormat, Server
from .errors import ConnectError, SelectionError
from .identity import Bindings, Headers
from .lifecycle import Toolkit
from .remote import Remote
from .result import ToolResult
from .selection import Confirmation, ConfirmationRule, Filters, Names, Route, check_still_bound
from .tool import Arguments, Tool

if TYPE_CHECKING:
    from mcp_types import GetPromptResult, Prompt, ReadResourceResult, Resource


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
        result_format: ResultFormat = "table",
        max_result_chars: int | None = 50_000,
        max_response_bytes: int = 256 * 2**20,
        max_connections: int = 64,
    ) -> None:
        address = self._locate(parse_address(command, env, cwd, url, transport, server_params, session))
        http = address if isinstance(address, Http) else None
        if not http and (headers or header_provider or auth):
            raise ValueError("headers, header_provider and auth need a url.")
        if connect_timeout_seconds is None:
            connect_timeout_seconds = min(10, timeout_seconds or 0) if http and auth is None else timeout_seconds
        super().__init__(name or address.name)
        label = f"{self._kind} at {address.label}" if http else f"{self._kind} {address.label!r}"
        self._server = Server(
            label,
            address,
            Headers(label, {**(http.headers if http else {}), **(headers or {})}, header_provider),
            auth,
            "legacy" if http and http.sse else protocol_mode,  # The current protocol has no SSE transport.
            max_connections,
            max_response_bytes,
            timeout_seconds,
            connect_timeout_seconds,
            result_format,
            max_result_chars,
        )
        self._selector = Selector(
            label,
            Filters(include_tools, exclude_tools, read_only),
            ConfirmationRule(require_confirmation),
            tool_name_prefix,
            Bindings.of(label, bound_params),
            self._invoke,
        )
        self._refresh = refresh_connection
        self._remote: Remote | None = None
        self._catalog = Catalog()
        self._listings = count(1)
        self._newest_listing = 0

    async def before_run(self) -> None:
        if self._refresh:
            await self.refresh_tools()

    async def is_alive(self) -> bool:
        if not self._open:
            return False
        async with self._using() as remote:
            return await remote.answers()

    async def list_resources(self) -> "list[Resource]":
        """Return the server's resources. A Toolbox gives those of the selected toolsets."""
        from mcp_types import Resource

        async with self._using() as remote:
            return list(map(Resource.model_validate, await remote.list_all("resources", "uri")))

    async def read_resource(self, uri: str, *, context: Any = None) -> "ReadResourceResult":
        from mcp_types import ReadResourceResult

        async with self._using() as remote:
            answer = await remote.fetch("resources/read", "uri", {"uri": str(uri)}, context)
            return ReadResourceResult.model_validate(answer)

    async def list_prompts(self) -> "list[Prompt]":
        """Return the server's prompts. A Toolbox gives those of the selected toolsets."""
        from mcp_types import Prompt

        async with self._using() as remote:
            return list(map(Prompt.model_validate, await remote.list_all("prompts", "name")))

    async def get_prompt(
        self, name: str, arguments: Mapping[str, str] | None = None, *, context: Any = None
    ) -> "GetPromptResult":
        from mcp_types import GetPromptResult

        params = {"name": name, "arguments": dict(arguments or {})}
        async with self._using() as remote:
            return GetPromptResult.model_validate(await remote.fetch("prompts/get", "name", params, context))

    def _locate(self, address: Address) -> Address:
        return address

    def _new_remote(self) -> Remote:
        return Remote(self._server)

    def _opened(self) -> Remote:
        with self._lock:
            self._remote = self._remote or self._new_remote()
            return self._remote

    @asynccontextmanager
    async def _using(self) -> AsyncIterator[Remote]:
        await self._ensure_open()
        async with self:
            with self._reading():
                yield self._opened()

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """Listings, prompts and resources are used as they come, so one of the wrong shape shows only in use."""
        try:
            yield
        except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
            problem = f"{self._server.label} sent an answer that is not valid MCP ({type(error).__name__})."
            raise ConnectError(problem) from None

    async def _load(self) -> None:
        turn, previous = next(self._listings), self._catalog if self._open else None
        with self._reading():
            catalog = self._selector.select(await self._opened().discover(first=previous is None), previous)
        with self._lock:
            if turn > self._newest_listing:  # A slow listing must not replace one that began after it.
                self._newest_listing, self._catalog = turn, catalog
                self._functions, self._withheld = catalog.offered, catalog.withheld

    async def _reconnect(self) -> None:
        self._opened().connection.reset()
        await self._load()

    def _detach(self) -> Awaitable[object]:
        remote, self._remote = self._remote, None
        return remote.close() if remote else asyncio.sleep(0)

    async def _invoke(self, route: Route, tool: Tool, arguments: Arguments | None, context: Any) -> ToolResult:
        if not self._open:  # `_using`, without the cost of a generator.
            await self._ensure_open()
        async with self:
            if self._catalog.selected.get(tool.original_name) is not route.listed:
                route = self._reroute(route, tool)
            return await (self._remote or self._opened()).call(route, arguments, context)

    def _reroute(self, route: Route, tool: Tool) -> Route:
        """A `Tool` from before a refresh runs as the server now defines it, if it still may."""
        name, label = tool.original_name, self._server.label
        if (listed := self._catalog.selected.get(name)) is None:
            raise SelectionError(f"{name!r} is no longer among the tools selected from {label}.")
        if tool.read_only and not listed.read_only:
            raise SelectionError(f"{name!r} on {label} is no longer read-only. Get it from `functions` again.")
        check_still_bound(label, [*route.bound, *route.secure], listed)
        return Route(listed, route.bindings, route.toolset)
