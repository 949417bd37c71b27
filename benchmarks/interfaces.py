"""Each way into toolcrib, beside what a user would pick instead. The rival is always listed second."""

import json
import subprocess
import sys
from contextlib import asynccontextmanager
from datetime import date
from decimal import Decimal
from functools import partial

import pydantic
from mcp import StdioServerParameters
from mcp.client.sse import sse_client
from toolbox_core import ToolboxSyncClient

from benchmarks.clients import sdk_on, toolbox_core, toolcrib
from benchmarks.timing import opened, race
from toolcrib import MCPClient, MCPToolbox, MCPTools

SIZES = [("1 row", 1, 25, 15), ("100 rows", 100, 15, 10), ("10,000 rows", 10_000, 5, 1)]


async def pair(work, openers, scale, sizes=SIZES):
    async with opened(openers) as calls:
        for size, n, rounds, repeat in sizes:
            runs = {name: partial(call, "rows", n) for name, call in calls.items()}
            yield f"{work}, {size}", "ms", (await race(runs, max(1, int(rounds * scale)), repeat))[0]


class Stay(pydantic.BaseModel):
    id: int
    name: str
    city: str
    tier: str
    check_in: date
    check_out: date
    booked: bool


@asynccontextmanager
async def _reading(toolkit, view):
    async def call(tool, n):
        return view(await toolkit.call(tool, {"n": n}))

    async with toolkit:
        yield call


@asynccontextmanager
async def _core_parsing(url, parse):
    async def parsed(tool, n):
        text = await call(tool, n)
        return parse(text if n > 1 else f"[{text}]")

    async with toolbox_core(url) as call:
        yield parsed


@asynccontextmanager
async def _our_sync(url):
    with MCPToolbox(url, "bench") as toolbox:
        yield lambda tool, n: toolbox.call_sync(tool, {"n": n}).text


@asynccontextmanager
async def _core_sync(url):
    with ToolboxSyncClient(url) as client:
        tools = {tool.__name__: tool for tool in client.load_toolset("bench")}
        yield lambda tool, n: tools[tool](n=n)


def _text(result):
    return result.text


async def api(servers, scale):
    url = servers.small.url
    ours = partial(MCPToolbox, url, "bench")
    loads, validate = partial(json.loads, parse_float=Decimal), pydantic.TypeAdapter(list[Stay]).validate_json
    for work, mine, rival, theirs in [
        ("call_sync", _our_sync(url), "toolbox-core's sync client", _core_sync(url)),
        ("rows", _reading(ours(), lambda r: r.rows), "toolbox-core and json", _core_parsing(url, loads)),
        (
            "rows_as",
            _reading(ours(), lambda r: r.rows_as(Stay)),
            "toolbox-core and Pydantic",
            _core_parsing(url, validate),
        ),
        ("MCPClient", _reading(MCPClient({"db": ours()}, False), _text), "toolbox-core", toolbox_core(url)),
    ]:
        async for line in pair(work, {"toolcrib": mine, rival: theirs}, scale):
            yield line


async def transports(servers, scale):
    url, stdio = servers.small.url, servers.small.address("stdio")
    command, *args = stdio["command"] = [*stdio["command"], "--log-level=error"]
    process = StdioServerParameters(command=command, args=args, env=stdio["env"])
    plain = MCPTools(url=f"{url}/mcp/bench")
    for work, mine, theirs in [
        ("stdio", toolcrib(None, **stdio), sdk_on(process)),
        (
            "SSE",
            toolcrib(url, transport="sse"),
            sdk_on(sse_client(f"{url}/mcp/bench/sse", max_sse_event_size=None), mode="legacy"),
        ),
        ("MCPTools over HTTP", _reading(plain, _text), sdk_on(f"{url}/mcp/bench", mode="legacy")),
        ("MCPTools over stdio", _reading(MCPTools(**stdio), _text), sdk_on(process, mode="legacy")),
    ]:
        async for line in pair(work, {"toolcrib": mine, "mcp SDK": theirs}, scale):
            yield line
    async for line in pair("stdio", {"toolcrib": toolcrib(None, **stdio), "Agno": _agno_on(process)}, scale):
        yield line


@asynccontextmanager
async def _agno_on(process):
    from agno.tools.mcp import MCPTools as Theirs

    async with Theirs(server_params=process, timeout_seconds=120) as toolkit:
        yield lambda tool, n: toolkit.functions[tool].entrypoint(n=n)


PROXY = "import sys; from fastmcp.server import create_proxy; create_proxy(sys.argv[1]).run(show_banner=False)"


async def gateway(servers, scale):
    url = servers.small.url
    quiet = {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_LOG_LEVEL": "ERROR"}
    arguments = {
        "toolcrib": ["-m", "toolcrib", "serve", url, "--toolset", "bench"],
        "FastMCP's proxy": ["-c", PROXY, f"{url}/mcp/bench"],
    }
    openers = {
        name: sdk_on(StdioServerParameters(command=sys.executable, args=args, env=quiet))
        for name, args in arguments.items()
    }
    async for line in pair("Gateway over stdio", openers, scale, [("1 row", 1, 10, 5), ("100 rows", 100, 10, 5)]):
        yield line


SCRIPT = """
import sys
from toolbox_core import ToolboxSyncClient
with ToolboxSyncClient(sys.argv[1]) as client:
    print(client.load_toolset("bench")[0](n=1))
"""


async def command_line(servers, scale):
    def run(*arguments):
        return partial(subprocess.run, [sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)

    url, rounds = servers.small.url, max(1, int(9 * scale))
    yield "toolcrib --help", "ms", (await race({"toolcrib": run("-m", "toolcrib", "--help")}, rounds))[0]
    runs = {
        "toolcrib": run("-m", "toolcrib", "call", url, "rows", "n=1", "--toolset", "bench", "--json"),
        "a toolbox-core script": run("-c", SCRIPT, url),
    }
    yield "toolcrib call", "ms", (await race(runs, rounds))[0]
