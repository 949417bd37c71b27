"""Each run of an agent or a team holds its toolkits from its start to its end.

Agno's own way can't do that. It keeps one list for all of an agent's runs, closes everything on it when the first
run ends, skips what comes from a tool factory, and turns a failure to connect into a warning. So our toolkits
stay off that list, and this wraps the functions that Agno calls as any run starts and ends.
"""

import asyncio
import sys
import weakref
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import wraps
from types import FrameType
from typing import Any

import agno.agent._init
import agno.team._init
import agno.team._tools
import agno.utils.callables

from ..loops import background, run_sync
from .adapter import AgnoToolkit
from .caller import is_async, run_frames

Key = tuple[int, int]

_held: dict[Key, list[AgnoToolkit]] = {}


def follow_runs() -> None:
    for module, name, wrap in [
        (agno.utils.callables, "resolve_callable_tools", _sync_start),
        (agno.utils.callables, "aresolve_callable_tools", _async_start),
        (agno.team._tools, "_check_and_refresh_mcp_tools", _async_start),  # Some team runs resolve no factory.
        (agno.agent._init, "disconnect_connectable_tools", _sync_end),
        (agno.team._init, "_disconnect_connectable_tools", _sync_end),
        (agno.agent._init, "disconnect_mcp_tools", _async_end),
        (agno.team._init, "_disconnect_mcp_tools", _async_end),
    ]:
        original = getattr(module, name)
        setattr(module, name, wraps(original)(wrap(original)))


def _sync_start(original: Callable[..., Any]) -> Callable[..., Any]:
    def start(runner: Any, *args: Any, **kwargs: Any) -> None:
        original(runner, *args, **kwargs)
        if toolkits := _wanted(runner, caller := sys._getframe(1)):
            key, loop = _key(runner, caller), background()
            # A sync continue starts outside the block that ends it, and may never get there.
            weakref.finalize(_context(caller), _abandon, key, loop).atexit = False
            run_sync(_hold(key, toolkits))

    return start


def _async_start(original: Callable[..., Any]) -> Callable[..., Any]:
    async def start(runner: Any, *args: Any, **kwargs: Any) -> None:
        await original(runner, *args, **kwargs)
        if toolkits := _wanted(runner, sys._getframe(1)):
            await _hold(_key(runner, sys._getframe(1)), toolkits)

    return start


def _sync_end(original: Callable[..., Any]) -> Callable[..., Any]:
    def end(runner: Any) -> None:
        original(runner)
        caller = sys._getframe(1)
        # An async run calls this too, and then the async one.
        if _held and not is_async(caller) and (toolkits := _held.pop(_key(runner, caller), None)):
            run_sync(_release(toolkits))

    return end


def _async_end(original: Callable[..., Any]) -> Callable[..., Any]:
    async def end(runner: Any) -> None:
        toolkits = _held.pop(_key(runner, sys._getframe(1)), []) if _held else []
        try:
            await original(runner)
        finally:
            await _release(toolkits)

    return end


def _context(caller: FrameType) -> Any:
    return caller.f_locals.get("run_context")


def _key(runner: Any, caller: FrameType) -> Key:
    # Not the run's id, which overlapping continues share.
    return id(runner), id(_context(caller))


def _wanted(runner: Any, caller: FrameType) -> list[AgnoToolkit]:
    # AgentOS also resolves tools just to describe an agent, and no end follows that.
    if not any(frame.f_globals["__name__"].endswith("._run") for frame in run_frames(caller)):
        return []
    tools = agno.utils.callables.get_resolved_tools(runner, _context(caller))
    return [tool for tool in tools or () if isinstance(tool, AgnoToolkit)]


async def _hold(key: Key, toolkits: list[AgnoToolkit]) -> None:
    for toolkit in toolkits:
        if toolkit not in _held.get(key, ()):
            async with toolkit:  # After a failed refresh nothing is held, so that a retry of the run refreshes.
                await toolkit.toolkit.before_run()
                await toolkit.__aenter__()
                _held.setdefault(key, []).append(toolkit)


async def _release(toolkits: list[AgnoToolkit]) -> None:
    async with AsyncExitStack() as stack:
        for toolkit in toolkits:
            stack.push_async_exit(toolkit)


def _abandon(key: Key, loop: asyncio.AbstractEventLoop) -> None:
    if toolkits := _held.pop(key, None):
        asyncio.run_coroutine_threadsafe(_release(toolkits), loop)
