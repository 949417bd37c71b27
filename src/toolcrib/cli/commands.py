"""What each command does."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from dataclasses import fields
from typing import Any

from .. import __version__
from ..client import MCPClient
from ..errors import ArgumentError, ConnectError, OutcomeUnknownError, ToolcribError, ToolError
from ..result import BlockResult, ToolResult
from ..toolbox import MCPToolbox
from .output import described, safe, show, show_json, table, tell
from .target import Target
from .values import pairs, typed

FAILED, MISUSED, OUTCOME_UNKNOWN = 1, 2, 3

logger = logging.getLogger("toolcrib")


class _Log(logging.Handler):
    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target

    def emit(self, record: logging.LogRecord) -> None:
        tell(self.target.reworded(record.getMessage()))


def run(command: str, given: dict[str, Any]) -> int:
    """Run a command with its options, and return the exit status."""
    target = Target(**{field.name: given.pop(field.name) for field in fields(Target) if field.name in given})
    log, level = _Log(target), logger.level
    logger.addHandler(log)
    logger.setLevel(logging.ERROR)
    try:
        asyncio.run(_COMMANDS[command](target, **given))
    except (ToolcribError, ValueError) as error:
        tell(target.reworded(str(error)))
        if isinstance(error, OutcomeUnknownError):
            return OUTCOME_UNKNOWN
        return MISUSED if isinstance(error, ValueError | ArgumentError) else FAILED
    finally:
        logger.removeHandler(log)
        logger.setLevel(level)
    return 0


@asynccontextmanager
async def _connected(target: Target) -> AsyncIterator[MCPToolbox | MCPClient]:
    async with await target.toolkit() as toolkit:
        for failure in toolkit.failures.values() if isinstance(toolkit, MCPClient) else ():
            tell(f"{failure} Going on with the other servers.")
        yield toolkit


async def toolsets(target: Target, as_json: bool) -> None:
    toolkit = await target.toolkit()
    if isinstance(toolkit, MCPToolbox):
        names = await _toolset_names(toolkit)
        return show_json(names) if as_json else show(map(safe, names))
    toolboxes = {name: server for name, server in toolkit.servers.items() if isinstance(server, MCPToolbox)}
    if not toolboxes:
        raise ValueError(f"{target.config} has no Toolbox: an entry with toolsets or tool_name.")
    rows = [
        {"server": s, "toolset": name} for s, toolbox in toolboxes.items() for name in await _toolset_names(toolbox)
    ]
    return show_json(rows) if as_json else show(table(rows))


async def _toolset_names(toolbox: MCPToolbox) -> list[str]:
    async with toolbox:
        return sorted(filter(None, await toolbox.list_toolsets()))


async def tools(target: Target, as_json: bool) -> None:
    async with _connected(target) as toolkit:
        withheld = toolkit.withheld
        every = [*toolkit.functions.values(), *withheld.values()]
    if as_json:
        keys = ["name", "description", "parameters", "read_only", "requires_confirmation"]
        keys += ["auth_services", "secure_parameters"]
        show_json([{key: getattr(tool, key) for key in keys} | {"withheld": tool.name in withheld} for tool in every])
    else:
        lines = [line for tool in every for line in (*described(tool, withheld=tool.name in withheld), "")]
        show([*lines, _count(len(every), "tool")])


async def call(target: Target, words: list[str], as_json: bool, as_text: bool) -> None:
    if not words:
        raise ValueError("Give a URL and a tool: toolcrib call URL TOOL [NAME=VALUE]...")
    if as_json and as_text:
        raise ValueError("Give --json or --text, not both.")
    name, given = words[0], pairs("argument", words[1:])
    async with _connected(target) as toolkit:
        tool = toolkit.functions.get(name) or toolkit._find(name)
        arguments = dict(typed(key, text, tool.parameters) for key, text in given.items())
        missing = [key for key in tool.parameters.get("required", ()) if key not in arguments]
        if missing and arguments.keys() <= tool.parameters["properties"].keys():  # A misspelt name is the better clue.
            raise ValueError(f"{tool.name!r} needs {' '.join(f'{key}=...' for key in missing)}")
        try:
            result = await tool.call(arguments)
        except asyncio.CancelledError:
            if not tool.read_only:
                tell(f"Interrupted. {tool.name!r} may have been applied. Check before repeating it.")
            raise
    if as_text:
        show(map(safe, result.text.split("\n")))
    elif isinstance(result, BlockResult):
        _show_blocks(result, as_json)
    else:
        _show_rows(result, as_json)


def _show_rows(result: ToolResult, as_json: bool) -> None:
    try:
        rows = result.rows
    except ToolError as error:
        raise ToolError(f"The tool ran. {error}".replace("Read `text`", "Use --text"), result) from None
    if as_json:
        show_json(rows)
    else:
        show([*table(rows), "", _count(len(rows), "row")] if rows else [result.text])


def _show_blocks(result: BlockResult, as_json: bool) -> None:
    """Print another server's result, which need not be rows."""
    if as_json:
        try:
            rows = None if result.media else result.rows
        except ToolError:
            rows = None
        if rows is None:
            rows = [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in result.content]
        return show_json(rows)
    # `result.text` stops at a model's limit.
    whole = BlockResult(result._reply, None).text if result.truncated else result.text
    lines = [safe(line.expandtabs()) for line in whole.replace("\r\n", "\n").split("\n")]
    return show([*lines, *(f"[{block.type}: use --json to get it]" for block in result.media)])


async def serve(target: Target, http: str | None) -> None:
    from ..server import MCPServer

    host, _, port = (http or "").rpartition(":")
    if http is not None and not (port.isdecimal() and int(port) < 2**16):
        raise ValueError("--http must be PORT or HOST:PORT.")
    # Like Ctrl-C, this then closes the toolkit, and with it the servers that it started.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    toolkit = await target.toolkit()
    logger.setLevel(logging.INFO)  # Only a server has a log. The other commands report what matters themselves.
    async with toolkit:
        server = MCPServer("toolcrib", __version__, toolkits=[toolkit])
        tell(f"Offering {_count(len(toolkit.functions), 'tool')} over {'stdio' if http is None else 'HTTP'}.")
        if http is None:
            return await server.run_stdio()
        try:
            await server.run_http(host or "127.0.0.1", int(port))
        except OSError as error:
            raise ConnectError(f"Can't listen on {http}: {str(error.strerror).partition(' (')[0]}.") from None


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


_COMMANDS: dict[str, Callable[..., Coroutine[Any, Any, None]]] = {
    command.__name__: command for command in (toolsets, tools, call, serve)
}
