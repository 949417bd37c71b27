"""An open server, as the MCP methods other than `tools/call` that a toolkit needs of it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from .._core.definition import Definition
from .._core.errors import ConnectError, SelectionError, ToolcribError
from .._wire.address import Borrowed
from .._wire.dialects.toolbox import TOOLBOX
from .._wire.faults import METHOD_NOT_FOUND, Rejected
from .._wire.request import Connection, Request
from .._wire.retry import deliver
from .._wire.settings import Deadline, Settings
from .mending import mended
lazy from .._wire.sdk.connection import BorrowedConnection, SdkConnection

MAX_PAGES = 10_000

Item = dict[str, Any]


class Remote:
    """Any MCP server. A toolkit makes a new one each time it opens."""

    toolsets: Sequence[str | None] = (None,)

    def __init__(self, settings: Settings, connection: Connection | None = None) -> None:
        self.settings = settings
        self.connection = connection or self._through_sdk()

    def _through_sdk(self) -> Connection:
        address = self.settings.address
        return BorrowedConnection(address) if isinstance(address, Borrowed) else SdkConnection(self.settings)

    async def close(self) -> None:
        await self.connection.close()

    async def answers(self) -> bool:
        try:
            await deliver(self.connection, await self._request("ping"), attempts=2)
        except Rejected:
            pass  # The current protocol has no ping, but a server that says so is alive.
        except ToolcribError:
            return False
        return True

    async def discover(self, *, first: bool) -> Iterable[Definition]:
        """Return the tools to select from. Only the `first` listing holds a missing name against the caller."""
        tools = await self._list(await self._request("tools/list"))
        if self.connection.server_name == TOOLBOX.name:  # Its answers mean what they do however it was reached.
            self.settings.dialect = TOOLBOX
        return list(map(Definition.of, mended(tools, self.settings.label)))

    async def list_all(self, kind: str, key: str) -> Iterable[Item]:
        """Return the prompts or resources of every toolset, each once."""
        request = await self._request(f"{kind}/list")
        listings = [await self._list(replace(request, toolset=toolset)) for toolset in self.toolsets]
        return {item[key]: item for listing in listings for item in listing}.values()

    async def fetch(self, method: str, key: str, params: Item, context: Any) -> Any:
        """Get a prompt or a resource from the first toolset that has it."""
        request = await self._request(method, context, self.settings.timeout_seconds)
        for toolset in self.toolsets:
            try:
                return await deliver(self.connection, replace(request, params=params, toolset=toolset))
            except Rejected as error:
                reason = str(error)
        raise SelectionError(f"{self.settings.label} would not give {params[key]!r}: {reason}")

    async def _request(self, method: str, context: Any = None, seconds: float | None = None) -> Request:
        """Return a request whose copies, for each page and toolset, share its headers and its deadline."""
        deadline = Deadline(seconds or self.settings.connect_timeout_seconds)
        headers = await self.settings.headers_for(context, deadline)
        return Request(self.settings, method, {}, headers, deadline, self.toolsets[0])

    async def _list(self, request: Request) -> list[Item]:
        """Return every page of the tools, prompts or resources."""
        kind = request.method.removesuffix("/list")
        items: list[Item] = []
        cursors = set()
        for _ in range(MAX_PAGES):
            try:
                page = await deliver(self.connection, request)
            except Rejected as error:
                if error.code == METHOD_NOT_FOUND:
                    return items
                raise await self._listing_error(request, error) from None
            items += page[kind] or ()
            if (cursor := page.get("nextCursor")) is None or cursor in cursors:
                return items
            cursors.add(cursor)
            request = replace(request, params={"cursor": cursor})
        raise ConnectError(f"{self.settings.label} lists its {kind} in more than {MAX_PAGES:,} pages.")

    async def _listing_error(self, request: Request, error: Rejected) -> ToolcribError:
        return ConnectError(f"{self.settings.label} would not list its {request.method.removesuffix('/list')}: {error}")
