import json
import shlex
import subprocess
import sys

import pytest

from demo.stack import free_port
from tests.support.background import is_running, wait_until
from tests.support.sample_server import COMMAND


@pytest.mark.parametrize("http", [False, True])
def test_sigterm_ends_the_servers_that_the_gateway_started(tmp_path, http):
    record, config = tmp_path / "pid", tmp_path / "mcp.json"
    lingering = f"echo $$ > {record}; {shlex.join(COMMAND)}; exec sleep 60"
    config.write_text(json.dumps({"mcpServers": {"slow": {"command": "sh", "args": ["-c", lingering]}}}))
    command = [sys.executable, "-m", "toolcrib", "serve", "--config", config, *["--http", str(free_port())] * http]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as gateway:
        log = ""
        while ("is serving" if http else "Offering") not in log:
            log += (line := gateway.stderr.readline())
            assert line, log
        gateway.terminate()
        gateway.wait(20)
        assert "Traceback" not in gateway.stderr.read()
    wait_until(lambda: not is_running(int(record.read_text())))
