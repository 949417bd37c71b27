"""For testing an agent with no server."""

import os
from collections.abc import Mapping, Sequence
from inspect import isawaitable
from secrets import token_hex
from typing import Any, NamedTuple

import msgspec

from ._core.definition import Definition
from ._core.errors import SelectionError, ToolError, suggest
from ._core.result import ToolResult
from ._policy.lock import Lock
from ._toolbox.remote import ToolboxRemote
from ._toolbox.toolkit import MCPToolbox
from ._wire.dialects.reply import Block, Reply
from ._wire.dialects.toolbox import TOOLBOX
from ._wire.request import Connection, Request

__all__ = ["FakeCall", "FakeToolbox"]


class FakeCall(NamedTuple):
    """What the server would have been sent. Its arguments include the bound and the secure ones."""

    tool: str
    arguments: dict[str, Any]


class FakeToolbox(MCPToolbox):
    """An `MCPToolbox` with the tools of a lock file, and no server. It takes all the same options.

    Args:
        results: For each tool: its rows, a `ToolcribError` to raise, or a function of the arguments that gives rows.

    Attributes:
        calls: The calls that got as far as the server.
    """

    def __init__(
        self, lock_file: str | os.PathLike[str], results: Mapping[str, Any] | None = None, **options: Any
    ) -> None:
        self._locked = Lock.read(lock_file)
        self.results = dict(results or {})
        self.calls: list[FakeCall] = []
        for name in self.results.keys() - self._locked.tools.keys():
            raise ValueError(
                f"results names {name!r}, which is not in the lock file.{suggest(name, self._locked.tools)}"
            )
        # An address of its own, so that no other test's idempotency key counts as used.
        super().__init__(f"http://fake.invalid/{token_hex(8)}", **options)

    def _new_remote(self) -> ToolboxRemote:
        return _FakeRemote(self, self._toolsets, self._tool_name)


class _FakeRemote(ToolboxRemote):
    def __init__(self, toolbox: FakeToolbox, toolsets: Sequence[str | None], tool_name: str | None) -> None:
        super().__init__(toolbox._settings, toolsets, tool_name)
        self.connection, self._http, self._locked = _FakeConnection(toolbox, toolbox._locked), None, toolbox._locked

    async def toolset_names(self) -> list[str]:
        return list(self._locked.toolsets)

    async def _resolve(self, request: Request) -> list[Definition]:
        tools, toolsets, toolset = self._locked.tools, self._locked.toolsets, request.toolset
        if toolset is not None and toolset not in toolsets:
            raise SelectionError(f"The lock file has no toolset {toolset!r}.{suggest(toolset, toolsets)}")
        return [tools[name].definition(name, toolset) for name in tools if not toolset or name in toolsets[toolset]]


class _FakeConnection(Connection):
    makes_spans = False

    def __init__(self, toolbox: FakeToolbox, locked: Lock) -> None:
        self._toolbox, self._locked = toolbox, locked

    async def send(self, request: Request) -> Any:
        if request.method != "tools/call":
            return {"prompts": [], "resources": []}
        name, arguments = request.params["name"], request.params["arguments"] | dict(request.secure or {})
        request.sent = True
        self._toolbox.calls.append(FakeCall(name, arguments))
        try:
            rows = await self._rows(name, arguments)
        except ToolError as error:
            raise TOOLBOX.failure(request, str(error)) from None
        texts = ToolResult.from_rows(rows)._texts[:]
        return Reply([Block(msgspec.Raw(msgspec.json.encode(text))) for text in texts])

    async def _rows(self, name: str, arguments: dict[str, Any]) -> Any:
        tool = self._locked.tools[name]
        for missing in sorted({*tool.parameters["required"]} - {*arguments, *tool.credentials.claimed}):
            raise ToolError(f'provided parameters were invalid: parameter "{missing}" is required')
        given = self._toolbox.results.get(
            name, ToolError("FakeToolbox has no result for this tool. Add it to results.")
        )
        if callable(given) and not isinstance(given, type):
            given = await rows if isawaitable(rows := given(arguments)) else rows
        if isinstance(given, Exception | type):
            raise given if isinstance(given, Exception) else given(f"The test has {name!r} fail.")
        return given
