"""Servers that keep state: subprocesses, and HTTP servers with sessions."""

import asyncio
import json
import os
import shlex
import sys

import pytest
from mcp import Client, StdioServerParameters

from demo.stack import free_port
from tests.support import sample_server
from tests.support.background import is_running, wait_until
from tests.support.proxy import proxy_to
from tests.support.sample_server import COMMAND
from toolcrib import ConnectError, MCPTools, OutcomeUnknownError, SelectionError, ToolcribError


def test_stdio_server_is_one_process_for_every_loop_and_thread():
    async def count():
        return (await tools.call("count")).rows[0]["count"]

    with MCPTools(COMMAND) as tools:
        assert [asyncio.run(count()), asyncio.run(count()), tools.call_sync("count").rows[0]["count"]] == [1, 2, 3]
        pid = tools.call_sync("process").rows[0]["pid"]
    assert not is_running(pid)


async def test_command_env_and_cwd_arrive_exactly(tmp_path, monkeypatch):
    monkeypatch.setenv("DATABASE_PASSWORD", "private")
    folder = tmp_path / "my späce"
    folder.mkdir()
    script = folder / "the server.py"
    script.symlink_to(sample_server.__file__)
    argv = ["two words", "$HOME", "a;b|c", ""]
    async with MCPTools(shlex.join([sys.executable, str(script), *argv]), env={"MODE": "é"}, cwd=folder) as tools:
        (process,) = (await tools.call("process")).rows
    assert (process["argv"], process["cwd"], process["env"]["MODE"]) == (argv, str(folder.resolve()), "é")
    assert "DATABASE_PASSWORD" not in process["env"]


async def test_server_behind_a_wrapper_leaves_no_orphan(tmp_path):
    """The server exits when its input ends; the wrapper then goes on to a program that does not."""
    record = tmp_path / "pid"
    async with MCPTools(["sh", "-c", f"sleep 600 & echo $! > {record}; {shlex.join(COMMAND)}; wait"]) as tools:
        pid = (await tools.call("process")).rows[0]["pid"]
    wait_until(lambda: not is_running(pid) and not is_running(int(record.read_text())))


async def test_server_that_exits_is_quoted_without_its_secrets():
    program = "import os, sys; sys.exit('noise\\n' * 99 + ' '.join([*sys.argv[1:], os.environ['KEY']]))"
    command = [sys.executable, "-c", program, "postgres://ada:s3cr3t-one@db", "--api-key", "s3cr3t-two", "my-file.txt"]
    with pytest.raises(ConnectError, match="stopped before it answered") as caught:
        await MCPTools(command, env={"KEY": "s3cr3t-three"}).connect()
    assert str(caught.value).endswith("postgres://ada:***@db --api-key *** my-file.txt ***")
    with pytest.raises(ValueError, match="Pass that in env="):
        MCPTools("KEY=s3cr3t server")


async def test_missing_command_is_named():
    with pytest.raises(ConnectError, match="No such file or directory: 'no-such-server'"):
        await MCPTools("no-such-server --token s3cr3t").connect()


async def test_silent_process_is_ended(tmp_path):
    record = tmp_path / "pid"
    with pytest.raises(ConnectError, match=r"within 0\.3 s"):
        await MCPTools(["sh", "-c", f"echo $$ > {record}; exec cat 3>&1 > /dev/null"], timeout_seconds=0.3).connect()
    assert not is_running(int(record.read_text()))


async def test_crashed_process_is_unknown_for_a_write_and_then_replaced():
    async with MCPTools(COMMAND) as tools:
        with pytest.raises(OutcomeUnknownError, match="out of memory"):
            await tools.call("crash")
        pid = (await tools.call("process")).rows[0]["pid"]
        os.kill(pid, 9)
        wait_until(lambda: not is_running(pid))
        await asyncio.sleep(0.05)
        assert (await tools.call("count")).rows == [{"count": 1}]


@pytest.mark.parametrize("transport", ["http", "sse"])
async def test_write_works_after_the_server_forgot_the_session(transport):
    port = free_port()
    with sample_server.running(transport, port) as url:
        tools = MCPTools(url=url)
        await tools.connect()
        await tools.call("count")
    with sample_server.running(transport, port):
        assert (await tools.call("count")).rows == [{"count": 1}]
        await tools.close()


@pytest.mark.parametrize(("refusal", "count"), [("Bad Request: No valid session ID provided", 1), ("Bad Request", 2)])
async def test_status_400_starts_a_new_session_only_if_it_names_the_session(sample_http, refusal, count):
    with proxy_to(sample_http.removesuffix("/mcp")) as proxy:
        async with MCPTools(url=f"{proxy.url}/mcp") as tools:
            await tools.call("count")
            proxy.faults, proxy.refusal = [400], refusal
            if count == 2:
                with pytest.raises(ConnectError, match="400"):
                    await tools.call("count")
            assert (await tools.call("count")).rows == [{"count": count}]


@pytest.mark.parametrize(
    "text", ["The yoga session is full.", 'No room for "invalid session id".', "Session 7 not found"]
)
@pytest.mark.parametrize("as_json", [False, True])
async def test_status_400_that_only_mentions_a_session_is_sent_once(sample_http, text, as_json):
    with proxy_to(sample_http.removesuffix("/mcp")) as proxy:
        async with MCPTools(url=f"{proxy.url}/mcp") as tools:
            proxy.faults, proxy.refusal = [400] * 5, json.dumps({"error": {"message": text}}) if as_json else text
            with pytest.raises(ToolcribError):
                await tools.call("count")
    assert len(proxy.calls) == 1


@pytest.mark.parametrize("server", ["sample_http", "sample_sse"])
async def test_users_do_not_share_a_servers_session(request, server):
    tools = MCPTools(url=request.getfixturevalue(server), header_provider=lambda user: {"X-User": user})
    async with tools:
        counts = [(await tools.call("count", context=user)).rows[0]["count"] for user in "aabab"]
        crowd = await asyncio.gather(*(tools.call("headers", context=f"user{n}") for n in range(40)))
    assert counts == [1, 2, 1, 3, 2]
    assert [result.rows[0]["x-user"] for result in crowd] == [f"user{n}" for n in range(40)]


@pytest.mark.parametrize("inner", [False, True])
async def test_callers_session_is_used_and_left_open(sample_http, inner):
    async with Client(sample_http, mode="legacy") as client:
        async with MCPTools(session=client.session if inner else client) as tools:
            assert (await tools.call("count")).rows == [{"count": 1}]
            assert (await asyncio.to_thread(tools.call_sync, "count")).rows == [{"count": 2}]
            with pytest.raises(ConnectError, match="Await the call"):
                tools.call_sync("count")
        assert (await client.call_tool("count")).structured_content == {"count": 3}


async def test_server_params_and_a_cursor_that_repeats():
    params = StdioServerParameters(command=COMMAND[0], args=COMMAND[1:], env={"LOOP": "1"})
    async with MCPTools(server_params=params) as tools:
        assert list(tools.functions) == [tool["name"] for tool in sample_server.TOOLS]
        with pytest.raises(SelectionError, match="would not give"):
            await tools.get_prompt("none")


@pytest.mark.parametrize("server", ["sample_http", "sample_sse"])
async def test_servers_ping_in_mid_call_is_answered(request, server):
    async with MCPTools(url=request.getfixturevalue(server), timeout_seconds=5) as tools:
        assert (await tools.call("echo", {"text": "ask the client"})).rows == [{"text": "ask the client"}]
