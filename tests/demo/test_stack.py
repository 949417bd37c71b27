import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import psycopg
import pytest

from demo.stack import TOOLS, StackError, free_port, hotel_stack, load_hotels, toolbox, toolbox_binary

ROOT = TOOLS.parent.parent


@pytest.fixture(scope="module")
def stack():
    with hotel_stack() as running:
        yield running


def listening(port):
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex(("127.0.0.1", port)) == 0


def count(stack, table):
    with psycopg.connect(stack.postgres.url) as database:
        return database.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def test_servers_restart_on_the_same_port_with_the_same_data(stack):
    for server in (stack.postgres, stack.toolbox):
        server.stop()
        server.stop()
        assert not listening(server.port)
        server.start()
        server.start()
        assert listening(server.port)
    assert count(stack, "hotels") == 40


def test_loading_again_resets_the_data(stack):
    with psycopg.connect(stack.postgres.url) as database:
        database.execute("DELETE FROM bookings")
    load_hotels(stack.postgres.url)
    assert count(stack, "bookings") == 6


def test_database_needs_its_password(stack):
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        psycopg.connect(stack.postgres.url, password="wrong")


def test_toolbox_refuses_a_foreign_host_name(stack):
    reply = httpx.post(f"{stack.url}/mcp", json={}, headers={"Host": "elsewhere.test"}, trust_env=False)
    assert reply.status_code == 403


def test_bad_configuration_is_reported_with_the_servers_own_words(tmp_path):
    config = tmp_path / "tools.yaml"
    config.write_text("kind: toolset\nname: broken\ntools: [no-such-tool]\n")
    with pytest.raises(StackError, match="no-such-tool"), toolbox(config, {}):
        pass


def test_missing_wheel_names_the_remedy(monkeypatch):
    monkeypatch.delenv("TOOLBOX_BINARY", raising=False)
    monkeypatch.setitem(sys.modules, "toolbox_server.main", None)
    with pytest.raises(StackError, match="set TOOLBOX_BINARY"):
        toolbox_binary()


def test_named_binary_is_used_if_it_exists(monkeypatch, tmp_path):
    monkeypatch.setenv("TOOLBOX_BINARY", sys.executable)
    assert toolbox_binary() == sys.executable
    monkeypatch.setenv("TOOLBOX_BINARY", str(tmp_path / "absent"))
    with pytest.raises(StackError, match="not a program"):
        toolbox_binary()


def test_busy_port_gets_one_line_of_advice(stack):
    command = [sys.executable, "-m", "demo", "stack", f"--port={stack.toolbox.port}"]
    demo = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60)
    [line] = demo.stderr.splitlines()
    assert demo.returncode == 1
    assert f"Port {stack.toolbox.port} is in use" in line


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda s: s.name)
def test_no_server_outlives_the_demo(ending):
    # Not tmp_path: under root, PostgreSQL runs as another user, who cannot enter it.
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        scratch.chmod(0o755)
        with subprocess.Popen(
            [sys.executable, "-m", "demo", "stack", f"--port={free_port()}"],
            cwd=ROOT,
            env={**os.environ, "TMPDIR": name},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            # A test run in the background of a shell inherits Ctrl-C as ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as demo:
            banner = "".join(demo.stdout.readline() for _ in range(3))
            demo.send_signal(ending)
            _, errors = demo.communicate(timeout=30)
        assert errors == ""
        ports = [int(port) for port in re.findall(r"127\.0\.0\.1:(\d+)", banner)]
        assert len(ports) == 2

        deadline = time.monotonic() + 10
        while any(map(listening, ports)) or any(scratch.glob("*/data/postmaster.pid")):
            assert time.monotonic() < deadline
            time.sleep(0.02)
        if ending != signal.SIGKILL:
            assert not any(scratch.iterdir())
