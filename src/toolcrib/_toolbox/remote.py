"""An open Toolbox server: its toolsets, and the tools that each one serves."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from secrets import token_hex
from typing import Any

from toolbox_core import ToolboxClient

from .._core.definition import Definition
from .._core.errors import AuthError, ConnectError, SelectionError, ToolcribError, suggest
from .._core.loops import gather
from .._core.names import check_names
from .._mcp.mending import mended
from .._mcp.remote import Item, Remote
from .._wire.address import Http
from .._wire.dialects.toolbox import TOOLBOX, is_gone
from .._wire.faults import METHOD_NOT_FOUND, Rejected
from .._wire.headers import bare
from .._wire.request import Request
from .._wire.retry import deliver
from .._wire.settings import Settings
from .direct import DirectConnection, NotToolbox
from .pool import Pool
from .resolver import Resolver, core_client

logger = logging.getLogger("toolcrib")


class ToolboxRemote(Remote):
    def __init__(self, settings: Settings, toolsets: Sequence[str | None], tool_name: str | None) -> None:
        self.toolsets = toolsets
        self._pool = Pool(settings.max_connections, settings.ssl_context)
        self._tool_name = tool_name
        self._behind_gateway = self._has_toolsets = False
        self._wants_bearer: bool | None = None
        self._core_clients = cache(core_client)  # aiohttp warns of a session that is dropped before its pool closes.
        http = settings.address if isinstance(settings.address, Http) else None
        self._http = http and replace(http, suffix="")  # Whatever the calls use, the same port takes plain POSTs.
        direct, legacy = http and not http.sse and settings.auth is None, settings.protocol_mode == "legacy"
        super().__init__(settings, DirectConnection(http, self._pool, legacy) if http and direct else None)

    async def close(self) -> None:
        await self._pool.close()
        await super().close()

    async def discover(self, *, first: bool) -> Iterable[Definition]:
        request = await self._request("tools/list")
        tools = [tool for listing in await self.resolve(self.toolsets, request) for tool in listing]
        if self._tool_name is not None:
            names, tools = [tool.name for tool in tools], [tool for tool in tools if tool.name == self._tool_name]
            if first and not tools:
                hint = suggest(self._tool_name, names)
                raise SelectionError(f"{self.settings.label} has no tool {self._tool_name!r}.{hint}")
        if self._http and (guarded := [tool for tool in tools if tool.tokens]):
            bearer = await self._takes_bearer(self._http, request)
            for tool in guarded:
                tool.in_headers = [s for s in tool.services if bearer or f"{s}_token".lower() in request.headers]
        return tools

    async def resolve(self, toolsets: Sequence[str | None], request: Request | None = None) -> list[list[Definition]]:
        """Return each toolset's tools: those that are both discovered over MCP and in toolbox-core's manifest."""
        request = request or await self._request("tools/list")
        return await gather(self._resolve(replace(request, toolset=toolset)) for toolset in toolsets)

    async def _resolve(self, request: Request) -> list[Definition]:
        tools = await self._list(request)
        if self._behind_gateway or self.connection.server_name != TOOLBOX.name:
            await self._check_toolsets(request)
            tools = list(mended(tools, self.settings.label))
        discovered = [_define(tool, request.toolset) for tool in tools]
        if not (discovered and isinstance(self.connection, DirectConnection)):  # toolbox-core speaks only plain HTTP.
            return discovered
        manifest = await deliver(Resolver(self.connection), request)
        if unresolved := [tool.name for tool in discovered if tool.name not in manifest]:
            logger.warning("toolbox-core did not find %r on %s, so it is left out.", unresolved, self.settings.label)
        return [tool for tool in discovered if tool.name in manifest]

    async def _check_toolsets(self, request: Request) -> None:
        """A gateway that answers at any path would pass off all of its tools as the toolset."""
        if self._http and request.toolset and not self._has_toolsets:
            try:
                listing = await deliver(self.connection, replace(request, toolset=f"no-such-toolset-{token_hex(4)}"))
            except (Rejected, AuthError, ConnectError) as error:
                if isinstance(error, ConnectError) and not error._definite:
                    raise
                listing = {}
            if listing.get("tools"):
                raise SelectionError(
                    f"{self.settings.label} is not Toolbox itself, and serves tools for any toolset's name, so it "
                    f"can't select {request.toolset!r}. Use include_tools."
                )
            self._has_toolsets = True

    def core_client(self) -> ToolboxClient | None:
        return self._core_clients(self.settings, self._http, self._pool.lane()[0]) if self._http else None

    async def toolset_names(self) -> list[str]:
        plain = self.settings.auth is None and not self._behind_gateway
        direct = DirectConnection(self._http, self._pool) if self._http and plain else None
        try:
            answer = await deliver(direct or self.connection, replace(await self._request("groups/list"), toolset=None))
        except Rejected:
            raise self._too_old("list its toolsets") from None
        return [group["name"] for group in answer["groups"] or ()]

    async def fetch(self, method: str, key: str, params: Item, context: Any) -> Any:
        if not self._http and self.toolsets[0]:  # Without endpoints, the server can't hold to the toolsets itself.
            kind = method.partition("/")[0]
            known = [item[key] for item in await self.list_all(kind, key)]
            check_names(self.settings.label, method, kind.removesuffix("s"), [params[key]], known)
        return await super().fetch(method, key, params, context)

    async def _takes_bearer(self, address: Http, listing: Request) -> bool:
        """Whether the bearer token also serves the tools, as it does if Toolbox itself demands it.

        The listing doesn't tell that from a token meant for a proxy, but a request without the token does.
        """
        headers = listing.headers
        others = {k: v for k, v in headers.items() if k != "authorization" or bare(v) == v}
        if self._wants_bearer is None and (self.settings.auth or others != headers):
            try:
                await deliver(DirectConnection(address, self._pool), replace(listing, method="ping", headers=others))
                self._wants_bearer = False
            except (AuthError, Rejected) as error:
                self._wants_bearer = isinstance(error, AuthError) and error._wants_bearer
            except ConnectError:
                pass  # Such as a proxy's redirect to its login page. The next listing asks again.
        return bool(self._wants_bearer)

    async def _list(self, request: Request) -> list[Item]:
        if self._http or request.toolset is None:
            try:
                return await super()._list(request)
            except NotToolbox:
                if not self._behind_gateway:
                    self.connection, self._behind_gateway = self._through_sdk(), True
            return await self._list(request)
        group = replace(request, method="groups/get", params={"name": request.toolset}, toolset=None)
        try:  # A pipe has no endpoint for each toolset.
            return (await deliver(self.connection, group)).get(request.method.removesuffix("/list")) or []
        except Rejected as error:
            raise await self._listing_error(request, error) from None

    async def _listing_error(self, request: Request, error: Rejected) -> ToolcribError:
        if request.toolset and is_gone(error):
            hint = ""
            with suppress(ToolcribError):
                hint = suggest(request.toolset, await self.toolset_names())
            return SelectionError(f"{self.settings.label} has no toolset {request.toolset!r}.{hint}")
        if error.code == METHOD_NOT_FOUND:
            return self._too_old("resolve a toolset without HTTP")
        return await super()._listing_error(request, error)

    def _too_old(self, task: str) -> SelectionError:
        return SelectionError(f"{self.settings.label} can't {task}. That needs Toolbox 1.11 and protocol_mode='auto'.")


def _define(entry: dict[str, Any], toolset: str | None) -> Definition:
    """Read one entry of a listing, with the credentials that it needs."""
    definition = Definition.of(entry, toolset)
    if meta := entry.get("_meta"):  # The two eras of the protocol have different keys.
        required = meta.get("com.google.cloud/authInvoke") or meta.get("toolbox/authInvoke") or ()
        claims = meta.get("com.google.cloud/authParam") or meta.get("toolbox/authParam") or {}
        definition.tokens = tuple(tuple(services) for services in (required, *claims.values()) if services)
        definition.claimed = tuple(claims)
    if secure := entry.get("secureInputSchema"):
        definition.secure = {name: name in (secure.get("required") or ()) for name in secure.get("properties") or ()}
    return definition
