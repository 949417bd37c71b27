"""`MCPTools` and `MCPToolbox`, with the signatures of Agno's."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import nullcontext, suppress
from functools import partial, wraps
from typing import Any, Concatenate

from toolbox_core import ToolboxClient
lazy from fastmcp.client.elicitation import create_elicitation_callback

from .._core.given import signature_of
from .._core.lifecycle import Lease
from .._core.names import Names, names
from .._core.tool import Tool
from .._mcp import toolkit
from .._mcp.bindings import Providers
from .._toolbox import toolkit as toolbox
from .._wire.address import Command, Transport
from .._wire.providers import call_handler, is_async, takes_context
from ._adapter import AgnoOptions, AgnoToolkit
from ._cache import Cache
from ._function import callers

# Agno's options that have no counterpart, with their defaults and what to do in their place.
_REFUSED = {
    "enable_tasks": (False, "It calls a tool directly, so give a slow one timeout_seconds."),
    "task_timeout_seconds": (300, "Use timeout_seconds."),
    "timeout": (None, "Use timeout_seconds."),
    "pause_on_elicitation": (False, "Use elicitation_handler, or require_confirmation to pause the run."),
    "tools": (None, "Put them in the agent's tools, beside this toolkit."),
    "async_tools": (None, "Put them in the agent's tools, beside this toolkit."),
    "auto_register": (True, "Choose tools with include_tools."),
}


class MCPTools(AgnoToolkit):
    """One MCP server's tools. It takes the options of `toolcrib.MCPTools` and those of Agno's `Toolkit`.

    Providers receive Agno's `RunContext`. `header_provider` may also take `run_context`, `agent` and `team` by name.
    """

    _neutral: type[toolkit.MCPTools] = toolkit.MCPTools
    toolkit: toolkit.MCPTools

    def __init__(self, command: Command | None = None, *, client: Any = None, **options: Any) -> None:
        for name, (default, instead) in _REFUSED.items():
            if options.pop(name, default) != default:
                raise ValueError(f"toolcrib has no {name}. {instead}")
        for_agno: Any = {name: options.pop(name) for name in AgnoOptions.__annotations__ if name in options}
        if hasattr(options.get("server_params"), "url"):
            options.pop("url", None)  # Agno takes both, and uses this one's.
        made_from = command, {name: value for name, value in options.items() if value is not None}, for_agno
        if callable(provider := options.get("header_provider")):
            options["header_provider"] = _header_provider(provider)
        if callable(handler := options.get("elicitation_handler")):
            options["elicitation_handler"] = partial(_elicit, handler)
        if (excluded := options.get("exclude_tools")) is not None:
            excluded = options["exclude_tools"] = list(names("exclude_tools", excluded))
        super().__init__(self._neutral(command=command, **options), **for_agno)
        self._connected = Lease(self.toolkit._life.owner)
        self.exclude_tools = excluded
        self.timeout_seconds = options.get("timeout_seconds", self.timeout_seconds)
        self._made_from = made_from
        self._client = client  # Agno's only use for it is to keep it alive.


def _loading[**P](
    method: Callable[Concatenate[Any, P], Awaitable[Tool | list[Tool]]],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, Any]]:
    """Return a `load_*` method of the neutral class, giving Agno `Function`s in place of `Tool`s."""

    @wraps(method)
    async def load(self: AgnoToolkit, /, *arguments: P.args, **options: P.kwargs) -> Any:
        async with self.toolkit._life.run:
            loaded = await method(self.toolkit, *arguments, **options)
        functions = self._convert(loaded if isinstance(loaded, list) else [loaded], Cache(self.cache_ttl), bare=True)
        return functions if isinstance(loaded, list) else functions[0]

    return load


class MCPToolbox(MCPTools):
    """The chosen toolsets of a Toolbox server. See `toolcrib.MCPToolbox` for the options and the methods."""

    _neutral = toolbox.MCPToolbox
    toolkit: toolbox.MCPToolbox

    def __init__(
        self,
        url: str | None = None,
        toolsets: Names | None = None,
        tool_name: str | None = None,
        headers: Providers = None,
        transport: Transport = "streamable-http",
        append_mcp_to_url: bool = True,
        **options: Any,
    ) -> None:
        options |= {"toolsets": toolsets, "tool_name": tool_name, "append_mcp_to_url": append_mcp_to_url}
        super().__init__(url=url, headers=headers, transport=transport, **options)

    load_tool = _loading(toolbox.MCPToolbox.load_tool)
    load_toolset = _loading(toolbox.MCPToolbox.load_toolset)
    load_multiple_toolsets = _loading(toolbox.MCPToolbox.load_multiple_toolsets)

    async def load_toolset_safe(self, toolset_name: str) -> list[str]:
        """Return just the names of the tools that `load_toolset` gives."""
        return [function.name for function in await self.load_toolset(toolset_name)]

    def get_client(self) -> ToolboxClient:
        """Return a toolbox-core client, which knows nothing of the selection or the bindings."""
        return self.toolkit.get_client()


def _header_provider(source: Any) -> Any:
    """Call a header provider by Agno's rules, under which it may take `run_context`, `agent` and `team` by name."""
    try:
        parameters = signature_of(source).parameters
    except ValueError:  # A built-in such as `ContextVar.get`.
        parameters = inspect.Signature().parameters
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    wanted = [name for name in ("run_context", "agent", "team") if takes_all or name in parameters]
    positional = not wanted and takes_context("header_provider", source)

    def start(context: Any) -> Any:
        given = dict(zip(("run_context", "agent", "team"), (context, *callers.get()), strict=True))
        return source(context) if positional else source(**{name: given[name] for name in wanted})

    # One that was written for Agno may count on a run. Without headers, a listing goes on and a call stops.
    def provide(context: Any) -> Any:
        with suppress(Exception) if context is None else nullcontext():
            return start(context)

    async def provide_async(context: Any) -> Any:
        with suppress(Exception) if context is None else nullcontext():
            return await start(context)

    return provide_async if is_async(source) else provide


async def _elicit(handler: Any, question: Any, context: Any) -> Any:
    """Call a handler by Agno's rules, which are FastMCP's with an optional `run_context`."""
    more = {"run_context": context} if "run_context" in list(signature_of(handler).parameters)[4:] else {}
    return await create_elicitation_callback(partial(call_handler, handler, **more))(context, question)
