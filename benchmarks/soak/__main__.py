"""Run toolcrib under faults, and reconcile what each caller was told with the database."""

import argparse
import sys

from benchmarks.soak.agents import agents
from benchmarks.soak.calls import calls
from benchmarks.soak.volume import volume


def main():
    parts = {part.__name__: part for part in (calls, agents, volume)}
    parser = argparse.ArgumentParser("scripts/soak", description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help="any of calls, agents and volume; by default the first two"
    )
    parser.add_argument("--seconds", type=int, default=60, choices=range(10, 601), metavar="10..600")
    parser.add_argument("--writes", type=int, default=1_000_000, help="how many the volume part makes in each journal")
    options, failed = parser.parse_args(), False
    if unknown := set(options.parts) - parts.keys():
        parser.error(f"there is no part {min(unknown)!r}")
    for name in options.parts or ["calls", "agents"]:
        print(f"\n{name}", flush=True)
        counts, faults = parts[name](options)
        for label, number in [*sorted(counts.items()), *faults.items()]:
            print(f"{number:>9,}  {label}")
        failed |= any(faults.values())
    sys.exit("FAILED" if failed else print("Passed."))


main()
