import asyncio
import contextlib
import gc
import json
import os
import subprocess
import sys
import textwrap

import anyio
import pytest

from tests.support.background import wait_until
from toolcrib import ConnectError, MCPClient

ONE = {"n": 1}


def descriptors():
    return len(os.listdir("/dev/fd"))  # noqa: PTH208


async def test_connect_and_close_are_idempotent_and_work_from_any_task(lab, way):
    toolbox = lab.toolkit(way, toolsets="read")
    await toolbox.close()
    for _ in range(2):
        await asyncio.create_task(toolbox.connect())
    assert toolbox.initialized
    for _ in range(2):
        await asyncio.create_task(toolbox.close())
    assert not toolbox.initialized


async def test_first_call_connects_but_a_closed_toolkit_stays_closed(lab):
    toolbox = lab.toolkit(toolsets="read")
    await toolbox.call("rows", ONE)
    await toolbox.close()
    for call in (toolbox.call("rows", ONE), toolbox.functions["rows"].call(ONE), toolbox.refresh_tools()):
        with pytest.raises(ConnectError, match="is closed"):
            await call
    async with toolbox:
        assert len((await toolbox.call("rows", ONE)).rows) == 1


async def test_one_runs_end_does_not_break_another(lab, way):
    toolbox = lab.toolkit(way, toolsets="query")

    async def run(seconds):
        async with toolbox:
            await toolbox.call("sleep", {"seconds": seconds})
            return (await toolbox.call("rows", ONE)).rows

    assert all(await asyncio.gather(run(0), run(0.1)))
    assert not toolbox.initialized


async def test_whoever_opened_it_closes_it(lab):
    toolbox = lab.toolkit(toolsets="read")
    await toolbox.connect()
    async with toolbox:
        pass
    assert toolbox.initialized
    async with toolbox:
        await toolbox.close()
        await toolbox.connect(force=True)
        assert toolbox.initialized
    assert not toolbox.initialized


async def test_close_and_reconnect_let_a_write_finish(lab, way, notes):
    toolbox = lab.toolkit(way, toolsets="query")
    await toolbox.connect()
    write = asyncio.create_task(toolbox.call("slow-insert", {"seconds": 0.2}))
    await asyncio.sleep(0.05)
    await toolbox.connect(force=True)
    await toolbox.close()
    await write
    assert notes() == ["slow"]
    assert not toolbox.initialized


async def test_call_that_finds_a_block_connecting_does_not_keep_it_open(lab):
    toolbox = lab.toolkit(toolsets="read")

    async def block():
        async with toolbox:
            await call

    opener = asyncio.create_task(block())
    call = asyncio.create_task(toolbox.call("rows", ONE))
    await opener
    assert not toolbox.initialized


async def test_cancelled_block_still_closes_every_server(lab):
    servers = {way: lab.toolkit(way, toolsets="read") for way in ("direct", "stdio")}
    with anyio.CancelScope() as scope:
        async with MCPClient(servers):
            scope.cancel()
            await anyio.sleep_forever()
    await asyncio.gather(*(task for task in asyncio.all_tasks() if "gather" in task.get_coro().__name__))
    assert not any(server.initialized for server in servers.values())


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # asyncio's, for a socket whose loop has gone.
def test_loops_that_are_closed_by_hand_leak_no_socket(lab):
    with lab.toolkit(toolsets="read") as toolbox:
        before = descriptors()
        for _ in range(20):
            with contextlib.closing(asyncio.new_event_loop()) as loop:
                loop.run_until_complete(toolbox.call("rows", ONE))
    del loop
    gc.collect()
    assert descriptors() <= before


async def test_before_run_refreshes_only_if_asked(lab, proxy):
    for refresh, listings in [(False, 1), (True, 2)]:
        proxy.seen.clear()
        async with lab.toolkit(url=proxy.url, toolsets="read", refresh_connection=refresh) as toolbox:
            await toolbox.before_run()
        assert len(proxy.seen) == listings


PROGRAM = """
import asyncio, json, os, sys
from toolcrib import MCPToolbox

def make(way):
    return MCPToolbox(toolsets="read", **json.loads(sys.argv[1])[way])

async def use(toolbox):
    assert (await toolbox.call("rows", {"n": 1})).rows and toolbox.call_sync("rows", {"n": 1}).rows
    assert len(asyncio.all_tasks()) == 1

async def sync_block(toolbox):
    with toolbox:
        await use(toolbox)

for way in ("direct", "sse", "stdio"):
    toolbox = make(way)
    asyncio.run(toolbox.connect())
    asyncio.run(use(toolbox))
    asyncio.run(toolbox.close())
    asyncio.run(sync_block(toolbox))
    asyncio.run(use(make(way)))  # Never closed.
print("done")
"""


def test_loops_come_and_go_with_no_warning_and_the_process_exits(lab):
    addresses = json.dumps({way: lab.address(way) for way in ("direct", "sse", "stdio")})
    command = [sys.executable, "-W", "error", "-c", PROGRAM, addresses]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert (done.stdout, done.stderr) == ("done\n", "")


@pytest.mark.parametrize("way", ["direct", "sse", "stdio"])
def test_forked_worker_can_use_its_parents_toolkit(lab, way):
    program = f"""
        import os
        from toolcrib import MCPToolbox
        with MCPToolbox(**{lab.address(way)!r}, toolsets="read", bound_params={{"guest": os.getcwd}}) as toolbox:
            toolbox.call_sync("echo")
            if not os.fork():
                os._exit(len(toolbox.call_sync("echo").rows) + 6)
            print(os.waitstatus_to_exitcode(os.wait()[1]), len(toolbox.call_sync("echo").rows))
    """
    assert subprocess.check_output([sys.executable, "-c", textwrap.dedent(program)], text=True, timeout=60) == "7 1\n"


@pytest.mark.parametrize(("way", "cycles"), [("direct", 1000), ("sdk", 100), ("sse", 50), ("stdio", 6)])
async def test_connect_and_close_leak_nothing(lab, way, cycles):
    toolbox = lab.toolkit(way, toolsets="read")

    async def cycle(times):
        for _ in range(times):
            await toolbox.connect()
            await toolbox.close()
        await asyncio.sleep(0.01)
        gc.collect()
        return len(gc.get_objects())

    objects, files = await cycle(3), descriptors()
    assert await cycle(cycles) - objects < 500
    wait_until(lambda: descriptors() <= files)


def test_import_loads_no_framework_and_a_toolbox_call_no_sdk(lab):
    program = f"""
        import sys, toolcrib
        with toolcrib.MCPToolbox({lab.url!r}, "read") as toolbox:
            toolbox.call_sync("rows", {{"n": 2}}).text
        print({{"mcp", "agno", "langchain_core", "pydantic_ai", "agents"}} & set(sys.modules))
    """
    assert subprocess.check_output([sys.executable, "-c", textwrap.dedent(program)], text=True) == "set()\n"
