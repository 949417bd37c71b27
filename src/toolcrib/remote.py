"""An open server, as the MCP methods that a toolkit needs of it."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from . import tracing
from .address import Borrowed
from .call import Call
from .connection.base import METHOD_NOT_FOUND, Connection, Rejected, Request, Server
from .connection.retry import deliver
from .errors import ConnectError, SelectionError, ToolcribError
from .result import ToolResult
from .selection import Listed, Route
from .tool import Arguments

MAX_PAGES = 10_000

Item = dict[str, Any]


class Remote:
    """Any MCP server. A toolkit makes a new one each time it opens."""

    _call: ClassVar[type[Call]] = Call
    _toolbox = False
    toolsets: Sequence[str | None] = (None,)

    def __init__(self, server: Server) -> None:
        self.server = server
        self.connection = self._connect()

    def _connect(self) -> Connection:
        from .connection.sdk import BorrowedConnection, SdkConnection

        if isinstance(self.server.address, Borrowed):
            return BorrowedConnection(self.server.address, toolbox=self._toolbox)
        return SdkConnection(self.server, toolbox=self._toolbox)

    async def close(self) -> None:
        await self.connection.close()

    async def call(self, route: Route, arguments: Arguments | None, context: Any) -> ToolResult:
        call = self._call(self.server, route, arguments, context)
        try:
            if self.connection.makes_spans or not tracing.is_on():
                result: ToolResult = await deliver(self.connection, call, self.server.timeout_seconds)
            else:
                with tracing.call_span(self.server.label, route.listed.name) as call.params["_meta"]:
                    result = await deliver(self.connection, call, self.server.timeout_seconds)
        except Rejected as error:
            raise call.rejection(error) from None
        return result

    async def answers(self) -> bool:
        ping = Request(self.server, "ping", {}, self.toolsets[0])
        try:
            await deliver(self.connection, ping, self.server.connect_timeout_seconds, attempts=2)
        except Rejected:
            pass  # The current protocol has no ping, but a server that says so is alive.
        except ToolcribError:
            return False
        return True

    async def discover(self, *, first: bool) -> Iterable[Listed]:
        """Return the tools to select from. Only the `first` listing holds a missing name against the caller."""
        return map(Listed.of, await self._list("tools", None))

    async def list_all(self, kind: str, key: str) -> Iterable[Item]:
        """Return the prompts or resources of every toolset, each once."""
        return {item[key]: item for toolset in self.toolsets for item in await self._list(kind, toolset)}.values()

    async def fetch(self, method: str, key: str, params: Item, context: Any) -> Any:
        """Get a prompt or a resource from the first toolset that has it."""
        for toolset in self.toolsets:
            request = Request(self.server, method, params, toolset, context)
            try:
                return await deliver(self.connection, request, self.server.timeout_seconds)
            except Rejected as error:
                reason = str(error)
        raise SelectionError(f"{self.server.label} would not give {params[key]!r}: {reason}")

    async def _ask(self, method: str, params: Item, toolset: str | None, connection: Connection | None = None) -> Any:
        request = Request(self.server, method, params, toolset)
        return await deliver(connection or self.connection, request, self.server.connect_timeout_seconds)

    async def _list(self, kind: str, toolset: str | None) -> list[Item]:
        """Return every page of the tools, prompts or resources."""
        items: list[Item] = []
        params: Item = {}
        cursors = set()
        for _ in range(MAX_PAGES):
            try:
                page = await self._ask(f"{kind}/list", params, toolset)
            except Rejected as error:
                if error.code == METHOD_NOT_FOUND:
                    return items
                raise await self._listing_error(error, kind, toolset) from None
            items += page[kind] or ()
            if not (cursor := page.get("nextCursor")) or cursor in cursors:
                return items
            cursors.add(cursor)
            params = {"cursor": cursor}
        raise ConnectError(f"{self.server.label} lists its {kind} in more than {MAX_PAGES:,} pages.")

    async def _listing_error(self, error: Rejected, kind: str, toolset: str | None) -> ToolcribError:
        return ConnectError(f"{self.server.label} would not list its {kind}: {error}")
