"""toolcrib beside the other Toolbox clients. Each function yields `(work, unit, {contender: figure})`."""

import asyncio
import json
import sys
from functools import partial

import psutil

from benchmarks.clients import CLIENTS, agno_function, bare_socket, bare_sockets, toolcrib
from benchmarks.timing import opened, race


def _everyone(url):
    return {name: client(url) for name, client in CLIENTS.items()}


async def _calls(url, cases, scale):
    uncut = {"toolcrib, uncut": toolcrib(url, max_result_chars=None)}
    async with opened(_everyone(url) | uncut | {"bare socket": bare_socket(url)}) as clients:
        for work, tool, n, rounds, repeat in cases:
            runs = {name: partial(call, tool, n) for name, call in clients.items()}
            if n <= 100 and tool in ("rows", "write"):
                del runs["toolcrib, uncut"]
            wall, cpu = await race(runs, max(1, int(rounds * scale)), repeat)
            yield work, "ms", wall
            if n > 1:
                yield work, "ms of client CPU", cpu


def calls(servers, scale):
    cases = [
        ("Call, 1 row", "rows", 1, 60, 25),
        ("Call, 1 row, as a write", "write", 1, 30, 25),
        ("Call, 100 rows", "rows", 100, 40, 15),
        ("Call, 10,000 rows", "rows", 10_000, 21, 1),
    ]
    return _calls(servers.small.url, cases, scale)


def shapes(servers, scale):
    cases = [
        ("100 rows of 200 columns", "wide", 100, 15, 1),
        ("50 rows of 100 kB text", "long", 50, 9, 1),
        ("1,000 rows of nested JSON", "nested", 1000, 9, 1),
        ("1,000 rows with repeated column names", "joined", 1000, 9, 1),
        ("Call, 100,000 rows", "rows", 100_000, 3, 1),
    ]
    return _calls(servers.small.url, cases, scale)


async def concurrency(servers, scale):
    url, callers, each = servers.small.url, 32, 25

    async def caller(call):
        for _ in range(each):
            await call("rows", 1)

    def crowd(call):
        return asyncio.gather(*(caller(call) for _ in range(callers)))

    async with opened(_everyone(url) | {"bare socket": bare_sockets(url, callers)}) as clients:
        wall, _ = await race({name: partial(crowd, call) for name, call in clients.items()}, max(1, int(11 * scale)))
    yield "32 callers", "calls/s", {name: callers * each * 1000 / ms for name, ms in wall.items()}


async def connects(servers, scale):
    async def connect(client, url, toolsets):
        async with client(url, toolsets):
            pass

    for work, server, toolsets, rounds, repeat in [
        ("Connect, 10 of 1,003 tools", servers.big, ["set-0"], 12, 5),
        ("Connect, 200 tools in 20 toolsets", servers.big, [f"set-{n}" for n in range(20)], 7, 2),
        ("Connect, all of 5,000 tools", servers.huge, None, 3, 1),
    ]:
        runs = {name: partial(connect, client, server.url, toolsets) for name, client in CLIENTS.items()}
        yield work, "ms", (await race(runs, max(1, int(rounds * scale)), repeat))[0]


async def users(servers, scale):
    """Each library's Agno toolkit, from a cold pool, with a header that comes from the run's context."""
    from agno.run import RunContext
    from agno.tools.mcp_toolbox import MCPToolbox as Theirs

    from toolcrib.agno import MCPToolbox as Ours

    def headers(run_context=None):
        return {"X-User": run_context.user_id if run_context else "service"}

    async def serve(toolkit):
        entrypoint = agno_function(toolkit, "rows").entrypoint
        contexts = [RunContext(run_id=f"run{n}", session_id=f"chat{n}", user_id=f"user{n}") for n in range(200)]
        name = "toolcrib_context" if isinstance(toolkit, Ours) else "_agno_run_context"
        start = asyncio.get_running_loop().time()
        results = await asyncio.gather(*(entrypoint(**{name: context}, n=1) for context in contexts))
        assert all("Hotel" in result.content for result in results)
        return (asyncio.get_running_loop().time() - start) * 1000

    times, sockets = {"toolcrib": [], "Agno": []}, {}
    for _ in range(max(1, int(3 * scale))):
        for name, kind in [("toolcrib", Ours), ("Agno", Theirs)]:
            before = len(psutil.Process().net_connections())
            async with kind(servers.small.url, ["bench"], header_provider=headers, timeout_seconds=120) as toolkit:
                times[name].append(await serve(toolkit))
                sockets[name] = len(psutil.Process().net_connections()) - before
    yield "200 users, own headers", "ms", {name: sorted(ms)[len(ms) // 2] for name, ms in times.items()}
    yield "200 users, own headers", "sockets left open", sockets


async def large(servers, scale):
    figures = {}
    for name in CLIENTS:
        command = [sys.executable, "-m", "benchmarks.large", name, servers.small.url]
        process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
        figures[name] = json.loads((await process.communicate())[0])
    for unit in figures["toolcrib"]:
        yield "200,000 rows", unit, {name: figure[unit] for name, figure in figures.items()}


async def tokens(servers, scale):
    from bpe_openai import get_encoding
    from toolbox_core import ToolboxClient

    from toolcrib import MCPToolbox

    def count(text):
        return len(get_encoding("o200k_base").encode(text))

    async with opened(_everyone(servers.small.url)) as clients:
        yield "33 stays, with two dates", "tokens", {n: count(await call("rows", 33)) for n, call in clients.items()}
    async with MCPToolbox(servers.hotel.url) as ours, ToolboxClient(servers.hotel.url) as theirs:
        table = (await ours.call("search-hotels-by-name", {"name": ""})).text
        objects = await (await theirs.load_tool("search-hotels-by-name"))(name="")
    yield "The demo's 40 hotels, with no dates", "tokens", {"toolcrib": count(table), "toolbox-core": count(objects)}
