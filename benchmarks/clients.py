"""The contenders. Each connects to a selection and yields `call(tool, n)`, which ends with the model's text."""

import asyncio
import json
import socket
from contextlib import AsyncExitStack, asynccontextmanager
from urllib.parse import urlsplit


@asynccontextmanager
async def toolcrib(url, toolsets=("bench",), **options):
    from toolcrib import MCPToolbox

    async def call(tool, n):
        return (await toolbox.call(tool, {"n": n})).text

    async with MCPToolbox(url, toolsets, **options) as toolbox:
        yield call


@asynccontextmanager
async def agno(url, toolsets=("bench",)):
    from agno.tools.mcp_toolbox import MCPToolbox

    async def call(tool, n):
        return (await toolbox.functions[tool].entrypoint(n=n)).content

    async with MCPToolbox(url, toolsets and list(toolsets), timeout_seconds=120) as toolbox:
        assert toolbox.functions
        yield call


def agno_function(toolkit, name):
    """Return a function as an async run of an Agno agent gets it."""
    return toolkit.get_async_functions()[name]


@asynccontextmanager
async def toolbox_core(url, toolsets=("bench",)):
    from toolbox_core import ToolboxClient

    async with ToolboxClient(url) as client:
        loaded = await asyncio.gather(*map(client.load_toolset, toolsets or [None]))
        tools = {tool.__name__: tool for toolset in loaded for tool in toolset}
        yield lambda tool, n: tools[tool](n=n)


@asynccontextmanager
async def sdk(url, toolsets=("bench",)):
    async with AsyncExitStack() as stack:
        for toolset in toolsets or [""]:
            call = await stack.enter_async_context(sdk_on(f"{url}/mcp/{toolset}"))
        yield call


@asynccontextmanager
async def sdk_on(server, **options):
    from mcp import Client

    async def call(tool, n):
        result = await client.call_tool(tool, {"n": n})
        assert not result.is_error
        return "\n".join(block.text for block in result.content)

    async with Client(server, **options) as client:
        await client.list_tools()
        yield call


def _request(tool, n):
    body = json.dumps(
        {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": {"n": n}}}
    )
    head = "POST /mcp/bench HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    return f"{head}MCP-Protocol-Version: 2025-11-25\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


def _is_whole(reply):
    return reply.endswith((b"}\n", b"\r\n0\r\n\r\n")) and (reply.endswith(b"\r\n") or b"chunked" not in reply[:400])


@asynccontextmanager
async def bare_socket(url):
    """The floor: a blocking socket that parses nothing."""

    def call(tool, n):
        connection.sendall(_request(tool, n))
        reply = bytearray()
        while not _is_whole(reply):
            reply += connection.recv(2**18)
        return reply

    with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as connection:
        yield call


@asynccontextmanager
async def bare_sockets(url, count):
    """The floor for concurrent callers."""
    idle = [await asyncio.open_connection("127.0.0.1", urlsplit(url).port) for _ in range(count)]

    async def call(tool, n):
        reader, writer = idle.pop()
        writer.write(_request(tool, n))
        reply = b""
        while not _is_whole(reply):
            reply += await reader.read(2**16)
        idle.append((reader, writer))

    yield call
    for _, writer in idle:
        writer.close()


CLIENTS = {"toolcrib": toolcrib, "Agno": agno, "toolbox-core": toolbox_core, "mcp SDK": sdk}
