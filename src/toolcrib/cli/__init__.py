"""The `toolcrib` command. This file only declares it, so that `--help` loads none of the rest."""

import gc
import sys
from typing import Annotated, Any

import typer
from typer import Argument, Option

app = typer.Typer(
    help="Inspect, call and serve the tools of MCP Toolbox for Databases.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # Its tracebacks can show local variables, tokens among them.
    context_settings={"help_option_names": ["-h", "--help"]},
)

_VARIABLES = "In the VALUE or TOKEN of an option, ${NAME} is read from the environment."

Many = list[str] | None
Url = Annotated[str | None, Argument(metavar="URL", help="The Toolbox server. Leave it out with --config.")]
Toolsets = Annotated[Many, Option("--toolset", metavar="NAME", help="Only this toolset. Repeat it for more.")]
Tools = Annotated[Many, Option("--tool", metavar="NAME", help="Only this tool. Repeat it for more.")]
ReadOnly = Annotated[bool, Option("--read-only", help="Only the tools that are marked read-only.")]
Bind = Annotated[Many, Option("--bind", metavar="NAME=VALUE", help="Fix a parameter, and hide it.")]
Header = Annotated[Many, Option("--header", metavar="NAME:VALUE", help="Send an HTTP header.")]
Token = Annotated[Many, Option("--token", metavar="SERVICE=TOKEN", help="Give an auth service's ID token.")]
Secure = Annotated[Many, Option("--secure", metavar="NAME=VALUE", help="Give a secure parameter.")]
Timeout = Annotated[float | None, Option("--timeout", metavar="SECONDS", help="The deadline for a call (60).")]
Config = Annotated[str | None, Option("--config", metavar="FILE", help="Use the servers of an MCP config file.")]
Servers = Annotated[Many, Option("--server", metavar="NAME", help="Only this server of the file.")]
Inputs = Annotated[Many, Option("--input", metavar="ID=VALUE", help="Give the file's ${input:ID}.")]
Partial = Annotated[bool, Option("--allow-partial", help="Go on without a server that fails.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


@app.command(epilog=_VARIABLES)
def toolsets(
    url: Url = None,
    header: Header = None,
    config: Config = None,
    server: Servers = None,
    inputs: Inputs = None,
    as_json: Json = False,
) -> None:
    """List a Toolbox server's toolsets."""
    _run("toolsets", locals())


@app.command(epilog=_VARIABLES)
def tools(
    url: Url = None,
    toolset: Toolsets = None,
    tool: Tools = None,
    read_only: ReadOnly = False,
    bind: Bind = None,
    header: Header = None,
    token: Token = None,
    secure: Secure = None,
    config: Config = None,
    server: Servers = None,
    inputs: Inputs = None,
    allow_partial: Partial = False,
    as_json: Json = False,
) -> None:
    """Show each tool's parameters, effect and auth."""
    _run("tools", locals())


@app.command(
    epilog=_VARIABLES,
    options_metavar="[OPTIONS] URL TOOL [NAME=VALUE]...",
    context_settings={"allow_extra_args": True},
)
def call(
    context: typer.Context,
    toolset: Toolsets = None,
    read_only: ReadOnly = False,
    header: Header = None,
    token: Token = None,
    secure: Secure = None,
    timeout: Timeout = None,
    config: Config = None,
    server: Servers = None,
    inputs: Inputs = None,
    allow_partial: Partial = False,
    as_json: Json = False,
    as_text: Annotated[bool, Option("--text", help="Print what a model would read.")] = False,
) -> None:
    """Run a tool and print its rows.

    Each value takes its parameter's type, and NAME:=VALUE is JSON. Leave out URL with --config.
    """
    given = dict(locals())
    words = given.pop("context").args
    url = words.pop(0) if words and (config is None or "://" in words[0]) else None
    _run("call", given | {"url": url, "words": words})


@app.command(epilog=_VARIABLES)
def serve(
    url: Url = None,
    toolset: Toolsets = None,
    tool: Tools = None,
    read_only: ReadOnly = False,
    bind: Bind = None,
    confirm_writes: Annotated[bool, Option("--confirm-writes", help="Ask the client's user before a write.")] = False,
    header: Header = None,
    token: Token = None,
    secure: Secure = None,
    timeout: Timeout = None,
    config: Config = None,
    server: Servers = None,
    inputs: Inputs = None,
    allow_partial: Partial = False,
    http: Annotated[str | None, Option(metavar="[HOST:]PORT", help="Serve over HTTP, in place of stdio.")] = None,
) -> None:
    """Serve just the chosen tools to an MCP client."""
    _run("serve", locals())


def _run(command: str, given: dict[str, Any]) -> None:
    gc.disable()  # Collecting while libraries load, and again at exit, would take a fifth of a call's time.
    from .commands import run

    gc.freeze()
    gc.enable()
    raise typer.Exit(run(command, given))


def main() -> None:
    # Going through the group would make Typer import pydantic, even for a command's help.
    commands = typer.main.get_group(app).commands
    if sys.argv[1:] and (name := sys.argv[1]) in commands:
        commands[name].main(sys.argv[2:], prog_name=f"toolcrib {name}")
    else:
        app(prog_name="toolcrib")
