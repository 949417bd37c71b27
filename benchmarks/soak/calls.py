"""64 users read and write through HAProxy, while Toolbox replicas are killed and PostgreSQL restarts."""

import asyncio
import gc
import random
import time
from collections import Counter
from itertools import count

import psutil

from benchmarks.soak.cluster import cluster
from toolcrib import MCPToolbox, OutcomeUnknownError, ToolcribError, ToolError

USERS = 64


class Soak:
    def __init__(self, toolkit, seconds, told):
        self.toolkit, self.seconds, self.told = toolkit, seconds, told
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
                print(write, name, outcome, file=self.told)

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
        self.told.seek(0)
        told = [(int(id_), name, outcome) for id_, name, outcome in (line.split()[:3] for line in self.told)]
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


def calls(options):
    with cluster(pause=0.002) as servers, (servers.folder / "told").open("w+") as told:
        tokens = {f"user{n}": servers.login.token(f"user{n}", lifetime=3600) for n in range(USERS)}
        toolkit = MCPToolbox(
            servers.url,
            "soak",
            auth_token_getters={"login": lambda user: tokens[user]},
            bound_params={"bound": lambda user: user},
        )
        soak = Soak(toolkit, options.seconds, told)
        asyncio.run(soak.run(servers.replicas, servers.database))
        faults = soak.reconcile(servers.query("SELECT id, owner, bound FROM ledger"))
    print("MB after each fault:", *(f"{memory:.0f}" for memory, _ in soak.samples))
    print("Descriptors after each fault:", *(files for _, files in soak.samples))
    return soak.counts, faults
