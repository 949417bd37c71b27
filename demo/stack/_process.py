"""A server process that never outlives the program that started it."""

import signal
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from random import SystemRandom
from typing import Any

HOST = "127.0.0.1"
START_SECONDS = 60

# Its input closes when the server is stopped, and also when this program dies, even by SIGKILL.
_WATCHDOG = 'read -r stopped || kill -s "$0" "$1"'


class StackError(Exception):
    """The stack could not start. The message says what to do."""


def free_port() -> int:
    """A loopback port that nothing listens on, below those that the system may hand to another socket meanwhile."""
    for port in SystemRandom().sample(range(10_000, 32_768), 100):
        with suppress(OSError), socket.create_server((HOST, port)):
            return port
    raise StackError(f"Found no free port on {HOST}.")


def require_free(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise StackError(
            f"Port {port} is in use or reserved. Stop what holds it (perhaps another `scripts/demo stack`, "
            "or `docker compose up`), or choose another with --port."
        ) from error


class Server(ABC):
    """Can be stopped and started again on the same port."""

    stop_signal: signal.Signals

    def __init__(self, command: Sequence[str | Path], port: int, folder: Path, **popen: Any) -> None:
        self.port = port
        self.log = folder / "server.log"
        self._command = command
        self._popen = popen
        self._process: subprocess.Popen[bytes] | None = None
        self._cleanup = ExitStack()

    @abstractmethod
    def answers(self) -> bool:
        """Whether the server takes requests."""

    def start(self) -> None:
        """Start the server, unless it is running, and wait until it answers."""
        if self._process and self._process.poll() is None:
            return
        self.stop()
        require_free(self.port)
        try:
            self._process = self._spawn()
            self._wait_until_ready(self._process)
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        """Stop the server, if it is running, and wait until it is gone."""
        self._cleanup.close()

    def _spawn(self) -> subprocess.Popen[bytes]:
        # Sessions of their own keep Ctrl-C from the children, so that they stop in order.
        with self.log.open("ab") as log:
            process = subprocess.Popen(
                self._command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self._popen,
            )
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.send_signal, self.stop_signal)
        watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, self.stop_signal.name.removeprefix("SIG"), str(process.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._cleanup.callback(watchdog.communicate, b"stopped\n")
        return process

    def _wait_until_ready(self, process: subprocess.Popen[bytes]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not self.answers():
            if process.poll() is not None or time.monotonic() > deadline:
                tail = self.log.read_text(errors="replace").strip()[-2000:]
                raise StackError(f"{type(self).__name__} did not start. Its log ends:\n{tail}")
            time.sleep(0.01)
