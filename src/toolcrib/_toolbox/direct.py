"""Toolbox over HTTP. It needs no handshake or session and always answers plain JSON, so a call is one POST."""

import asyncio
import re
from base64 import b64encode
from dataclasses import replace
from functools import cache
from itertools import count
from typing import Any

import aiohttp
import msgspec
from aiohttp.abc import AbstractStreamWriter

from .._version import __version__
from .._wire.address import Http
from .._wire.dialects.reply import Reply
from .._wire.dialects.toolbox import EXTENSION, TOOLBOX, is_gone
from .._wire.faults import NoAnswer, Rejected, TooLarge, Unusable, connect_fault, status_fault
from .._wire.request import Connection, Request
from .pool import Pool

_CURRENT, _LEGACY = "2026-07-28", "2025-11-25"
_CLIENT = {"name": "toolcrib", "version": __version__}
_HELLO = {"protocolVersion": _LEGACY, "capabilities": {}, "clientInfo": _CLIENT}
_META = {
    "io.modelcontextprotocol/protocolVersion": _CURRENT,
    "io.modelcontextprotocol/clientInfo": _CLIENT,
    "io.modelcontextprotocol/clientCapabilities": {"extensions": {EXTENSION: {}}},
}
_OUTDATED = re.compile(rb'"(error|message)": ?"(invalid|unsupported) protocol version')
_EVENT_DATA = re.compile(rb"^data: ?(\{.*)", re.MULTILINE)
_ids = count(1)
_encode = msgspec.json.Encoder().encode
_ENCODED_META = msgspec.Raw(_encode(_META))


class NotToolbox(Exception):
    """What answers is something in front of Toolbox, or another server, and may need the whole protocol."""


class _Error(msgspec.Struct):
    code: int
    message: str


class _Envelope[T](msgspec.Struct, gc=False):
    result: T | None = None
    error: _Error | None = None


_decode_reply = msgspec.json.Decoder(_Envelope[Reply]).decode
_decode_other = msgspec.json.Decoder(_Envelope[dict[str, Any]]).decode


def _opened(body: bytes | bytearray, method: str) -> _Envelope[Any]:
    if not body.startswith(b"{") and (events := _EVENT_DATA.findall(body)):  # From a proxy that streams even so.
        body = events[-1]
    try:
        return _decode_reply(body) if method == "tools/call" else _decode_other(body.decode(errors="replace"))
    except ValueError, RecursionError:
        return _Envelope()


class _Body(aiohttp.Payload):
    """Notes the moment that a request starts to leave: until then, a failure can't have changed anything."""

    _autoclose = True

    def __init__(self, request: Request, data: bytes) -> None:
        super().__init__(data, content_type="application/json")
        self._size = len(data)
        self._request = request

    async def write(self, writer: AbstractStreamWriter) -> None:
        self._request.sent = True
        await writer.write(self._value)

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return str(self._value, encoding, errors)


class DirectConnection(Connection):
    """It has no session to renew, and its pool is its owner's to close."""

    makes_spans = False

    def __init__(self, address: Http, pool: Pool, legacy: bool = False) -> None:
        self.legacy = self._always_legacy = legacy
        self.pool = pool
        self.proxy = address.proxy
        self.endpoint = cache(address.endpoint)

    async def send(self, request: Request) -> Any:
        if not request.repeatable:
            # Two turns of the loop let it drop pooled sockets that the server has closed. A write sent down
            # one of those would have to be reported as unknown.
            await asyncio.sleep(0)
            await asyncio.sleep(0)
        # Each listing tries the current protocol again, since one old replica may have been the cause.
        legacy = self._always_legacy if request.method == "tools/list" else self.legacy
        status, body = await self._post(request, legacy)
        if not legacy:
            self.legacy = outdated = status == 400 and _OUTDATED.search(body) is not None
            if outdated:
                request.sent = False
                status, body = await self._post(request, legacy=True)
        envelope = _opened(body, request.method)
        error = envelope.error and Rejected(envelope.error.code, envelope.error.message)
        if self.server_name is None and request.method == "tools/list" and not (error and is_gone(error)):
            await self._recognise(request, status, body, envelope.result)
        if error:
            raise error
        if status == 404:
            raise Unusable("answered HTTP 404: the url should be the server's base, with no toolset in it")
        if status >= 300:
            raise Unusable.status(status)
        if envelope.result is None:
            raise (NoAnswer if request.writes else Unusable)("sent a reply that is not Toolbox's MCP")
        return envelope.result

    async def _recognise(self, request: Request, status: int, body: bytes | bytearray, listing: Any) -> None:
        """Raise `NotToolbox`, unless this answer to a listing is Toolbox's or is no server's at all."""
        if status == 404 or 300 <= status < 400 or (status == 200 and b"jsonrpc" not in body):
            return  # Another connection would fare no better.
        server = listing and (listing.get("_meta") or {}).get("io.modelcontextprotocol/serverInfo")
        if listing and not server:  # In the older protocol, only a handshake says.
            _, body = await self._post(replace(request, method="initialize", params=_HELLO), legacy=True)
            server = (_opened(body, "initialize").result or {}).get("serverInfo")
        if not server or server.get("name") != TOOLBOX.name:
            raise NotToolbox
        self.server_name = TOOLBOX.name

    async def _post(self, request: Request, legacy: bool) -> tuple[int, bytes | bytearray]:
        params = request.params
        # With only JSON accepted, a gateway that needs to stream refuses the first listing, and so gets the SDK.
        headers = {**request.headers, "accept": "application/json"}
        headers["mcp-protocol-version"] = _LEGACY if legacy else _CURRENT
        if not legacy:
            params = {**params, "_meta": _META | params["_meta"] if "_meta" in params else _ENCODED_META}
            headers["mcp-method"] = request.method
            if name := params.get("name") or params.get("uri"):
                plain = name.isascii() and name.isprintable()
                headers["mcp-name"] = name if plain else f"=?base64?{b64encode(name.encode()).decode()}?="
        url = self.endpoint(request.toolset)
        message = {"jsonrpc": "2.0", "id": next(_ids), "method": request.method, "params": params}
        data = _Body(request, _encode(message))
        session, turns = self.pool.lane()
        try:
            async with turns.of(request):
                reply = await session.post(url, data=data, headers=headers, allow_redirects=False, proxy=self.proxy)
                try:
                    fault = None if reply.status == 200 else status_fault(reply.status, reply.headers)
                    if fault and reply.status != 500:
                        raise fault
                    body = await read_body(reply, request.settings.max_response_bytes)
                    if fault and not request.settings.dialect.explains(body):
                        raise fault
                    return reply.status, body
                finally:
                    reply.release()
        except (aiohttp.ClientError, OSError) as error:
            raise (NoAnswer("dropped the connection") if request.sent else connect_fault(error)) from None


async def read_body(reply: aiohttp.ClientResponse, limit: int) -> bytes | bytearray:
    stream, body = reply.content, bytearray()
    while chunk := await stream.readany():
        if len(body) + len(chunk) > limit:
            raise TooLarge
        if not body and stream.at_eof():
            return chunk
        body += chunk
    return body
