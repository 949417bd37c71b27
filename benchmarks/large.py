"""One contender fetches 200,000 rows, in a process of its own so that the memory is its alone."""

import asyncio
import json
import sys
import time
from pathlib import Path

import psutil

from benchmarks.clients import CLIENTS


async def main(name, url):
    stall = 0

    async def watch_loop():
        nonlocal stall
        while True:
            before = time.perf_counter()
            await asyncio.sleep(0.001)
            stall = max(stall, time.perf_counter() - before)

    async with CLIENTS[name](url) as call:
        await call("rows", 2)
        watcher = asyncio.create_task(watch_loop())
        before = psutil.Process().memory_info().rss
        await call("rows", 200_000)
        await asyncio.sleep(0.01)
        watcher.cancel()
    print(json.dumps({"ms of event-loop stall": stall * 1000, "MB of memory added": (peak_memory() - before) / 1e6}))


def peak_memory():
    """Linux's high-water mark. `getrusage` would report the parent's, which it inherits."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
