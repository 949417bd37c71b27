"""An exact total over a large result: its time beside the call alone, and its tokens, memory and loop stall."""

import asyncio
import re
import time
from functools import partial

import psutil
from bpe_openai import get_encoding

from benchmarks.timing import race
from toolcrib import MCPToolbox
from toolcrib._explore.store import STORE


async def _answer(toolbox, n):
    profile = (await toolbox.call("rows", {"n": n})).text
    table = re.search(r"result_\w+", profile)[0]
    sql = f"SELECT city, sum(check_out - check_in) AS nights FROM {table} WHERE booked GROUP BY 1"
    return table, profile + sql + (await toolbox.call("query_results", {"sql": sql})).text


async def _fetch(toolbox, n):
    return (await toolbox.call("rows", {"n": n})).text


async def _longest_stall(work):
    longest, task = 0, asyncio.ensure_future(work)
    while not task.done():
        before = time.perf_counter()
        await asyncio.sleep(0.001)
        longest = max(longest, time.perf_counter() - before)
    return longest * 1000


async def explore(servers, scale):
    url, encode = servers.small.url, get_encoding("o200k_base").encode
    async with MCPToolbox(url, "bench", explore=True) as exploring, MCPToolbox(url, "bench") as plain:
        for n, rounds in [(20_000, 15), (200_000, 5)]:
            work = f"Fetch, keep and query {n:,} rows"
            runs = {"toolcrib": partial(_answer, exploring, n), "the fetch alone": partial(_fetch, plain, n)}
            yield work, "ms", (await race(runs, max(1, int(rounds * scale))))[0]
            table, read = await _answer(exploring, n)
            workers = [each for each in psutil.Process().children() if "engine" in " ".join(each.cmdline())]
            yield f"{work}: tokens", "", {"toolcrib": len(encode(read))}
            yield f"{work}: MB kept", "", {"toolcrib": STORE.get(table).size / 1e6}
            yield f"{work}: MB in the worker", "", {"toolcrib": max(each.memory_info().rss for each in workers) / 1e6}
            yield f"{work}: ms of loop stall", "", {"toolcrib": await _longest_stall(_answer(exploring, n))}
