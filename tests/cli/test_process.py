"""What shows only when the command is a process of its own."""

import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from subprocess import PIPE

import pytest

from toolcrib import ArgumentError, MCPTools, SelectionError, ToolError

TOOLCRIB = [sys.executable, "-m", "toolcrib"]


def imported(*words):
    command = [sys.executable, "-X", "importtime", *TOOLCRIB[1:], *words]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip() for line in log.splitlines()}


def test_version_is_the_changelogs_newest():
    newest = re.search("^## (.*)", (Path(__file__).parents[2] / "CHANGELOG.md").read_text(), re.M)[1]
    assert subprocess.check_output([*TOOLCRIB, "--version"], text=True) == f"toolcrib {newest}\n"


@pytest.mark.parametrize("words", [["--help"], ["call", "--help"], ["--version"]])
def test_help_loads_nothing_heavy(words):
    modules = imported(*words)
    assert "toolcrib._cli" in modules
    assert not modules & {"toolcrib._core.toolkit", "aiohttp", "mcp", "pydantic"}


@pytest.mark.parametrize("words", [["tools"], ["call", "rows", "n=2"]])
def test_toolbox_needs_no_mcp_sdk(lab, words):
    modules = imported(words[0], lab.url, *words[1:])
    assert "aiohttp" in modules
    assert not modules & {"mcp", "mcp_types"}


def test_closed_pipe_is_no_error(lab):
    with subprocess.Popen([*TOOLCRIB, "call", lab.url, "rows", "n=20000"], stdout=PIPE, stderr=PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_interrupted_write_says_that_it_may_have_been_applied(proxy):
    proxy.faults = ["silence"]
    with subprocess.Popen([*TOOLCRIB, "call", proxy.url, "insert", "note=x"], stderr=PIPE, text=True) as process:
        while not proxy.calls and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        assert "may have been applied" in process.stderr.read()
        assert process.wait() == 130


async def test_serve_gives_a_client_just_the_selection_with_its_bound_values(lab, notes):
    flags = ["--toolset", "read", "--toolset", "write", "--bind", "guest=${WHO}", "--bind", "n=2", "--confirm-writes"]
    async with MCPTools([*TOOLCRIB, "serve", lab.url, *flags], env={"WHO": "007"}) as client:
        assert set(client.functions) == {"rows", "echo", "insert"}
        assert (await client.call("echo")).rows[0]["guest"] == "007"
        assert "row 2" in (await client.call("rows")).text
        with pytest.raises(ArgumentError):
            await client.call("echo", {"guest": "ben"})
        with pytest.raises(SelectionError):
            await client.call("wipe")
        with pytest.raises(ToolError):  # This client can't ask its user.
            await client.call("insert", {"note": "unconfirmed"})
    assert notes() == []


def test_serve_over_http_is_on_loopback_and_stops_quietly(lab, config):
    command = [*TOOLCRIB, "serve", "--config", config(db={"url": lab.url, "toolsets": "read"}), "--http", "0"]
    with subprocess.Popen(command, stderr=PIPE, text=True) as process:
        try:
            log = process.stderr.readline() + process.stderr.readline()
            url = re.search(r"http://127\.0\.0\.1:\d+/mcp", log)
            assert url, log
            with MCPTools(url=url[0]) as client:
                assert list(client.functions) == ["db_rows", "db_echo"]
        finally:
            process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == ("", 130)
