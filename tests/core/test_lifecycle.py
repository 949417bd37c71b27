import asyncio
import contextlib
import gc
import json
import os
import subprocess
import sys
import textwrap
from contextvars import ContextVar

import anyio
import pytest

from tests.support import lab as labs
from tests.support.background import is_running, wait_until
from toolcrib import AuthError, ConnectError, MCPClient, MCPTools, SelectionError
from toolcrib._core import lifecycle
from toolcrib._core.loops import background, run_on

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
        assert len(proxy.listings) == listings


async def test_calls_that_find_the_server_down_do_not_close_it_for_good(own_lab):
    lab = own_lab()
    lab.server.stop()
    toolbox, calls = lab.toolkit(toolsets="read"), []
    for tick in range(16):
        calls.append(asyncio.create_task(toolbox.call("rows", ONE)))
        await asyncio.sleep(0.1)
        if tick == 12:
            await asyncio.to_thread(lab.server.start)
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    assert "unreachable" in str(outcomes[0])
    assert not any("is closed" in str(outcome) for outcome in outcomes)
    assert (await toolbox.call("rows", ONE)).rows


async def test_cancelling_the_call_that_opens_it_harms_no_other(lab, way):
    toolbox = lab.toolkit(way, toolsets="read")
    first, second = (asyncio.create_task(toolbox.call("rows", ONE)) for _ in range(2))
    await asyncio.sleep(0)
    first.cancel()
    assert (await second).rows == (await toolbox.call("rows", ONE)).rows
    await toolbox.close()


async def test_first_calls_share_one_listing(lab, proxy):
    toolbox = lab.toolkit(url=proxy.url, toolsets="read")
    await asyncio.gather(*(toolbox.call("rows", ONE) for _ in range(200)))
    assert (len(proxy.listings), len(proxy.calls)) == (1, 200)


async def test_first_calls_share_one_failure(lab, proxy):
    proxy.always = "html"
    toolbox = lab.toolkit(url=proxy.url, toolsets="read")
    outcomes = await asyncio.gather(*(toolbox.call("rows", ONE) for _ in range(20)), return_exceptions=True)
    assert ({type(outcome) for outcome in outcomes}, len(proxy.seen)) == ({ConnectError}, 1)


async def test_one_callers_bad_token_does_not_fail_anothers_listing(lab):
    token = ContextVar("token")

    async def call(value):
        token.set(value)
        return await toolbox.call("rows", ONE)

    toolbox = lab.toolkit(toolsets="read", header_provider=lambda: {"X-Token": token.get().strip()})
    bad, good = await asyncio.gather(call(None), call("good"), return_exceptions=True)
    assert (type(bad), len(good.rows)) == (AuthError, 1)


async def test_close_during_connect_is_not_lost(lab):
    toolbox = lab.toolkit(toolsets="read")
    await asyncio.gather(toolbox.connect(), toolbox.close())
    assert not toolbox.initialized


async def test_failed_first_call_does_not_keep_it_open_later(lab, proxy):
    toolbox, proxy.always = lab.toolkit(url=proxy.url, toolsets="read"), "html"
    with pytest.raises(ConnectError):
        await toolbox.call("rows", ONE)
    proxy.always = None
    async with MCPClient({"a": toolbox}):
        pass
    assert not toolbox.initialized


async def test_client_that_failed_to_open_leaves_its_servers_usable(lab, proxy):
    proxy.always = "html"
    healthy = lab.toolkit(toolsets="read")
    with pytest.raises(ConnectError):
        await MCPClient({"a": healthy, "b": lab.toolkit(url=proxy.url)}).connect()
    assert (await healthy.call("rows", ONE)).rows


@pytest.mark.parametrize("way", ["direct", "sdk", "sse"])
async def test_slow_calls_hold_up_no_ping_and_no_refresh(lab, way):
    async with lab.toolkit(way, toolsets="query", connect_timeout_seconds=5) as toolbox:
        slow = [asyncio.create_task(toolbox.call("sleep", {"seconds": 30})) for _ in range(128)]
        await asyncio.sleep(0.3)
        assert await toolbox.is_alive()
        await toolbox.refresh_tools()
        assert not any(call.done() for call in slow)
        for call in slow:
            call.cancel()
        await asyncio.wait(slow)


def process_toolkit(lab, record):
    """A Toolbox over stdio that adds its process id to a file."""
    address = lab.address("stdio")
    return MCPTools(["sh", "-c", f'echo $$ >> {record}; exec "$@"', "sh", *address["command"]], env=address["env"])


async def test_dropped_toolkits_end_their_processes(lab, tmp_path):
    for _ in range(10):
        await process_toolkit(lab, tmp_path / "pids").call("rows", ONE)
    gc.collect()
    pids = list(map(int, (tmp_path / "pids").read_text().split()))
    assert len(pids) == 10
    wait_until(lambda: not any(map(is_running, pids)))


async def test_what_a_run_opened_closes_when_idle_and_opens_again(lab, tmp_path, monkeypatch):
    monkeypatch.setattr(lifecycle, "IDLE_SECONDS", 0.2)
    by_run, by_call = process_toolkit(lab, tmp_path / "run"), process_toolkit(lab, tmp_path / "call")
    client = MCPClient({"a": by_run})
    await by_call.call("rows", ONE)
    await client.before_run()
    await client.call("a_sleep", {"seconds": 0.5})  # A call that is under way is no idleness.
    assert client.initialized
    wait_until(lambda: not is_running(int((tmp_path / "run").read_text())))
    assert (client.initialized, by_run.initialized, by_call.initialized) == (False, False, True)
    assert (await client.call("a_rows", ONE)).rows
    await asyncio.gather(client.close(), by_call.close())


async def test_renamed_bound_parameter_is_noticed_after_a_close_and_stops_the_old_tool(own_lab):
    def echo(name):
        return [
            labs.tool("echo", "SELECT $1::text AS guest", labs.param(name, required=False)),
            labs.ECHO | {"name": "b"},
        ]

    lab = own_lab(echo("guest"))
    toolbox = lab.toolkit(bound_params={"guest": "ada"})
    async with toolbox:
        lab.reload(echo("guest_id"))
        for step in (toolbox.refresh_tools(), toolbox.call("echo")):  # The call would have lost its filter.
            with pytest.raises(SelectionError, match="Did you mean 'guest_id'"):
                await step
    with pytest.raises(SelectionError, match="Did you mean 'guest_id'"):
        await toolbox.connect()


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
    assert (done.stdout, done.stderr) == ("done\n", ""), done.stderr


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


async def purge_timers():
    """asyncio keeps cancelled timers until they outnumber the live ones, which other tests' toolkits have left."""
    for _ in range(5000):
        asyncio.get_running_loop().call_later(3600, print).cancel()
    await asyncio.sleep(0.01)


@pytest.mark.parametrize(("way", "cycles"), [("direct", 600), ("sdk", 100), ("sse", 50), ("stdio", 6)])
async def test_connect_and_close_leak_nothing(lab, way, cycles):
    toolbox = lab.toolkit(way, toolsets="read")

    async def cycle(times):
        for _ in range(times):
            await toolbox.connect()
            await toolbox.close()
        await run_on(background(), purge_timers())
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
