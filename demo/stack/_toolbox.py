"""Google's MCP Toolbox for Databases, as a child process."""

import functools
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import httpx

from demo.stack._process import HOST, Server, StackError, free_port


def toolbox_binary() -> str:
    """The server that `TOOLBOX_BINARY` names, or else the one in the toolbox-server wheel."""
    if named := os.environ.get("TOOLBOX_BINARY"):
        if found := shutil.which(named):
            return found
        raise StackError(f"TOOLBOX_BINARY is {named!r}, which is not a program. Correct it or unset it.")
    try:
        from toolbox_server.main import get_binary_path  # type: ignore[import-untyped]

        # The wheel's `toolbox-server` script would leave the real server running when it is stopped.
        binary = Path(get_binary_path())
    except (ImportError, FileNotFoundError) as error:
        raise StackError(
            "The toolbox-server package is missing: it has no wheel for Linux on Arm or with musl. "
            "Build or download MCP Toolbox for Databases and set TOOLBOX_BINARY to its path, "
            "or use `docker compose up`."
        ) from error
    if not os.access(binary, os.X_OK):
        binary.chmod(0o755)  # some installers drop the bit
    return str(binary)


@functools.cache
def _offline_flags(binary: str) -> list[str]:
    # Servers before 1.11 make no version check, and reject the flag.
    flag = "--disable-version-check"
    return [flag] if flag in subprocess.check_output([binary, "--help"], text=True) else []


class Toolbox(Server):
    """`url` is what `MCPToolbox` takes, and the file at `log` holds the server's output."""

    stop_signal = signal.SIGKILL  # it has no state, and SIGTERM would wait for open requests

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"

    def answers(self) -> bool:
        # Any reply will do: servers before 1.8 have no /healthz. Plain HTTP needs no certificates loaded.
        try:
            httpx.get(f"{self.url}/healthz", timeout=2, trust_env=False, verify=False)
        except httpx.TransportError:
            return False
        return True


@contextmanager
def toolbox(
    config: Path, env: Mapping[str, str], *, port: int | None = None, args: Sequence[str] = ()
) -> Iterator[Toolbox]:
    """Serve `config`, with `env` added to the server's environment and `args` to its command line."""
    binary = toolbox_binary()
    port = port or free_port()
    command = [binary, f"--config={config}", f"--address={HOST}", f"--port={port}", *_offline_flags(binary)]
    with tempfile.TemporaryDirectory(prefix="toolcrib-toolbox-") as folder:
        server = Toolbox([*command, *args], port, Path(folder), env={**os.environ, **env})
        try:
            server.start()
            yield server
        finally:
            server.stop()
