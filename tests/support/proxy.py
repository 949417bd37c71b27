"""A reverse proxy that records requests and misbehaves on demand."""

import asyncio
import json
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import aiohttp
from aiohttp import web

from tests.support.background import serve


@dataclass
class Seen:
    path: str
    headers: dict
    message: dict

    @property
    def by_toolbox_core(self):
        return "toolbox-core" in json.dumps(self.message)


class Proxy:
    """`faults` are used up by tool calls, in order; `always` applies to every request.

    A fault is an HTTP status, a `(status, headers)` pair, "html", "silence", "lose-reply" (the server gets
    the request and the client's connection drops) or "bad-gateway" (the same, but answered with 502).
    """

    url = ""
    refusal = "No."

    def __init__(self, upstream, prefix):
        self.upstream, self.prefix = upstream, prefix
        self.seen, self.faults, self.always = [], [], None
        self.reply_headers = {}
        self.legacy_only = False  # Refuse the current protocol as Toolbox did before 1.8.
        self.peers = set()
        self._mute = False

    @property
    def calls(self):
        return [seen for seen in self.seen if seen.message.get("method") == "tools/call"]

    @property
    def listings(self):
        """The `tools/list` requests of toolcrib itself. Each is followed by one of toolbox-core's."""
        lists = [seen for seen in self.seen if seen.message.get("method") == "tools/list"]
        return [seen for seen in lists if not seen.by_toolbox_core]

    async def handle(self, request):
        body = await request.read()
        message = json.loads(body) if body else {}
        self.seen.append(Seen(request.path_qs, {k.lower(): v for k, v in request.headers.items()}, message))
        self.peers.add(request.transport.get_extra_info("peername"))
        if self.legacy_only and request.headers.get("mcp-protocol-version") == "2026-07-28":
            refusal = {"status": "Bad Request", "error": "invalid protocol version: 2026-07-28"}
            return web.json_response(refusal, status=400)
        fault = self.always or (self.faults.pop(0) if self.faults and message.get("method") == "tools/call" else None)
        if isinstance(fault, int | tuple):
            status, headers = fault if isinstance(fault, tuple) else (fault, {})
            return web.Response(status=status, headers=headers, text=self.refusal)
        if fault == "html":
            return web.Response(text="<h1>Welcome</h1>", content_type="text/html")
        response = web.StreamResponse(headers={"content-type": "application/json"})
        if fault == "silence":
            await response.prepare(request)
            await asyncio.Event().wait()
        self._mute |= bool(fault) and "sessionId" in request.query
        url = self.upstream + request.raw_path.removeprefix(self.prefix)
        with suppress(aiohttp.ClientError, ConnectionError):
            async with aiohttp.request(request.method, url, data=body or None, headers=request.headers) as reply:
                if fault == "bad-gateway":
                    return web.Response(status=502)
                if fault is None:
                    return await self._relay(request, reply)
        if request.transport:
            request.transport.abort()
        return response

    async def _relay(self, request, reply):
        response = web.StreamResponse(status=reply.status, headers={**reply.headers, **self.reply_headers})
        response.headers.popall("connection", None)
        await response.prepare(request)
        async for chunk in reply.content.iter_any():
            if self._mute and request.method == "GET":  # Over SSE, the reply to lose also comes down the stream.
                self._mute = False
            else:
                await response.write(chunk)
        return response


@contextmanager
def proxy_to(upstream, prefix="", ssl_context=None):
    proxy = Proxy(upstream, prefix)
    with serve(proxy.handle, ssl_context) as url:
        proxy.url = url + prefix
        yield proxy
