"""The sessions of clients on the older protocol, many of which never end theirs."""

from collections import Counter
from typing import Any

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.datastructures import Headers
from starlette.types import Message, Receive, Scope, Send

MOST_IDLE = 1000

_ID = "mcp-session-id"


class Sessions:
    """Ends the longest idle to make room. Left alone, the SDK would keep them all, and then refuse new clients."""

    def __init__(self, manager: StreamableHTTPSessionManager) -> None:
        self._manager = manager
        self._idle: dict[str, Scope] = {}  # For each, a request that would end it. The longest idle comes first.
        self._busy: Counter[str | None] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        given = headers.get(_ID)
        session, ending = given, self._idle.pop(given or "", None)

        async def watch(message: Message) -> None:
            nonlocal session, ending
            if message["type"] == "http.response.start" and message["status"] < 400:
                session = given or Headers(raw=message["headers"]).get(_ID)
                raw = [(_ID.encode(), (session or "").encode()), (b"host", headers.get("host", "").encode("latin-1"))]
                request = {"type": "http", "method": "DELETE", "headers": raw, "user": scope.get("user")}
                ending = None if scope["method"] == "DELETE" else request
            await send(message)

        self._busy[given] += 1
        try:
            await self._manager.handle_request(scope, receive, watch)
        finally:
            self._busy[given] -= 1
            if not self._busy[given]:
                del self._busy[given]
            if session and ending and session not in self._busy:
                self._idle[session] = ending
        if len(self._idle) > MOST_IDLE:
            await self._manager.handle_request(self._idle.pop(next(iter(self._idle))), _no_body, _ignore)


async def _no_body() -> Message:
    return {"type": "http.request"}


async def _ignore(message: Any) -> None:
    pass
