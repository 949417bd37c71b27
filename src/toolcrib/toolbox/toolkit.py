"""`MCPToolbox`: the chosen toolsets of a Toolbox server, and nothing else."""

import logging
import os
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from types import MappingProxyType
from typing import Any, Literal, TypedDict, Unpack

from toolbox_core import ToolboxClient

from ..address import Address, Command, Http, Transport
from ..connection.base import METHOD_NOT_FOUND, Connection, ProtocolMode, Rejected, Request
from ..connection.direct import DirectConnection
from ..connection.pool import Pool
from ..connection.retry import deliver
from ..errors import AuthError, ConnectError, SelectionError, ToolcribError, suggest
from ..identity import Bindings
from ..lifecycle import gather
from ..loops import running_loop
from ..selection import Confirmation, Listed, Names, check_bindings, check_names, names
from ..tool import Tool
from ..toolkit import MCPTools
from .dialect import ToolboxCall, is_gone
from .resolver import core_client, resolve

logger = logging.getLogger("toolcrib")

Providers = Mapping[str, Any] | None

_TOOLSET_NAME = re.compile(r"[A-Za-z0-9_-]+")


class Options(TypedDict, total=False):
    """The options that `MCPToolbox` shares with `MCPTools`."""

    command: Command | None
    env: Mapping[str, str] | None
    cwd: str | os.PathLike[str] | None
    server_params: Any
    session: Any
    name: str | None
    include_tools: Names | None
    exclude_tools: Names | None
    read_only: bool
    tool_name_prefix: str | None
    require_confirmation: Confirmation
    header_provider: Any
    auth: Any
    bound_params: Providers
    timeout_seconds: float
    connect_timeout_seconds: float | None
    refresh_connection: bool
    protocol_mode: ProtocolMode
    result_format: Literal["table", "json"]
    max_result_chars: int | None
    max_response_bytes: int
    max_connections: int


class MCPToolbox(MCPTools):
    """The tools of an MCP Toolbox for Databases server: some toolsets, one tool, or all.

    Args:
        url: The server's base URL. For stdio, pass `command=` instead.
        toolsets: The toolsets to offer. Calls go to each toolset's own endpoint, so the server enforces it.
        tool_name: The one tool to offer, in place of `toolsets`.
        append_mcp_to_url: Add `/mcp` to `url` unless it ends so.
        auth_token_getters: Providers of ID tokens, by auth service.
        secure_params: Providers of secure parameters, by name.
        **options: Any option of `MCPTools`.

    Raises:
        ValueError: The options are wrong in a way that shows without a server.
    """

    _kind = "Toolbox"
    _call = ToolboxCall

    def __init__(
        self,
        url: str | None = None,
        toolsets: Names | None = None,
        tool_name: str | None = None,
        headers: Providers = None,
        transport: Transport = "streamable-http",
        append_mcp_to_url: bool = True,
        *,
        auth_token_getters: Providers = None,
        secure_params: Providers = None,
        **options: Unpack[Options],
    ) -> None:
        if toolsets is not None and tool_name is not None:
            raise ValueError("Give toolsets or tool_name, not both.")
        if tool_name is not None and not (isinstance(tool_name, str) and tool_name):
            raise ValueError("tool_name must be the name of one tool.")
        self._append_mcp = append_mcp_to_url
        options.setdefault("protocol_mode", "auto")
        inferred = None if transport == "streamable-http" else transport
        super().__init__(url=url, headers=headers, transport=inferred, **options)
        self._bindings |= self._new_bindings(None, auth_token_getters, secure_params)
        self._tool_name = tool_name
        if toolsets is not None:
            self._toolsets = _toolset_names(toolsets)
        if not options.get("name") and (chosen := tool_name or "+".join(filter(None, self._toolsets))):
            self.name += f"/{chosen}"
        self._pool: Pool | None = None
        self._listing_headers: Mapping[str, str] = {}
        self._withheld: Mapping[str, Tool] = MappingProxyType({})

    @property
    def withheld(self) -> Mapping[str, Tool]:
        """The selected tools that `functions` leaves out, for want of a token or a secure parameter."""
        return self._withheld

    async def list_toolsets(self) -> list[str]:
        """Return the names of all the server's toolsets. This needs Toolbox 1.11 or newer."""
        await self._ensure_open()
        async with self:
            return await self._toolset_names()

    async def load_tool(
        self,
        tool_name: str,
        auth_token_getters: Providers = None,
        bound_params: Providers = None,
        *,
        secure_params: Providers = None,
    ) -> Tool:
        """Return one selected tool, with these bindings on top of the toolkit's.

        Raises:
            SelectionError: It is outside the selection, has no use for a binding, or still lacks one.
        """
        given = self._new_bindings(bound_params, auth_token_getters, secure_params)
        await self._ensure_open()
        listed = self._selected.get(tool_name) or self._selected[super()._find(tool_name).original_name]
        check_bindings(self._server.label, given, [listed])
        if lack := self._lack(listed, self._bindings | given):
            raise SelectionError(lack)
        return self._tools([listed], self._bindings | given).popitem()[1]

    async def load_toolset(
        self,
        toolset_name: str | None = None,
        auth_token_getters: Providers = None,
        bound_params: Providers = None,
        strict: bool = False,
        *,
        secure_params: Providers = None,
    ) -> list[Tool]:
        """Return the selected tools of one toolset, or all of them. See `load_multiple_toolsets`."""
        toolsets = (None,) if toolset_name is None else _toolset_names(toolset_name)
        return await self._load_toolsets(
            toolsets, self._new_bindings(bound_params, auth_token_getters, secure_params), strict
        )

    async def load_multiple_toolsets(
        self,
        toolset_names: Names,
        auth_token_getters: Providers = None,
        bound_params: Providers = None,
        strict: bool = False,
        *,
        secure_params: Providers = None,
    ) -> list[Tool]:
        """Return the selected tools of these toolsets, with these bindings on top of the toolkit's.

        Raises:
            SelectionError: A toolset is unknown or wholly outside the selection, or a binding is used by no
                tool. With `strict`, every tool must use every binding.
        """
        given = self._new_bindings(bound_params, auth_token_getters, secure_params)
        return await self._load_toolsets(_toolset_names(toolset_names), given, strict)

    async def load_toolset_safe(self, toolset_name: str) -> list[str]:
        """Return just the names of the tools that `load_toolset` gives."""
        return [tool.name for tool in await self.load_toolset(toolset_name)]

    def get_client(self) -> ToolboxClient:
        """Return a toolbox-core client for the running loop, good until this toolkit closes.

        It sends this toolkit's headers, but knows nothing of its selection or bindings: keep it from models.
        """
        address = self._server.address
        if not isinstance(address, Http) or self._pool is None or running_loop() is None:
            raise ConnectError(f"get_client() needs {self._server.label} connected by url, and a running loop.")
        return core_client(address, self._server.headers, self._pool.session())

    # Connections

    def _locate(self, address: Address) -> Address:
        if not isinstance(address, Http):
            return address
        path = address.url.raw_path.rstrip("/")
        path = path.removesuffix("/sse") if address.sse else path
        if self._append_mcp and not path.endswith("/mcp"):
            path += "/mcp"
        return replace(address, url=address.url.with_path(path, encoded=True, keep_query=True))

    def _new_connection(self) -> Connection:
        address = self._server.address
        if isinstance(address, Http):
            self._pool = Pool(self._server.max_connections, address.proxy)
            if not address.sse and self._server.auth is None:
                return DirectConnection(self._server, address, self._pool)
        return super()._new_connection()

    def _detach(self) -> Callable[[], Awaitable[object]]:
        close_connection, pool, self._pool = super()._detach(), self._pool, None

        async def close() -> None:
            if pool:
                await pool.close()
            await close_connection()

        return close

    # Listings

    async def _list(self, kind: str, toolset: str | None) -> list[dict[str, Any]]:
        if toolset is None or isinstance(self._server.address, Http):
            return await super()._list(kind, toolset)
        # A pipe has no endpoint for each toolset.
        try:
            return (await self._request("groups/get", {"name": toolset}, None)).get(kind) or []
        except Rejected as error:
            raise await self._listing_error(error, kind, toolset) from None

    async def _listing_error(self, error: Rejected, kind: str, toolset: str | None) -> ToolcribError:
        if toolset and is_gone(error):
            hint = ""
            with suppress(ToolcribError):
                hint = suggest(toolset, await self._toolset_names())
            return SelectionError(f"{self._server.label} has no toolset {toolset!r}.{hint}")
        if error.code == METHOD_NOT_FOUND:
            return self._too_old("resolve a toolset without HTTP")
        return await super()._listing_error(error, kind, toolset)

    async def _toolset_names(self) -> list[str]:
        server, connection = self._server, self._connected()
        if isinstance(server.address, Http) and server.auth is None and self._pool:
            # Only the current protocol has this method, and the same port speaks it whatever the calls use.
            current = replace(server, protocol_mode="auto")
            connection = DirectConnection(current, replace(server.address, sse=False), self._pool)
        try:
            answer = await deliver(connection, Request(server, "groups/list", {}, None), self._connect_timeout)
        except Rejected:
            raise self._too_old("list its toolsets") from None
        return [group["name"] for group in answer["groups"] or ()]

    def _too_old(self, task: str) -> SelectionError:
        return SelectionError(f"{self._server.label} can't {task}. That needs Toolbox 1.11 and protocol_mode='auto'.")

    async def _fetch(self, method: str, params: dict[str, Any], context: Any) -> Any:
        if self._toolsets != (None,) and not isinstance(self._server.address, Http):
            kind, key = method.partition("/")[0], next(iter(params))
            known = [item[key] for item in await self._list_all(kind, key)]
            check_names(self._server.label, method, kind.removesuffix("s"), [params[key]], known)
        return await super()._fetch(method, params, context)

    async def _discover(self) -> Iterable[Listed]:
        if self._tool_name is None:
            tools = [tool for listing in await self._resolve(self._toolsets) for tool in listing]
        else:
            listing = await self._list("tools", None)
            tools = await resolve([tool for tool in listing if tool["name"] == self._tool_name], None)
            if not tools and not self._open:
                hint = suggest(self._tool_name, (tool["name"] for tool in listing))
                raise SelectionError(f"{self._server.label} has no tool {self._tool_name!r}.{hint}")
        if any(tool.tokens for tool in tools):
            self._listing_headers = await self._server.headers.resolve()
        return tools

    async def _resolve(self, toolsets: tuple[str | None, ...]) -> list[list[Listed]]:
        async def one(toolset: str | None) -> list[Listed]:
            return await resolve(await self._list("tools", toolset), toolset)

        return await gather(map(one, toolsets))

    # Selection

    def _new_bindings(self, bound: Providers, tokens: Providers, secure: Providers) -> Bindings:
        if tokens and not isinstance(self._server.address, Http):
            raise ValueError("auth_token_getters needs a url: tokens travel in HTTP headers.")
        if secure and self._server.protocol_mode == "legacy":
            raise ValueError("secure_params can't travel over SSE or with protocol_mode='legacy'.")
        return Bindings.of(self._server.label, bound, tokens, secure)

    def _lack(self, tool: Listed, bindings: Bindings) -> str | None:
        """Say which option a tool needs before it can run, if any."""
        headers = self._listing_headers
        # A server that demands a bearer token for every request takes that token for its tools as well.
        bearer = self._server.auth is not None or headers.get("authorization", "").lower().startswith("bearer ")
        needs = [
            f"auth_token_getters={{{services[0]!r}: ...}}"
            for services in tool.tokens
            if not bearer
            and not any(s in bindings.auth_token_getters or f"{s}_token".lower() in headers for s in services)
        ] + [
            f"secure_params={{{name!r}: ...}}"
            for name, required in tool.secure.items()
            if required and name not in bindings.secure_params
        ]
        return f"{tool.name!r} on {self._server.label} needs {' and '.join(dict.fromkeys(needs))}." if needs else None

    def _check(self, listing: Mapping[str, Listed], selected: Mapping[str, Listed]) -> None:
        super()._check(listing, selected)
        only = selected.get(self._tool_name or "")
        if only and not self._open and (lack := self._lack(only, self._bindings)):
            raise SelectionError(lack)

    def _publish(self, tools: Mapping[str, Tool]) -> None:
        withheld = {}
        for name, tool in tools.items():
            if (tool.auth_services or tool.secure_parameters) and (
                lack := self._lack(self._selected[tool.original_name], self._bindings)
            ):
                withheld[name] = tool
                if name not in self._withheld:
                    logger.warning("%s Until then it is not offered.", lack)
        self._withheld = MappingProxyType(withheld)
        super()._publish({name: tool for name, tool in tools.items() if name not in withheld})

    def _find(self, name: str) -> Tool:
        for tool in self._withheld.values():
            if name in (tool.name, tool.original_name):
                raise AuthError(self._lack(self._selected[tool.original_name], self._bindings))
        return super()._find(name)

    async def _load_toolsets(self, toolsets: tuple[str | None, ...], given: Bindings, strict: bool) -> list[Tool]:
        await self._ensure_open()
        async with self:
            selected = self._selected
            listings = [list(selected.values())] if toolsets == (None,) else await self._resolve(toolsets)
        label, bindings = self._server.label, self._bindings | given
        chosen: dict[str, tuple[Listed, str | None]] = {}
        for toolset, listing in zip(toolsets, listings, strict=True):
            inside = [selected[tool.name] for tool in listing if tool.name in selected]
            if listing and not inside:
                raise SelectionError(f"The toolset {toolset!r} is outside the selection on {label}.")
            for tool in inside:
                chosen.setdefault(tool.name, (tool, toolset))
        tools = [tool for tool, _ in chosen.values()]
        for group in [[tool] for tool in tools] if strict else [tools]:
            check_bindings(f"{label} ({group[0].name!r})" if strict else label, given, group)
        loaded: list[Tool] = []
        for tool, toolset in chosen.values():
            if lack := self._lack(tool, bindings):
                logger.warning("%s It is left out.", lack)
            else:
                loaded += self._tools([tool], bindings, toolset).values()
        return loaded


def _toolset_names(toolsets: Names) -> tuple[str, ...]:
    chosen = names("toolsets", toolsets)
    if not chosen:
        raise ValueError("toolsets is empty. Name at least one, or leave it out to get every tool.")
    for name in chosen:
        # An empty name would address /mcp/, which serves every tool, and so would "a/..".
        if not _TOOLSET_NAME.fullmatch(name):
            raise ValueError(f"{name!r} is not a toolset name, which has only letters, digits, '_' and '-'.")
    return chosen
