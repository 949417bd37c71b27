"""Give a real model hotel tasks, through toolcrib and through Agno's own MCPToolbox, and score them."""

import argparse
import logging
import os
import sys
import time
from contextlib import contextmanager

import psycopg

from demo.local_model import MODEL, local_model
from demo.model import DEFAULT
from demo.stack import StackError, hotel_stack
from evaluation.formats import compare_formats
from evaluation.report import summary
from evaluation.running import ARMS, Endpoint, attempt
from evaluation.tasks import KINDS, draw_tasks


@contextmanager
def chosen_endpoint():
    if url := os.environ.get("OPENAI_BASE_URL"):
        yield Endpoint(url, os.environ.get("OPENAI_MODEL") or DEFAULT, os.environ.get("OPENAI_API_KEY") or "none")
    else:
        with local_model() as url:
            yield Endpoint(url, MODEL)


def run_tasks(db, endpoint, hotel, options):
    tasks = [task for task in draw_tasks(db) if task.held_out == options.held_out]
    outcomes = []
    for arm in dict.fromkeys(options.arm or ARMS):  # An arm at a time, so that its tools stay in the prompt cache.
        for task in (task for task in tasks if task.kind in (options.kind or KINDS)):
            start = time.monotonic()
            outcomes.append(outcome := attempt(task, arm, endpoint, hotel.url, hotel.postgres.url))
            verdict = ("solved" if outcome.solved else "failed") + ", wrong write" * bool(outcome.wrong_writes)
            print(f"{arm:9}{task.name:25}{time.monotonic() - start:5.1f} s  {verdict}", file=sys.stderr)
            if options.verbose:
                print(*outcome.transcript, "", sep="\n", file=sys.stderr)
    return summary(outcomes)


def main():
    parser = argparse.ArgumentParser("scripts/eval", description=__doc__)
    parser.add_argument("--arm", action="append", choices=ARMS, help="only this toolkit; may be repeated")
    parser.add_argument("--kind", action="append", choices=KINDS, help="only these tasks; may be repeated")
    parser.add_argument("--held-out", action="store_true", help="run the held-out third, in place of the others")
    parser.add_argument("--formats", action="store_true", help="in place of the tasks, compare ways to show rows")
    parser.add_argument("--verbose", action="store_true", help="show each conversation")
    options = parser.parse_args()
    if options.formats and (options.arm or options.kind or options.held_out):
        parser.error("--formats has its own questions, so it takes no --arm, --kind or --held-out.")
    logging.disable()  # The faults are deliberate, and both toolkits log them at length.
    with chosen_endpoint() as endpoint, hotel_stack() as hotel:
        start = time.monotonic()
        with psycopg.connect(hotel.postgres.url, autocommit=True) as db:
            if options.formats:
                figures = compare_formats(db, endpoint, hotel, options.verbose)
            else:
                figures = run_tasks(db, endpoint, hotel, options)
    print(f"{endpoint.model}, {time.monotonic() - start:.0f} s. In brackets: 95% intervals.\n\n{figures}")


if __name__ == "__main__":
    try:
        main()
    except (StackError, ConnectionError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
