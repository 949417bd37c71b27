"""The `toolcrib` command. This file only declares it, so that `--help` loads none of the rest."""

import gc
import sys
from dataclasses import dataclass, field
from inspect import Parameter, Signature
from typing import Annotated, Any

import typer
from typer import Argument, Option

from .._version import __version__

app = typer.Typer(
    help="Inspect, call and serve the tools of MCP Toolbox for Databases.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # Its tracebacks can show local variables, tokens among them.
    context_settings={"help_option_names": ["-h", "--help"]},
)

Many = list[str] | None


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"toolcrib {__version__}")
        raise typer.Exit


@app.callback()
def _group(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@dataclass(repr=False)
class Options:
    """Every option of every command."""

    url: Annotated[str | None, Argument(metavar="URL", help="The Toolbox server. Leave it out with --config.")] = None
    toolset: Annotated[Many, Option(metavar="NAME", help="Only this toolset. Repeat it for more.")] = None
    tool: Annotated[Many, Option(metavar="NAME", help="Only this tool. Repeat it for more.")] = None
    read_only: Annotated[bool, Option("--read-only", help="Only the tools that are marked read-only.")] = False
    bind: Annotated[Many, Option(metavar="NAME=VALUE", help="Fix a parameter, and hide it.")] = None
    bind_claim: Annotated[Many, Option(metavar="NAME=CLAIM", help="Fix a parameter to a claim of the caller.")] = None
    unbound: Annotated[Many, Option(metavar="NAME", help="Allow this lookalike of a bound parameter.")] = None
    hide_column: Annotated[Many, Option(metavar="NAME", help="Leave this column out of results.")] = None
    lock: Annotated[str | None, Option(metavar="FILE", help="Withhold tools that differ from this lock file.")] = None
    audit: Annotated[bool, Option("--audit", help="Print a record of each call on standard error.")] = False
    explore: Annotated[bool, Option("--explore", help="Keep large results, and offer SQL over them.")] = False
    csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False
    confirm_writes: Annotated[bool, Option("--confirm-writes", help="Ask the client's user before a write.")] = False
    header: Annotated[Many, Option(metavar="NAME:VALUE", help="Send an HTTP header.")] = None
    token: Annotated[Many, Option(metavar="SERVICE=TOKEN", help="Give an auth service's ID token.")] = None
    secure: Annotated[Many, Option(metavar="NAME=VALUE", help="Give a secure parameter.")] = None
    timeout: Annotated[float | None, Option(metavar="SECONDS", help="The deadline for a call (60).")] = None
    journal: Annotated[str | None, Option(metavar="URL", help="Record writes in this PostgreSQL or SQLite.")] = None
    idempotency_key: Annotated[str | None, Option(metavar="KEY", help="Make a write once for this key.")] = None
    config: Annotated[str | None, Option(metavar="FILE", help="Use the servers of an MCP config file.")] = None
    server: Annotated[Many, Option(metavar="NAME", help="Only this server of the file.")] = None
    input: Annotated[Many, Option(metavar="ID=VALUE", help="Give the file's ${input:ID}.")] = None
    allow_partial: Annotated[bool, Option("--allow-partial", help="Go on without a server that fails.")] = False
    json: Annotated[bool, Option("--json", help="Print JSON.")] = False
    text: Annotated[bool, Option("--text", help="Print what a model would read.")] = False
    http: Annotated[str | None, Option(metavar="[HOST:]PORT", help="Serve over HTTP, in place of stdio.")] = None
    issuer: Annotated[str | None, Option(metavar="URL", help="Take only tokens from this OpenID issuer.")] = None
    audience: Annotated[str | None, Option(metavar="NAME", help="The audience that those tokens must have.")] = None
    login_in_front: Annotated[bool, Option("--login-in-front", help="A proxy checks every request.")] = False
    file: Annotated[str | None, Option(metavar="FILE", help="The lock file (tools.lock).")] = None
    check: Annotated[bool, Option("--check", help="Print how the server differs, and write nothing.")] = False
    words: list[str] = field(default_factory=list)


def _declare(command: str, summary: str, *options: str, **settings: Any) -> None:
    def start(context: typer.Context, **given: Any) -> None:
        gc.disable()  # Collecting while libraries load, and again at exit, would take a fifth of a call's time.
        from .commands import run

        gc.freeze()
        gc.enable()
        raise typer.Exit(run(command, Options(**given, words=context.args)))

    # Typer reads a command's options from its function's signature.
    taken = {name: kind for name, kind in Options.__annotations__.items() if name in options}
    start.__annotations__ = {"context": typer.Context, **taken}
    keywords = [Parameter(n, Parameter.KEYWORD_ONLY, default=getattr(Options, n), annotation=taken[n]) for n in taken]
    vars(start)["__signature__"] = Signature([Parameter("context", Parameter.KEYWORD_ONLY), *keywords])
    epilog = "In the VALUE or TOKEN of an option, ${NAME} is read from the environment."
    app.command(command, help=summary, epilog=epilog, **settings)(start)


_SERVERS = ("header", "config", "server", "input")
_TOOLS = (*_SERVERS, "toolset", "read_only", "token", "secure", "allow_partial", "lock", "unbound")
_SELECTION = (*_TOOLS, "url", "tool", "bind")

_declare("toolsets", "List a Toolbox server's toolsets.", *_SERVERS, "url", "json")
_declare("tools", "Show each tool's parameters, effect and auth.", *_SELECTION, "json")
_declare(
    "call",
    "Run a tool and print its rows.\n\n"
    "Each value takes its parameter's type, and NAME:=VALUE is JSON. Leave out URL with --config.",
    *(*_TOOLS, "timeout", "journal", "idempotency_key", "hide_column", "csv", "json", "text"),
    options_metavar="[OPTIONS] URL TOOL [NAME=VALUE]...",
    context_settings={"allow_extra_args": True},
)
_declare(
    "serve",
    "Serve just the chosen tools to an MCP client.",
    *(*_SELECTION, "bind_claim", "hide_column", "explore", "audit", "confirm_writes", "timeout", "journal"),
    *("http", "issuer", "audience", "login_in_front"),
)
_declare("lock", "Write the chosen tools to a lock file.", *_SERVERS, "url", "toolset", "tool", "file", "check")


def main() -> None:
    # Going through the group would make Typer import pydantic, even for a command's help.
    commands = typer.main.get_group(app).commands
    if sys.argv[1:] and (name := sys.argv[1]) in commands:
        commands[name].main(sys.argv[2:], prog_name=f"toolcrib {name}")
    else:
        app(prog_name="toolcrib")
