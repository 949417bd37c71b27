"""Everything that toolcrib asks of toolbox-core.

Its `ToolboxClient.load_toolset` builds a Python signature for each tool, which is slow and fails a whole toolset over
a parameter named `from`. Its transports return the manifest with neither problem.
"""

from collections.abc import Collection
from typing import Any

import aiohttp
import msgspec
from toolbox_core import ToolboxClient
from toolbox_core.mcp_transport import McpHttpTransportV20251125, McpHttpTransportV20260728
from toolbox_core.protocol import Protocol

from .._wire.address import Http
from .._wire.faults import Fault, NoAnswer, Unusable, connect_fault, status_fault
from .._wire.request import Connection, Request
from .._wire.settings import Deadline, Settings
from .direct import DirectConnection, read_body
from .pool import LONGEST_HEADER


class _Bounded(aiohttp.ClientResponse):
    limit = 0

    async def json(self, **options: Any) -> Any:
        return msgspec.json.decode(await read_body(self, self.limit))


class Resolver(Connection):
    """Has toolbox-core make its own `tools/list` request, with the sockets and the guards of a direct connection."""

    def __init__(self, direct: DirectConnection) -> None:
        self._direct = direct

    async def send(self, request: Request) -> Collection[str]:
        """Return the names in toolbox-core's manifest of the request's toolset."""
        direct, url = self._direct, self._direct.endpoint(request.toolset)

        async def guard(outgoing: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> Any:
            outgoing.url = url  # toolbox-core would add /mcp even to a URL that is to be taken as it is.
            outgoing.headers.update(request.headers)
            reply: Any = await send(outgoing)
            if reply.status >= 300:
                reply.close()
                raise status_fault(reply.status, reply.headers) or Unusable.status(reply.status)
            reply.limit = request.settings.max_response_bytes
            return reply

        pool, turns = direct.pool.lane()
        kind = McpHttpTransportV20251125 if direct.legacy else McpHttpTransportV20260728
        protocol = Protocol.MCP_v20251125 if direct.legacy else Protocol.MCP_v20260728
        try:
            async with turns.of(request), _session(pool, direct.proxy, guard, response_class=_Bounded) as session:
                return (await kind(str(url.origin()), session, protocol).tools_list(request.toolset)).tools.keys()
        except Fault:
            raise
        except (aiohttp.ClientError, OSError) as error:
            raise connect_fault(error) from None
        except Exception as error:  # Such as for a toolset that a reload has removed since our own listing.
            raise NoAnswer(f"gave toolbox-core no listing that it could use ({type(error).__name__})") from None


def core_client(settings: Settings, address: Http, pool: aiohttp.ClientSession) -> ToolboxClient:
    """Return toolbox-core's own client, on our pool and with our headers."""

    async def identify(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        if request.url.origin() != address.url.origin():
            raise aiohttp.ClientError("Toolbox redirected to another origin, and credentials follow no redirect.")
        request.headers.update(await settings.headers_for(None, Deadline(settings.timeout_seconds)))
        return await send(request)

    return ToolboxClient(str(address.url), session=_session(pool, address.proxy, identify))


def _session(pool: aiohttp.ClientSession, proxy: str | None, guard: Any, **options: Any) -> aiohttp.ClientSession:
    shared: dict[str, Any] = {"connector": pool.connector, "cookie_jar": pool.cookie_jar, "proxy": proxy}
    return aiohttp.ClientSession(
        connector_owner=False, middlewares=[guard], max_field_size=LONGEST_HEADER, **shared, **options
    )
