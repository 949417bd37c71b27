"""A read with every guard on, beside toolbox-core, which has none."""

import subprocess
import sys
import tempfile
from contextlib import asynccontextmanager
from itertools import count

from benchmarks.clients import toolbox_core
from benchmarks.interfaces import pair
from toolcrib import MCPToolbox
from toolcrib.middleware import audit, budget


@asynccontextmanager
async def _guarded(url, lock):
    numbers = count()

    async def call(tool, n):
        return (await toolbox.call(tool, {"n": n}, context="guest", run_id=f"run {next(numbers) // 3}")).text

    async with MCPToolbox(
        url,
        "bench",
        lock=lock,
        hide_columns=["tier"],
        visible=lambda tool, user: tool.read_only or user == "admin",
        require_confirmation={"write": lambda call: call.arguments["n"] > 100},
        middleware=[audit(lambda record: None), budget(calls=30, writes=3)],
    ) as toolbox:
        yield call


def _lock(url, folder):
    command = [sys.executable, "-m", "toolcrib", "lock", url, "--toolset", "bench"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return f"{folder}/tools.lock"


async def policy(servers, scale):
    url = servers.small.url
    with tempfile.TemporaryDirectory() as folder:
        openers = {"toolcrib": _guarded(url, _lock(url, folder)), "toolbox-core": toolbox_core(url)}
        async for line in pair("Every guard on", openers, scale):
            yield line
