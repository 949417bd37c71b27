"""Runs a server on loopback, and reaches it with the SDK's own client."""

import asyncio
import socket
import ssl
import threading
from contextlib import asynccontextmanager, contextmanager

import httpx2
import uvicorn
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from demo.stack import free_port
from tests.support.background import wait_until
from toolcrib import MCPServer

NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Loading them would take longer than most tests.
HELLO = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "initialize",
    "params": {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}},
}


def http(headers=None, **options):
    headers = {"accept": "application/json, text/event-stream", **(headers or {})}
    return httpx2.AsyncClient(headers=headers, verify=NO_CERTIFICATES, trust_env=False, timeout=20, **options)


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@asynccontextmanager
async def running(server, **options):
    """Run `run_http`, and yield the URL."""
    port = free_port()
    task = asyncio.create_task(server.run_http(port=port, **options))
    try:
        while not listening(port):
            if (await asyncio.wait([task], timeout=0.005))[0]:
                task.result()
        yield f"http://127.0.0.1:{port}{options.get('path', '/mcp')}"
    finally:
        task.cancel()
        await asyncio.wait([task])


@contextmanager
def hosting(app):
    """Run a whole ASGI app as uvicorn's command would, in an event loop of its own, and yield the base URL."""
    port = free_port()
    server = uvicorn.Server(uvicorn.Config(app, host="127.0.0.1", port=port, ws="none", log_config=None))
    thread = threading.Thread(target=asyncio.run, args=[server.serve()])
    thread.start()
    try:
        wait_until(lambda: server.started, 20)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.should_exit = True
        thread.join()


@asynccontextmanager
async def connected(url, era="auto", headers=None, **options):
    async with (
        http(headers) as web,
        Client(streamable_http_client(url, http_client=web), mode=era, cache=None, **options) as client,
    ):
        yield client


@asynccontextmanager
async def served(server=None, era="auto", headers=None, ask=None, **stock):
    """Yield a client of `server`, or of a new one with this stock. It speaks HTTP to the app, with no socket."""
    app = (server or MCPServer("test", **stock)).app()
    async with (
        app.lifespan(),
        http(headers, transport=httpx2.ASGITransport(app)) as web,
        Client(
            streamable_http_client("http://127.0.0.1/mcp", http_client=web),
            mode=era,
            cache=None,
            elicitation_callback=ask,
        ) as client,
    ):
        yield client


async def names(client):
    return [tool.name for tool in (await client.list_tools()).tools]


async def answer(client, name, arguments=None):
    result = await client.call_tool(name, arguments)
    assert not result.is_error, result
    return result.content[0].text


async def complaint(client, name, arguments=None):
    result = await client.call_tool(name, arguments)
    assert result.is_error, result
    return result.content[0].text
