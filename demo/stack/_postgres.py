"""A throwaway PostgreSQL cluster."""

import os
import secrets
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psycopg

from demo.stack._postgres_binaries import account, postgres_bin
from demo.stack._process import HOST, Server, StackError, free_port

USER = "toolbox_user"
DATABASE = "toolbox_db"


class Postgres(Server):
    """`url` is for psycopg, and `env` holds the variables that the source in tools.yaml reads."""

    stop_signal = signal.SIGINT  # the fast shutdown, which does not wait for clients

    def __init__(self, folder: Path, port: int, password: str) -> None:
        settings = {
            "listen_addresses": HOST,
            "port": port,
            "unix_socket_directories": "",
            "fsync": "off",  # the data is thrown away
        }
        command = [str(postgres_bin() / "postgres"), "-D", "data"]
        command += [f"--{name}={value}" for name, value in settings.items()]
        super().__init__(command, port, folder, **_run_in(folder))
        self.url = f"postgresql://{USER}:{password}@{HOST}:{port}/{DATABASE}"
        self.env = {
            "DB_HOST": HOST,
            "DB_PORT": str(port),
            "DB_NAME": DATABASE,
            "DB_USER": USER,
            "DB_PASSWORD": password,
        }

    def answers(self) -> bool:
        try:
            psycopg.connect(self.url, dbname="postgres", connect_timeout=2).close()
        except psycopg.OperationalError:
            return False
        return True


@contextmanager
def postgres() -> Iterator[Postgres]:
    """Run a new cluster with one empty database, and delete it afterwards."""
    # The letter keeps YAML from reading a password of digits as a number.
    password = f"p{secrets.token_hex(16)}"
    with tempfile.TemporaryDirectory(prefix="toolcrib-postgres-") as name:
        _create_cluster(Path(name), password)
        server = Postgres(Path(name), free_port(), password)
        try:
            server.start()
            with psycopg.connect(server.url, dbname="postgres", autocommit=True) as connection:
                connection.execute(f"CREATE DATABASE {DATABASE}")
            yield server
        finally:
            server.stop()


def _run_in(folder: Path) -> dict[str, Any]:
    # A bare environment, so that the user's PG* variables and locale change nothing.
    return {"cwd": folder, "env": {"PATH": os.defpath, "LC_ALL": "C"}, **account()}


def _create_cluster(folder: Path, password: str) -> None:
    (folder / "password").write_text(password)
    if owner := account():
        for path in (folder, folder / "password"):
            os.chown(path, owner["user"], owner["group"])
    options = f"-D data -U {USER} --pwfile=password --auth=scram-sha-256 --encoding=UTF8 --no-sync"
    log = folder / "initdb.log"
    with log.open("wb") as output:
        initdb = subprocess.Popen(
            [postgres_bin() / "initdb", *options.split()],
            stdout=output,
            stderr=output,
            start_new_session=True,
            **_run_in(folder),
        )
    try:
        initdb.wait()
    finally:
        # Even after Ctrl-C: a killed initdb leaves a child writing into the folder as it is deleted.
        initdb.wait()
    if initdb.returncode:
        raise StackError(f"Could not create a PostgreSQL cluster:\n{log.read_text(errors='replace')}")
