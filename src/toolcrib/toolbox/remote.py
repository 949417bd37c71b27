"""An open Toolbox server: its toolsets, and the tools that each one serves."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from toolbox_core import ToolboxClient

from ..address import Http
from ..connection.base import BEARER_WANTED, METHOD_NOT_FOUND, Connection, Rejected, Request, Server
from ..connection.direct import DirectConnection
from ..connection.pool import Pool
from ..connection.retry import deliver
from ..errors import AuthError, ConnectError, SelectionError, ToolcribError, suggest
from ..identity import Headers
from ..lifecycle import gather
from ..remote import Item, Remote
from ..selection import Listed, check_names
from .dialect import ToolboxCall, is_gone
from .resolver import core_client, resolve


class ToolboxRemote(Remote):
    _call = ToolboxCall
    _toolbox = True

    def __init__(self, server: Server, toolsets: Sequence[str | None], tool_name: str | None) -> None:
        self.toolsets = toolsets
        self._pool = Pool(server.max_connections)
        self._tool_name = tool_name
        self._http = server.address if isinstance(server.address, Http) else None
        self._wants_bearer: bool | None = None
        self._core_clients: dict[object, ToolboxClient] = {}
        super().__init__(server)

    def _connect(self) -> Connection:
        if self._http and not self._http.sse and self.server.auth is None:
            return DirectConnection(self.server, self._http, self._pool)
        return super()._connect()

    def _side_door(self, address: Http) -> Connection:
        """Whatever the calls use, the same port takes plain POSTs in the current protocol."""
        return DirectConnection(replace(self.server, protocol_mode="auto"), replace(address, sse=False), self._pool)

    async def close(self) -> None:
        await self._pool.close()
        await super().close()

    async def discover(self, *, first: bool) -> Iterable[Listed]:
        if self._tool_name is None:
            tools = [tool for listing in await self.resolve(self.toolsets) for tool in listing]
        else:
            listing = await self._list("tools", None)
            tools = await resolve([tool for tool in listing if tool["name"] == self._tool_name], None)
            if first and not tools:
                hint = suggest(self._tool_name, (tool["name"] for tool in listing))
                raise SelectionError(f"{self.server.label} has no tool {self._tool_name!r}.{hint}")
        if self._http and (guarded := [tool for tool in tools if tool.tokens]):
            headers = await self.server.headers.resolve()
            bearer = await self._takes_bearer(self._http, headers)
            for tool in guarded:
                tool.in_headers = [s for s in tool.services if bearer or f"{s}_token".lower() in headers]
        return tools

    async def resolve(self, toolsets: Sequence[str | None]) -> list[list[Listed]]:
        async def one(toolset: str | None) -> list[Listed]:
            return await resolve(await self._list("tools", toolset), toolset)

        return await gather(map(one, toolsets))

    def core_client(self) -> ToolboxClient | None:
        if not self._http:
            return None
        # Kept, because aiohttp warns of a session that is dropped before its pool has closed.
        if (pool := self._pool.lane().session) not in self._core_clients:
            self._core_clients[pool] = core_client(self._http, self.server.headers, pool)
        return self._core_clients[pool]

    async def toolset_names(self) -> list[str]:
        connection = self._side_door(self._http) if self._http and self.server.auth is None else None
        try:
            answer = await self._ask("groups/list", {}, None, connection)
        except Rejected:
            raise self._too_old("list its toolsets") from None
        return [group["name"] for group in answer["groups"] or ()]

    async def fetch(self, method: str, key: str, params: Item, context: Any) -> Any:
        if not self._http and self.toolsets[0]:  # Without endpoints, the server can't hold to the toolsets itself.
            kind = method.partition("/")[0]
            known = [item[key] for item in await self.list_all(kind, key)]
            check_names(self.server.label, method, kind.removesuffix("s"), [params[key]], known)
        return await super().fetch(method, key, params, context)

    async def _takes_bearer(self, address: Http, headers: dict[str, str]) -> bool:
        """Whether the bearer token also serves the tools, as it does if Toolbox itself demands it.

        The listing doesn't tell that from a token meant for a proxy, but a request without the token does.
        """
        others = {k: v for k, v in headers.items() if not (k == "authorization" and v.lower().startswith("bearer "))}
        if self._wants_bearer is None and (self.server.auth or others != headers):
            server, wanted = replace(self.server, headers=Headers(self.server.label, others, None)), False
            try:
                ping = Request(server, "ping", {}, self.toolsets[0])
                await deliver(self._side_door(address), ping, server.connect_timeout_seconds)
            except (AuthError, Rejected) as error:
                wanted = BEARER_WANTED in str(error)
            except ConnectError:  # Such as a proxy's redirect to its login page. The next listing asks again.
                return False
            self._wants_bearer = wanted
        return bool(self._wants_bearer)

    async def _list(self, kind: str, toolset: str | None) -> list[Item]:
        if self._http or toolset is None:
            return await super()._list(kind, toolset)
        try:  # A pipe has no endpoint for each toolset.
            return (await self._ask("groups/get", {"name": toolset}, None)).get(kind) or []
        except Rejected as error:
            raise await self._listing_error(error, kind, toolset) from None

    async def _listing_error(self, error: Rejected, kind: str, toolset: str | None) -> ToolcribError:
        if toolset and is_gone(error):
            hint = ""
            with suppress(ToolcribError):
                hint = suggest(toolset, await self.toolset_names())
            return SelectionError(f"{self.server.label} has no toolset {toolset!r}.{hint}")
        if error.code == METHOD_NOT_FOUND:
            return self._too_old("resolve a toolset without HTTP")
        return await super()._listing_error(error, kind, toolset)

    def _too_old(self, task: str) -> SelectionError:
        return SelectionError(f"{self.server.label} can't {task}. That needs Toolbox 1.11 and protocol_mode='auto'.")
