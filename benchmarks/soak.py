"""64 users read and write through HAProxy for a minute, while Toolbox replicas are killed and PostgreSQL restarts.
Afterwards, what each user was told is reconciled with the database."""

import argparse
import asyncio
import gc
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import httpx
import psutil
import psycopg

from demo.stack import free_port, postgres, toolbox
from demo.stack._process import Server
from tests.support.issuer import issuer
from tests.support.lab import auth_service, param, tool, toolset, write_config
from toolcrib import MCPToolbox, OutcomeUnknownError, ToolcribError, ToolError

USERS = 64
OWNER = param("owner", authServices=[{"name": "login", "field": "email"}])
TOOLS = [
    # The pause widens the window in which a kill finds a write under way.
    tool(
        "write",
        "INSERT INTO ledger SELECT $1, $2, $3 FROM pg_sleep(0.002) RETURNING owner, bound",
        *(OWNER, param("bound"), param("id", "integer")),
        writes=True,
    ),
    tool("read", "SELECT owner, bound FROM ledger WHERE owner = $1 ORDER BY id DESC LIMIT 5", OWNER),
    toolset("soak", "write", "read"),
]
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


class Balancer(Server):
    stop_signal = signal.SIGTERM

    def answers(self):
        try:
            return httpx.get(f"http://127.0.0.1:{self.port}/healthz", trust_env=False).is_success
        except httpx.TransportError:
            return False


class Soak:
    def __init__(self, toolkit, seconds, journal):
        self.toolkit, self.seconds, self.journal = toolkit, seconds, journal
        self.end = time.monotonic() + seconds
        self.counts, self.samples, self.ids = Counter(), [], count()
        self.database_down = (float("inf"), float("inf"))

    async def user(self, name):
        chance = random.Random(name)
        while (start := time.monotonic()) < self.end:
            write = next(self.ids) if chance.random() < 0.3 else None
            try:
                call = ("read", None) if write is None else ("write", {"id": write})
                rows = (await self.toolkit.call(*call, context=name)).rows
                self.counts["rows of another user"] += sum(row != {"owner": name, "bound": name} for row in rows)
                outcome = "acknowledged"
            except OutcomeUnknownError:
                outcome = "unknown"
            except ToolcribError as error:
                down, up = self.database_down
                outage = isinstance(error, ToolError) and time.monotonic() >= down and start <= up
                outcome = "refused with PostgreSQL down" if outage else "failed"
                await asyncio.sleep(0.02)
            self.counts[f"{call[0]}s {outcome}"] += 1
            if write is not None:  # On disk, so that the record does not count as the client's memory.
                print(write, name, outcome, file=self.journal)

    async def disturb(self, replicas, database):
        for step in range(10):
            await asyncio.sleep(max(0, self.end - self.seconds * (1 - (step + 1) / 11.5) - time.monotonic()))
            victim = database if step == 5 else replicas[step % 2]
            if victim is database:
                self.database_down = (time.monotonic(), float("inf"))
            await asyncio.to_thread(victim.stop)
            await asyncio.sleep(self.seconds / 60)
            await asyncio.to_thread(victim.start)
            if victim is database:
                self.database_down = (self.database_down[0], time.monotonic())
            gc.collect()
            self.samples.append((psutil.Process().memory_info().rss / 1e6, psutil.Process().num_fds()))

    async def run(self, replicas, database):
        async with self.toolkit:
            await asyncio.gather(self.disturb(replicas, database), *(self.user(f"user{n}") for n in range(USERS)))

    def reconcile(self, stored):
        """Return the counts that must all be zero."""
        times, owners = Counter(id_ for id_, _, _ in stored), {id_: {owner, bound} for id_, owner, bound in stored}
        self.journal.seek(0)
        told = [(int(id_), name, outcome) for id_, name, outcome in (line.split()[:3] for line in self.journal)]
        self.counts["writes unknown, and applied"] = sum(times[i] for i, _, outcome in told if outcome == "unknown")
        (memory, files), (last_memory, last_files) = self.samples[1], self.samples[-1]
        return {
            "acknowledged writes missing": sum(not times[i] for i, _, outcome in told if outcome == "acknowledged"),
            "writes applied twice": sum(n > 1 for n in times.values()),
            "writes applied but reported as failed": sum(
                times[i] for i, _, outcome in told if outcome not in ("acknowledged", "unknown")
            ),
            "reads lost to a replica's death": self.counts["reads failed"],
            "rows of another user": self.counts.pop("rows of another user")
            + sum(owners.get(i, {name}) != {name} for i, name, _ in told),
            "MB of memory growth beyond 5": max(0, round(last_memory - memory - 5)),
            "descriptors gained beyond 5": max(0, last_files - files - 5),
        }


def main():
    parser = argparse.ArgumentParser("scripts/soak", description=__doc__)
    parser.add_argument("--seconds", type=int, default=60, choices=range(10, 601), metavar="10..600")
    seconds = parser.parse_args().seconds
    if not (haproxy := shutil.which("haproxy") or shutil.which("haproxy", path="/usr/sbin")):
        sys.exit("The soak needs HAProxy. On Debian: apt-get install haproxy")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        database, login = stack.enter_context(postgres()), stack.enter_context(issuer())
        with psycopg.connect(database.url) as connection:
            connection.execute(
                "CREATE TABLE ledger (owner text, bound text, id int); CREATE INDEX ON ledger (owner, id)"
            )
        write_config(folder / "tools.yaml", [auth_service(login), *TOOLS])
        quiet = ["--log-level=error"]
        replicas = [stack.enter_context(toolbox(folder / "tools.yaml", database.env, args=quiet)) for _ in range(2)]
        port = free_port()
        (folder / "haproxy.cfg").write_text(HAPROXY.format(*(replica.port for replica in replicas), port=port))
        balancer = Balancer([haproxy, "-db", "-f", folder / "haproxy.cfg"], port, folder)
        stack.callback(balancer.stop)
        balancer.start()

        tokens = {f"user{n}": login.token(f"user{n}", lifetime=3600) for n in range(USERS)}
        toolkit = MCPToolbox(
            f"http://127.0.0.1:{port}",
            "soak",
            auth_token_getters={"login": lambda user: tokens[user]},
            bound_params={"bound": lambda user: user},
        )
        soak = Soak(toolkit, seconds, stack.enter_context((folder / "journal").open("w+")))
        asyncio.run(soak.run(replicas, database))
        with psycopg.connect(database.url) as connection:
            faults = soak.reconcile(connection.execute("SELECT id, owner, bound FROM ledger").fetchall())
    for name, number in [*sorted(soak.counts.items()), *faults.items()]:
        print(f"{number:>9,}  {name}")
    print("MB after each fault:", *(f"{memory:.0f}" for memory, _ in soak.samples))
    print("Descriptors after each fault:", *(files for _, files in soak.samples))
    sys.exit("FAILED" if any(faults.values()) else print("Passed."))


if __name__ == "__main__":
    main()
