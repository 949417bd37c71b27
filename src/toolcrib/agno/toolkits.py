"""`MCPTools` and `MCPToolbox`, with the signatures of Agno's."""

import inspect
from collections.abc import Mapping
from typing import Any
from uuid import uuid4

from agno.tools.function import Function
from toolbox_core import ToolboxClient

from .. import toolbox, toolkit
from ..address import Command, Transport
from ..errors import AuthError
from ..identity import Providers
from ..providers import Provider
from ..selection import Names, names
from ..tool import Tool
from .adapter import AgnoOptions, AgnoToolkit
from .function import callers


class MCPTools(AgnoToolkit):
    """One MCP server's tools. It takes the options of `toolcrib.MCPTools` and those of Agno's `Toolkit`.

    Providers receive Agno's `RunContext`. `header_provider` may also take `run_context`, `agent` and `team` by name.
    """

    _neutral: type[toolkit.MCPTools] = toolkit.MCPTools
    toolkit: toolkit.MCPTools

    def __init__(self, command: Command | None = None, *, client: Any = None, **options: Any) -> None:
        for_agno: Any = {name: options.pop(name) for name in AgnoOptions.__annotations__ if name in options}
        if hasattr(options.get("server_params"), "url"):
            options.pop("url", None)  # Agno takes both, and uses this one's.
        given = {name: value for name, value in options.items() if value is not None}
        if callable(provider := options.get("header_provider")):
            options["header_provider"] = _header_provider(provider)
        if (excluded := options.get("exclude_tools")) is not None:
            excluded = options["exclude_tools"] = list(names("exclude_tools", excluded))
        super().__init__(self._neutral(command=command, **options), **for_agno)
        self.exclude_tools = excluded
        self.timeout_seconds = options.get("timeout_seconds", self.timeout_seconds)
        self._made_from = command, given, for_agno
        self._personal = any(map(given.get, ("header_provider", "auth", "session"))) or _has_provider(
            *given.values(), getattr(given.get("server_params"), "headers", None)
        )
        self._client = client  # Agno's only use for it is to keep it alive.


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
        super().__init__(
            url=url,
            toolsets=toolsets,
            tool_name=tool_name,
            headers=headers,
            transport=transport,
            append_mcp_to_url=append_mcp_to_url,
            **options,
        )

    async def load_tool(
        self,
        tool_name: str,
        auth_token_getters: Providers = None,
        bound_params: Providers = None,
        *,
        secure_params: Providers = None,
    ) -> Function:
        """Return one selected tool, with these bindings on top of the toolkit's."""
        async with self:
            tool = await self.toolkit.load_tool(
                tool_name, auth_token_getters, bound_params, secure_params=secure_params
            )
        return self._loaded([tool], auth_token_getters, bound_params, secure_params)[0]

    async def load_toolset(
        self,
        toolset_name: str | None = None,
        auth_token_getters: Providers = None,
        bound_params: Providers = None,
        strict: bool = False,
        *,
        secure_params: Providers = None,
    ) -> list[Function]:
        """Return the selected tools of one toolset, or all of them, with these bindings on top of the toolkit's."""
        async with self:
            tools = await self.toolkit.load_toolset(
                toolset_name, auth_token_getters, bound_params, strict, secure_params=secure_params
            )
        return self._loaded(tools, auth_token_getters, bound_params, secure_params)

    async def load_multiple_toolsets(
        self,
        toolset_names: Names,
        auth_token_getters: Providers = None,
        bound_params: Providers = None,
        strict: bool = False,
        *,
        secure_params: Providers = None,
    ) -> list[Function]:
        """Return the selected tools of these toolsets, with these bindings on top of the toolkit's."""
        async with self:
            tools = await self.toolkit.load_multiple_toolsets(
                toolset_names, auth_token_getters, bound_params, strict, secure_params=secure_params
            )
        return self._loaded(tools, auth_token_getters, bound_params, secure_params)

    async def load_toolset_safe(self, toolset_name: str) -> list[str]:
        """Return just the names of the tools that `load_toolset` gives."""
        async with self:
            return await self.toolkit.load_toolset_safe(toolset_name)

    def get_client(self) -> ToolboxClient:
        """Return a toolbox-core client, which knows nothing of the selection or the bindings."""
        return self.toolkit.get_client()

    def _loaded(self, tools: list[Tool], *bindings: Providers) -> list[Function]:
        return self._convert(tools, uuid4().hex, _has_provider(*bindings))


def _has_provider(*options: Any) -> bool:
    """Whether any mapping among these has a value that can change from call to call."""
    return any(callable(value) for option in options if isinstance(option, Mapping) for value in option.values())


def _header_provider(source: Any) -> Any:
    """Call a header provider by Agno's rules."""
    provider = Provider("header_provider", _by_name(source))

    async def provide(context: Any) -> Any:
        try:
            return await provider.get(context, optional=True)
        except AuthError:
            # One that was written for Agno may count on a run. Without headers, a listing goes on and a call stops.
            if context is None:
                return None
            raise

    return provide


def _by_name(source: Any) -> Any:
    """Adapt a provider that asks for more than a positional context. Others stay as they are, and as fast."""
    try:
        parameters = inspect.signature(source).parameters
    except ValueError:  # A built-in such as `ContextVar.get`.
        return source
    takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    wanted = [name for name in ("run_context", "agent", "team") if takes_all or name in parameters]
    first = next((p.name for p in parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD), None)
    if not wanted or wanted == [first] == ["run_context"]:
        return source

    def call(context: Any) -> Any:
        agent, team = callers.get()
        given = {"run_context": context, "agent": agent, "team": team}
        return source(**{name: given[name] for name in wanted})

    async def call_async(context: Any) -> Any:
        return await call(context)

    return call_async if inspect.iscoroutinefunction(source) else call
