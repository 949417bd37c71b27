"""What each command does."""

import asyncio
import logging
import os
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from pathlib import Path

from .._client.client import GOING_ON, MCPClient
from .._core.blocks import BlockResult
from .._core.errors import ArgumentError, ConnectError, OutcomeUnknownError, SelectionError, ToolcribError, ToolError
from .._core.export import as_csv
from .._core.result import Style, ToolResult
from .._policy.lock import Lock
from .._toolbox.toolkit import MCPToolbox
from .._version import __version__
from . import Options
from .input import chosen_toolkit, pairs, reworded, typed
from .output import described, safe, show, show_csv, show_json, table, tell
lazy from ..server import JWTVerifier, MCPServer

FAILED, MISUSED, OUTCOME_UNKNOWN = 1, 2, 3

logger = logging.getLogger("toolcrib")


def run(command: str, given: Options) -> int:
    """Run a command with its options, and return the exit status."""

    def log(record: logging.LogRecord) -> bool:
        tell(reworded(given, record.getMessage()))
        return False  # So that no handler prints it again.

    level = logger.level
    logger.addFilter(log)
    logger.setLevel(logging.ERROR)
    try:
        asyncio.run({each.__name__: each for each in (toolsets, tools, lock, call, serve)}[command](given))
    except (ToolcribError, ValueError, ImportError) as error:
        tell(reworded(given, str(error)))
        if isinstance(error, OutcomeUnknownError):
            return OUTCOME_UNKNOWN
        return MISUSED if isinstance(error, ValueError | ArgumentError) else FAILED
    finally:
        logger.removeFilter(log)
        logger.setLevel(level)
    return 0


@asynccontextmanager
async def _connected(given: Options) -> AsyncIterator[MCPToolbox | MCPClient]:
    async with await chosen_toolkit(given) as toolkit:
        for failure in toolkit.failures.values() if isinstance(toolkit, MCPClient) else ():
            tell(f"{failure} {GOING_ON}")
        yield toolkit


async def toolsets(given: Options) -> None:
    toolkit = await chosen_toolkit(given)
    servers = toolkit.servers if isinstance(toolkit, MCPClient) else {"": toolkit}
    if not (toolboxes := {name: server for name, server in servers.items() if isinstance(server, MCPToolbox)}):
        raise ValueError(f"{given.config} has no Toolbox: an entry with toolsets or tool_name.")
    rows = []
    for server, toolbox in toolboxes.items():
        async with toolbox:
            rows += [{"server": server, "toolset": name} for name in sorted(await toolbox.list_toolsets()) if name]
    if isinstance(toolkit, MCPClient):
        return show_json(rows) if given.json else show(table(rows))
    names = [row["toolset"] for row in rows]
    return show_json(names) if given.json else show(map(safe, names))


async def tools(given: Options) -> None:
    async with _connected(given) as toolkit:
        every = toolkit._selected
    reasons = {tool: reworded(given, tool.withheld_because or "") for tool in every}
    if given.json:
        keys = ["name", "description", "parameters", "read_only", "requires_confirmation"]
        keys += ["auth_services", "secure_parameters"]
        facts = {
            tool: {"withheld": bool(reason), "withheld_because": reason or None} for tool, reason in reasons.items()
        }
        show_json([{key: getattr(tool, key) for key in keys} | facts[tool] for tool in every])
    else:
        show([*(line for tool in every for line in (*described(tool, reasons[tool]), "")), _count(len(every), "tool")])


async def lock(given: Options) -> None:
    locks: list[Path] = []
    toolkit = await chosen_toolkit(given, locks)
    server, *others = toolkit.servers.values() if isinstance(toolkit, MCPClient) else [toolkit]
    if others:
        raise ValueError("A lock file is for one server. Choose it with --server.")
    path = Path(given.file or next(iter(locks), "tools.lock"))
    locked = None
    with nullcontext() if given.check else suppress(ValueError):  # Writing it again mends a file that can't be read.
        locked = Lock.read(path)
    async with server, server._using() as remote:
        listed = await remote.discover(first=True)
    current = Lock.of(tool for tool in listed if tool.name in server._selection.selected)
    show(map(safe, changes := list(locked.differences(current) if locked else ())))
    if not given.check:
        _replace(path, current.text())
        return show([f"Locked {_count(len(current.tools), 'tool')} in {safe(str(path))}."])
    if changes:
        raise SelectionError(f"The server's tools differ from {path}.")
    return show([f"The server's tools match {safe(str(path))}."])


def _replace(path: Path, text: str) -> None:
    """Write the file in one step, so that no worker starts on half of it."""
    path = path.expanduser().resolve()
    draft = path.with_name(f"{path.name}.{os.getpid()}.draft")
    try:
        draft.write_text(text, encoding="utf-8", newline="\n")
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise ValueError(f"{path} can't be written ({error.strerror}).") from None


async def call(given: Options) -> None:
    words = given.words
    given.url = words.pop(0) if words and (given.config is None or "://" in words[0]) else None
    if not words:
        raise ValueError("Give a URL and a tool: toolcrib call URL TOOL [NAME=VALUE]...")
    if given.json + given.text + given.csv > 1:
        raise ValueError("Give --json or --text, not both, and neither with --csv.")
    name, texts = words[0], pairs("argument", words[1:])
    async with _connected(given) as toolkit:
        tool = toolkit._find(name)
        arguments = dict(typed(key, text, tool.parameters) for key, text in texts.items())
        missing = [key for key in tool.parameters.get("required", ()) if key not in arguments]
        if missing and arguments.keys() <= tool.parameters["properties"].keys():  # A misspelt name is the better clue.
            raise ValueError(f"{tool.name!r} needs {' '.join(f'{key}=...' for key in missing)}")
        if given.idempotency_key is not None and not tool._heart._journal.store.shared:
            raise ValueError(
                "--idempotency-key needs --journal, such as sqlite:///journal.db, to outlast this command."
            )
        try:
            result = await tool.call(arguments, idempotency_key=given.idempotency_key)
        except asyncio.CancelledError:
            if not tool.read_only:
                tell(f"Interrupted. {tool.name!r} may have been applied. Check before repeating it.")
            raise
    if result.replayed:
        tell(f"{tool.name!r} was not sent again, because this key has been used. This is the recorded result.")
    if given.text:
        show(map(safe, result.text.split("\n")))
    elif isinstance(result, BlockResult) and not given.csv:
        _show_blocks(result, given.json)
    else:
        _show_rows(result, given)


def _show_rows(result: ToolResult, given: Options) -> None:
    try:
        rows = result._visible_rows()
    except ToolError as error:
        raise ToolError(f"The tool ran. {error} Use --text to see it.", result) from None
    if given.csv:
        return show_csv(as_csv(rows))
    if given.json:
        return show_json(rows)
    return show([*table(rows), "", _count(len(rows), "row")] if rows else [result.text])


def _show_blocks(result: BlockResult, as_json: bool) -> None:
    """Print another server's result, which need not be rows."""
    if as_json:
        try:
            rows = None if result.media else result._visible_rows()
        except ToolError, OutcomeUnknownError:
            rows = None
        if rows is None:
            rows = [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in result.content]
        return show_json(rows)
    whole = result._fitted(Style(None)).text  # `result.text` stops at a model's limit.
    lines = [safe(line.expandtabs()) for line in whole.replace("\r\n", "\n").split("\n")]
    return show([*lines, *(f"[{block.type}: use --json to get it]" for block in result.media)])


async def serve(given: Options) -> None:
    http = given.http
    host, _, port = (http or "").rpartition(":")
    if http is not None and not (port.isdecimal() and int(port) < 2**16):
        raise ValueError("--http must be PORT or HOST:PORT.")
    if (given.issuer is None) != (given.audience is None) or (given.bind_claim and given.issuer is None):
        raise ValueError("--issuer and --audience go together, and --bind-claim needs them.")
    if http is None and (given.issuer is not None or given.login_in_front):
        raise ValueError("A login needs --http.")
    verifier = None if given.issuer is None else JWTVerifier(given.issuer, given.audience or "")
    # Like Ctrl-C, this then closes the toolkit, and with it the servers that it started.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    toolkit = await chosen_toolkit(given)
    logger.setLevel(logging.INFO)  # Only a server has a log. The other commands report what matters themselves.
    async with toolkit:
        server = MCPServer("toolcrib", __version__, toolkits=[toolkit], token_verifier=verifier)
        tell(f"Offering {_count(len(toolkit.functions), 'tool')} over {'stdio' if http is None else 'HTTP'}.")
        if http is None:
            return await server.run_stdio()
        try:
            await server.run_http(host or "127.0.0.1", int(port), login_in_front=given.login_in_front)
        except OSError as error:
            raise ConnectError(f"Can't listen on {http}: {str(error.strerror).partition(' (')[0]}.") from None


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
