"""Time toolcrib beside its peers on the real Toolbox server, and print Markdown tables."""

import argparse
import asyncio
import logging
import os
import warnings

from benchmarks import explore, frameworks, interfaces, journals, peers, policy, report, runs
from benchmarks.server import servers

PEERS = [peers.calls, peers.concurrency, peers.connects, peers.users, peers.large, peers.tokens, peers.shapes]
PAIRS = [
    interfaces.api,
    policy.policy,
    journals.journals,
    explore.explore,
    frameworks.frameworks,
    interfaces.transports,
    interfaces.gateway,
    interfaces.command_line,
]


async def measure(running, chosen, scale):
    lines = []
    for parts, header, row in [
        (PEERS, report.peer_header, report.peer_row),
        (PAIRS, report.pair_header, report.pair_row),
        ([runs.runs], report.run_header, report.run_row),
    ]:
        if parts := [part for part in parts if part.__name__ in chosen]:
            print(f"\n{header()}")
        for part in parts:
            async for line in part(running, scale):
                print(row(*line), flush=True)
                lines.append(line)
    return lines


def main():
    names = [part.__name__ for part in [*PEERS, *PAIRS, runs.runs]]
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(names)}; by default all")
    parser.add_argument("--quick", action="store_true", help="take a fifth of the samples")
    parser.add_argument("--chart", metavar="FILE", help="also draw the calls and connects as a PNG")
    options = parser.parse_args()
    chosen = set(options.parts or names)
    if unknown := chosen.difference(names):
        parser.error(f"there is no part {min(unknown)!r}")
    if options.chart and not chosen >= {"calls", "connects"}:
        parser.error("--chart needs the parts calls and connects")
    os.environ.update(AGNO_TELEMETRY="false", OPENAI_AGENTS_DISABLE_TRACING="1", FASTMCP_CHECK_FOR_UPDATES="off")
    os.environ.update(NO_GCE_CHECK="true")
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    with servers() as running:
        lines = asyncio.run(measure(running, chosen, 0.2 if options.quick else 1))
    if options.chart:
        report.chart(lines, options.chart)


main()
