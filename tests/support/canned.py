"""An HTTP server on the older protocol, whose listing and answers a test writes out byte by byte."""

import json
from contextlib import contextmanager
from types import SimpleNamespace

from aiohttp import web

from tests.support.background import serve

AS_TOOLBOX = {"io.modelcontextprotocol/serverInfo": {"name": "Toolbox", "version": "1.15.0"}}
READ = {"name": "read", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
WRITE = {"name": "write", "inputSchema": {"type": "object"}}


@contextmanager
def canned(tools=(READ, WRITE), **handlers):
    """`call` and `listing` take the HTTP request and its message, and return a result or a whole response."""
    server = SimpleNamespace(tools=tools, calls=[], **handlers)

    async def handle(request):
        message = await request.json() if request.method == "POST" else {}
        message = {"params": {}} | message if message else {}
        if "id" not in message:
            return web.Response(status=202 if message else 405)
        if message["method"] == "initialize":
            result = {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": {"name": "a", "version": "1"}}
        elif message["method"] == "tools/list":
            result = await server.listing(request, message) if "listing" in handlers else {"tools": server.tools}
        elif message["method"] == "tools/call":
            server.calls.append(message["params"])
            result = await server.call(request, message) if hasattr(server, "call") else text("Done.")
        else:
            return web.json_response({"jsonrpc": "2.0", "id": message["id"], "error": {"code": -32601, "message": ""}})
        return result if isinstance(result, web.StreamResponse) else web.json_response(text=envelope(message, result))

    with serve(handle) as url:
        server.url = f"{url}/mcp"
        yield server


def text(said):
    return {"content": [{"type": "text", "text": said}]}


def envelope(message, result):
    return json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}, ensure_ascii=False)
