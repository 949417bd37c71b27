"""The commands of `scripts/demo`. Each imports what only it needs, so that the others start quickly."""

import asyncio
import signal
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Annotated, Literal

import typer
from rich.console import Console

from demo.stack import StackError, hotel_stack
from toolcrib import ToolcribError

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
console = Console(highlight=False)
signals_seen: list[int] = []

Url = Annotated[str | None, typer.Option(help="A running hotel Toolbox to use, in place of a fresh one.")]
Local = Annotated[bool, typer.Option("--local", help="Use a small model on this machine, fetched and built once.")]
Guest = Annotated[str, typer.Option(help="Whom to act for.")]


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


@contextmanager
def toolbox_url(given: str | None) -> Iterator[str]:
    with nullcontext() if given else hotel_stack() as hotel:
        yield hotel.url if hotel else str(given)


@app.command()
def agent(guest: Guest = "alice", url: Url = None, local: Local = False) -> None:
    """Chat with a booking assistant that asks before a long stay. The guest maria is a manager."""
    from demo.agent import POLICY, chat
    from demo.model import chosen_model
    from toolcrib import MCPToolbox

    with chosen_model(local) as model, toolbox_url(url) as toolbox:
        chat(MCPToolbox(toolbox, **POLICY), model, guest)


@app.command()
def typed(
    city: Annotated[str, typer.Argument()] = "Basel",
    tier: Literal["Budget", "Midscale", "Upscale", "Luxury"] | None = None,
    url: Url = None,
    local: Local = False,
) -> None:
    """Search with Pydantic input and output."""
    from demo.model import chosen_model
    from demo.typed import Search, shortlist

    with chosen_model(local) as model, toolbox_url(url) as toolbox:
        print(asyncio.run(shortlist(toolbox, model, Search(city=city, price_tier=tier))).model_dump_json(indent=2))


@app.command()
def workflow(
    request: Annotated[str, typer.Argument()] = "The cheapest hotel in Basel, for two nights from tomorrow.",
    guest: Guest = "alice",
    url: Url = None,
    local: Local = False,
) -> None:
    """Search and then book, with one toolset for each step."""
    from demo.model import chosen_model
    from demo.workflow import search_and_book

    with chosen_model(local) as model, toolbox_url(url) as toolbox:
        asyncio.run(search_and_book(toolbox, model, guest, request))


@app.command("app")
def web_app(
    port: Annotated[int, typer.Option(min=0, max=65535, help="The app's port. 0 picks a free one.")] = 7777,
    url: Url = None,
    local: Local = False,
    database_url: Annotated[str | None, typer.Option(help="With --url: the PostgreSQL for sessions.")] = None,
) -> None:
    """Serve the assistant and the workflow with AgentOS, to guests who hold a token."""
    from demo.app import serve
    from demo.model import chosen_model

    if bool(url) != bool(database_url):
        raise typer.BadParameter("Give both --url and --database-url, or neither.")
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        sys.exit(f"{error.strerror}. Choose another port with --port.")
    with listener, chosen_model(local) as model:
        if url and database_url:
            serve(url, database_url, model, listener)
        else:
            with hotel_stack() as hotel:
                serve(hotel.url, hotel.postgres.url, model, listener)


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
    except (StackError, ToolcribError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
