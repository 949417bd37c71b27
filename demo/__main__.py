"""The commands of `scripts/demo`. Each imports what only it needs, so that the others start quickly."""

import asyncio
import signal
import sys
import time
from typing import Annotated

import typer
from rich.console import Console

from demo.stack import StackError, hotel_stack

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
console = Console(highlight=False)
signals_seen: list[int] = []


@app.callback(invoke_without_command=True)
def default(context: typer.Context) -> None:
    """A hotel booking system on a real Toolbox server and PostgreSQL. With no command: the tour."""
    if context.invoked_subcommand is None:
        tour()


@app.command()
def tour() -> None:
    """Show what toolcrib does. Needs no model key."""
    from demo.tour import run_tour

    with hotel_stack() as hotel:
        asyncio.run(run_tour(hotel.url, console))


@app.command()
def stack(port: Annotated[int, typer.Option(min=1, max=65535, help="Toolbox's port.")] = 5001) -> None:
    """Keep the servers running until Ctrl-C."""
    with hotel_stack(port) as hotel:
        console.print(f"Toolbox     [bold]{hotel.url}[/]")
        console.print(f"PostgreSQL  {hotel.postgres.url}", soft_wrap=True)
        console.print("Ctrl-C stops both and discards the data.")
        # Python drops an exit that is raised inside a destructor, so the signal is looked for as well.
        while not signals_seen:
            time.sleep(0.2)


def leave(number: int, _: object) -> None:
    """Unwind on a signal, so that the servers stop and their folders are deleted."""
    signals_seen.append(number)
    sys.exit(128 + number)


def main() -> None:
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) is not signal.SIG_IGN:  # as under nohup
            signal.signal(ending, leave)
    try:
        app(prog_name="scripts/demo")
    except StackError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
