"""Agents run in three workers on one PostgreSQL journal. Their model fails after writes, each approval is submitted
twice, and workers, replicas and the journal's connections are killed."""

import asyncio
import json
import os
import random
import sys
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from itertools import count, cycle

import aiohttp

from benchmarks.soak.cluster import WebServer, cluster
from demo.stack import free_port
from tests.support.model import in_turn, script, scripted_model, text_of

USERS = 12
PHRASES = {
    "outcome is unknown": "unknown",
    "already been made": "replayed",
    '"owner"': "acknowledged",
    "Error": "refused",
}


class Soak:
    def __init__(self, servers, workers, seconds):
        self.servers, self.workers, self.end = servers, workers, time.monotonic() + seconds
        self.counts, self.ids, self.owners = Counter(), count(), {}
        self.told = defaultdict(set)  # For each write, what its caller or its model learnt.

    async def post(self, web, worker, route, user, text, write):
        """Return the worker's answer, or `None` if it gave none."""
        body = user, self.servers.login.token(user, random.randrange(600, 3600)), text
        try:
            async with web.post(f"{worker.url}/{route}", json=body) as reply:
                self.counts["requests that a worker failed"] += not reply.ok
                return await reply.text() if reply.ok else None
        except aiohttp.ClientConnectorError:
            await asyncio.sleep(0.1)
        except aiohttp.ClientError:
            self.counts["requests whose worker was killed"] += 1
            self.told[write].add("worker lost")
        return None

    async def user(self, web, name):
        chance = random.Random(name)
        while time.monotonic() < self.end:
            kind, write = chance.choice(["workflow", "agno", "pydantic"]), next(self.ids)
            self.owners[write], step = name, ("write", {"id": write})
            first, *others = chance.sample(self.workers, 3)
            if kind == "workflow":
                await self.post(web, first, kind, name, script(step, in_turn(429, 500, "Done.")), write)
            elif paused := await self.post(web, first, f"{kind}_start", name, script(step), write):
                await asyncio.gather(*(self.post(web, each, f"{kind}_approve", name, paused, write) for each in others))
                if "worker lost" in self.told[write]:  # Its user presses the button once more.
                    await self.post(web, first, f"{kind}_approve", name, paused, write)

    async def disturb(self, kind, victims):
        for victim in cycle(victims):
            await asyncio.sleep(1.5)
            if time.monotonic() > self.end:
                return
            await asyncio.to_thread(victim.stop)
            self.counts[f"{kind} killed"] += 1
            await asyncio.sleep(0.5)
            await asyncio.to_thread(victim.start)

    async def cut_connections(self):
        kill = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'journal'"
        while time.monotonic() < self.end:
            await asyncio.sleep(0.7)
            self.counts["journal connections killed"] += len(await asyncio.to_thread(self.servers.query, kill))

    async def run(self):
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True)) as web:
            users = (self.user(web, f"user{n}") for n in range(USERS))
            kills = self.disturb("workers", self.workers), self.disturb("replicas", self.servers.replicas)
            await asyncio.gather(*kills, self.cut_connections(), *users)

    def reconcile(self, requests, stored):
        """Return the counts that must all be zero."""
        for *_, asked, reply in (
            request["messages"] for request in requests if request["messages"][-1]["role"] == "tool"
        ):
            write = json.loads(asked["tool_calls"][0]["function"]["arguments"])["id"]
            outcome = next(outcome for phrase, outcome in PHRASES.items() if phrase in text_of(reply))
            self.told[write].add(outcome)
            self.counts[f"calls {outcome}"] += 1
        times = Counter(write for write, _, _ in stored)
        made = {write for write, told in self.told.items() if told & {"acknowledged", "replayed"}}
        doubted = {write for write, told in self.told.items() if told & {"unknown", "worker lost"}} - made
        self.counts["writes acknowledged"], self.counts["writes unknown"] = len(made), len(doubted)
        self.counts["writes unknown, and applied"] = len(doubted & times.keys())
        return {
            "acknowledged writes missing": len(made - times.keys()),
            "writes applied twice": sum(n > 1 for n in times.values()),
            "writes applied but reported as refused, or not at all": len(times.keys() - made - doubted),
            "rows of another user": sum({owner, bound} != {self.owners[write]} for write, owner, bound in stored),
            "outcomes that this soak never met": sum(
                not self.counts[f"calls {each}"] for each in ("replayed", "unknown")
            ),
        }


def agents(options):
    with cluster(pause=0.05) as servers, scripted_model() as model, ExitStack() as stack:
        env = os.environ | {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "none", "AGNO_TELEMETRY": "false"}
        workers = []
        for port in [free_port() for _ in range(3)]:
            command = [sys.executable, "-m", "benchmarks.soak.worker", str(port), servers.url, servers.database.url]
            workers.append(worker := WebServer(command, port, servers.folder, env=env))
            stack.callback(worker.stop)
            worker.start()
        soak = Soak(servers, workers, options.seconds)
        asyncio.run(soak.run())
        return soak.counts, soak.reconcile(model.requests, servers.query("SELECT id, owner, bound FROM ledger"))
