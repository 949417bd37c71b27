"""Two Toolbox replicas behind HAProxy, with a ledger in PostgreSQL."""

import shutil
import signal
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx
import psycopg

from demo.stack import free_port, postgres, toolbox
from demo.stack._process import Server
from tests.support.issuer import issuer
from tests.support.lab import auth_service, param, tool, toolset, write_config

OWNER = param("owner", authServices=[{"name": "login", "field": "email"}])
# The pause widens the window in which a kill finds a write under way.
WRITE = "INSERT INTO ledger SELECT $1, $2, $3 FROM pg_sleep({}) RETURNING owner, bound"
READ = "SELECT owner, bound FROM ledger WHERE owner = $1 ORDER BY id DESC LIMIT 5"
# `retries` covers only a refused connection. `retry-on` would let the balancer repeat a write.
HAPROXY = """
defaults
    mode http
    timeout connect 1s
    timeout client 70s
    timeout server 70s
    retries 2
    option redispatch 1
frontend toolbox
    bind 127.0.0.1:{port}
    default_backend replicas
backend replicas
    option httpchk GET /healthz
    server one 127.0.0.1:{0} check inter 200ms fall 1 rise 1
    server two 127.0.0.1:{1} check inter 200ms fall 1 rise 1
"""


class WebServer(Server):
    stop_signal = signal.SIGKILL

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def answers(self):
        try:
            return httpx.get(f"{self.url}/healthz", trust_env=False).is_success
        except httpx.TransportError:
            return False


@contextmanager
def cluster(pause):
    if not (haproxy := shutil.which("haproxy") or shutil.which("haproxy", path="/usr/sbin")):
        sys.exit("The soak needs HAProxy. On Debian: apt-get install haproxy")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        database, login = stack.enter_context(postgres()), stack.enter_context(issuer())
        with psycopg.connect(database.url) as connection:
            connection.execute(
                "CREATE TABLE ledger (owner text, bound text, id int); CREATE INDEX ON ledger (owner, id)"
            )
        write = tool("write", WRITE.format(pause), OWNER, param("bound"), param("id", "integer"), writes=True)
        entries = [auth_service(login), write, tool("read", READ, OWNER), toolset("soak", "write", "read")]
        write_config(folder / "tools.yaml", entries)
        quiet = ["--log-level=error"]
        replicas = [stack.enter_context(toolbox(folder / "tools.yaml", database.env, args=quiet)) for _ in range(2)]
        port = free_port()
        (folder / "haproxy.cfg").write_text(HAPROXY.format(*(replica.port for replica in replicas), port=port))
        balancer = WebServer([haproxy, "-db", "-f", folder / "haproxy.cfg"], port, folder)
        stack.callback(balancer.stop)
        balancer.start()

        def query(statement):
            with psycopg.connect(database.url) as connection:
                return connection.execute(statement).fetchall()

        yield SimpleNamespace(
            url=balancer.url, replicas=replicas, database=database, login=login, folder=folder, query=query
        )
