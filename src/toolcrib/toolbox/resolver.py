"""Everything that toolcrib asks of toolbox-core.

Its `ToolboxClient.load_toolset` builds a Python signature for each tool, which is slow and fails a whole
toolset over a parameter named `from`. Its transports return the manifest with neither problem. Their one
request is answered with the listing that our connection fetched, so a toolset costs one round trip, and
toolbox-core also serves stdio, SSE and `auth=`, which it does not speak.
"""

from typing import Any, cast

import aiohttp
from toolbox_core import ToolboxClient
from toolbox_core.mcp_transport import McpHttpTransportV20260728
from toolbox_core.mcp_transport.v20260728.types import ListToolsResult
from toolbox_core.protocol import Protocol

from ..address import Http
from ..identity import Headers
from ..selection import Listed


class _Resolver(McpHttpTransportV20260728):
    def __init__(self, tools: list[dict[str, Any]]) -> None:
        # The two protocol eras keep a tool's auth services under different keys.
        legacy = any(key.startswith("toolbox/") for tool in tools for key in tool.get("_meta") or ())
        protocol = Protocol.MCP_v20251125 if legacy else Protocol.MCP_v20260728
        super().__init__("", session=cast(Any, self), protocol=protocol)
        self._tools = tools

    async def _ensure_initialized(self, headers: Any = None) -> None:
        pass

    async def _send_request(self, url: str, request: Any, headers: Any = None) -> Any:
        return ListToolsResult.model_construct(tools=self._tools)


async def resolve(discovered: list[dict[str, Any]], toolset: str | None) -> list[Listed]:
    """Intersect toolbox-core's manifest of a toolset with the functions discovered over MCP."""
    # Modelling parameters is most of toolbox-core's work, and they matter here only where a credential fills one.
    entries = [t if t.get("_meta") or t.get("secureInputSchema") else {"name": t["name"]} for t in discovered]
    manifest = (await _Resolver(entries).tools_list(toolset)).tools
    resolved = []
    for tool in discovered:
        if entry := manifest.get(tool["name"]):
            claims = {p.name: tuple(p.authSources) for p in entry.parameters if p.authSources}
            listed = Listed.of(tool, toolset)
            listed.tokens = tuple(filter(None, (tuple(entry.authRequired), *claims.values())))
            listed.claimed = claims.keys()
            listed.secure = {p.name: p.required for p in entry.secure_parameters}
            resolved.append(listed)
    return resolved


def core_client(address: Http, headers: Headers, pool: aiohttp.ClientSession) -> ToolboxClient:
    """Return toolbox-core's own client, on our pool and with our headers."""

    async def identify(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        if request.url.origin() != address.url.origin():
            raise aiohttp.ClientError("Toolbox redirected to another origin, and credentials follow no redirect.")
        request.headers.update(await headers.resolve())
        return await send(request)

    session = aiohttp.ClientSession(
        connector=pool.connector,
        connector_owner=False,
        cookie_jar=pool.cookie_jar,
        proxy=address.proxy,
        middlewares=[identify],
    )
    return ToolboxClient(str(address.url), session=session)
