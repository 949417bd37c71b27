"""Agno's `cache_results`. Its own cache knows neither a call's bindings nor that a write outdates a read."""

import json
from collections import OrderedDict
from copy import copy
from dataclasses import replace
from time import monotonic

from agno.run import RunContext

from .._core.records import remember
from .._core.result import ToolResult
from .._core.tool import Call, Tool

MOST_RESULTS = 256


class Cache:
    """The successful reads of tools that have the same bindings. It sits inside all middleware."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._results: OrderedDict[str, tuple[object, float, ToolResult]] = OrderedDict()

    def around(self, name: str, tool: Tool) -> Tool:
        """`name` is the offered one, since two servers may have the same name for a tool."""

        async def invoke(call: Call) -> ToolResult:
            if not isinstance(call.context, RunContext):
                return await tool._invoke(call)
            # A provider may read anything, such as a context variable, so then only one run is surely one caller.
            caller = call.context.user_id, call.context.session_id, tool._personal and call.context.run_id
            key = json.dumps([name, caller, dict(call.arguments)], sort_keys=True, default=repr)
            last_write = Tool._last_write
            if (hit := self._results.get(key)) and hit[0] is last_write and hit[1] > monotonic():
                return copy(hit[2])  # Each caller decodes its own rows, and so may edit them.
            result = await tool._invoke(call)
            self._results.pop(key, None)
            remember(self._results, key, (last_write, monotonic() + self._seconds, copy(result)), MOST_RESULTS)
            return result

        return replace(tool, _invoke=invoke) if tool.read_only else tool
