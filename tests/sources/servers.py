"""MariaDB, Redis and MongoDB: the machine's own, or else fetched from Debian or conda-forge."""

import getpass
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from demo.stack import free_port
from demo.stack._fetch import fetched, from_conda
from demo.stack._process import Server

# conda-forge has no MariaDB server. These are unpacked and not installed, so no service starts.
DEBIAN = ["mariadb-server-core", "libaio1", "libnuma1", "liburing2"]


class Database(Server):
    stop_signal = signal.SIGKILL

    def answers(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@contextmanager
def running(folder, command, **popen):
    server = Database([*command, "--port", str(port := free_port())], port, folder, cwd=folder, **popen)
    try:
        server.start()
        yield port
    finally:
        server.stop()


def program(name, command, install, place="bin"):
    return shutil.which(command) or fetched(name, install, f"put `{command}` on PATH") / place / command


def redis(folder):
    return running(folder, [program("Redis", "redis-server", from_conda("redis-server")), "--bind", "127.0.0.1"])


def mongodb(folder):
    options = "--bind_ip 127.0.0.1 --nounixsocket --dbpath . --setParameter enableTestCommands=1"
    return running(folder, [program("MongoDB", "mongod", from_conda("mongodb")), *options.split()])


def from_debian(prefix):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "partial").mkdir()
        apt = ["apt-get", "-qq", "-o", f"Dir::State::Lists={folder}", "-o", f"Dir::Cache={folder}"]
        for step in (["update"], ["download", *DEBIAN]):
            subprocess.run([*apt, "-o", f"APT::Sandbox::User={getpass.getuser()}", *step], cwd=folder, check=True)
        for package in Path(folder).glob("*.deb"):
            subprocess.run(["dpkg", "-x", package, prefix], check=True)


def mariadb(folder):
    server = Path(program("MariaDB", "mariadbd", from_debian, "usr/sbin"))
    base = server.parents[1]
    env = os.environ | {"LD_LIBRARY_PATH": ":".join(map(str, base.glob("lib/*-linux-gnu")))}
    options = [f"--basedir={base}", f"--datadir={folder}", f"--user={getpass.getuser()}", "--socket=socket"]
    return running(
        folder, [server, "--no-defaults", *options, "--bind-address=127.0.0.1", "--skip-grant-tables"], env=env
    )
