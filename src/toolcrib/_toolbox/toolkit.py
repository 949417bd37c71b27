"""`MCPToolbox`: the chosen toolsets of a Toolbox server, and nothing else."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack, cast

from toolbox_core import ToolboxClient

from .._core.errors import ConnectError, SelectionError
from .._core.loops import running_loop
from .._core.names import Names, names
from .._core.tool import Tool
from .._mcp.bindings import Bindings, BoundTool, Providers
from .._mcp.toolkit import MCPTools, Options
from .._wire.address import Address, Command, Http, Transport
from .._wire.dialects.toolbox import TOOLBOX
from .remote import ToolboxRemote

logger = logging.getLogger("toolcrib")

_TOOLSET_NAME = re.compile(r"[A-Za-z0-9_-]+")


class MCPToolbox(MCPTools):
    """The tools of an MCP Toolbox for Databases server: some toolsets, one tool, or all.

    Calls go to each toolset's own endpoint, so the server enforces the selection too. It takes every option of
    `MCPTools`, and docs/api.md describes each.

    Raises:
        ValueError: The options are wrong in a way that shows without a server.
    """

    _dialect = TOOLBOX
    _parameters = (*MCPTools._parameters, "toolsets", "tool_name", "auth_token_getters", "secure_params")

    def __init__(
        self,
        url: str | None = None,
        toolsets: Names | None = None,
        tool_name: str | None = None,
        headers: Providers = None,
        transport: Transport = "streamable-http",
        append_mcp_to_url: bool = True,
        *,
        command: Command | None = None,
        auth_token_getters: Providers = None,
        secure_params: Providers = None,
        **options: Unpack[Options],
    ) -> None:
        if toolsets is not None and tool_name is not None:
            raise ValueError("Give toolsets or tool_name, not both.")
        if tool_name is not None and not (isinstance(tool_name, str) and tool_name):
            raise ValueError("tool_name must be the name of one tool.")
        self._append_mcp = append_mcp_to_url
        self._tool_name = tool_name
        self._toolsets = (None,) if toolsets is None else _toolset_names(toolsets)
        inferred = None if transport == "streamable-http" else transport
        super().__init__(command, url=url, headers=headers, transport=inferred, **options)
        self._selection.bindings |= self._new_bindings(None, auth_token_getters, secure_params)
        self._selection.must_run = tool_name is not None
        if not options.get("name") and (chosen := tool_name or "+".join(filter(None, self._toolsets))):
            self.name += f"/{chosen}"

    async def list_toolsets(self) -> list[str]:
        """Return the names of all the server's toolsets. This needs Toolbox 1.11 or newer."""
        async with self._using() as remote:
            return await cast(ToolboxRemote, remote).toolset_names()

    async def load_tool(
        self,
        tool_name: str,
        auth_token_getters: Providers = None,
        bound_params: Providers = None,
        *,
        secure_params: Providers = None,
    ) -> Tool:
        """Return one selected tool, with these bindings on top of the toolkit's.

        Raises:
            SelectionError: It is outside the selection, has no use for a binding, or still lacks one.
        """
        given = self._new_bindings(bound_params, auth_token_getters, secure_params)
        async with self._life.call:
            definition = self._selection.definition(self._find(tool_name).original_name)
        given.check(self._settings.label, [definition])
        bound = self._selection.bind(definition, self._selection.bindings | given)
        if bound.barred:
            raise SelectionError(bound.barred_on(self._settings.label))
        return self._selection.tool(bound)

    async def load_toolset(
        self,
        toolset_name: str | None = None,
        auth_token_getters: Providers = None,
        bound_params: Providers = None,
        strict: bool = False,
        *,
        secure_params: Providers = None,
    ) -> list[Tool]:
        """Return the selected tools of one toolset, or all of them. See `load_multiple_toolsets`."""
        given = self._new_bindings(bound_params, auth_token_getters, secure_params)
        return await self._load_toolsets(None if toolset_name is None else _toolset_names(toolset_name), given, strict)

    async def load_multiple_toolsets(
        self,
        toolset_names: Names,
        auth_token_getters: Providers = None,
        bound_params: Providers = None,
        strict: bool = False,
        *,
        secure_params: Providers = None,
    ) -> list[Tool]:
        """Return the selected tools of these toolsets, with these bindings on top of the toolkit's.

        Raises:
            SelectionError: A toolset is unknown or wholly outside the selection, or a binding is used by no
                tool. With `strict`, every tool must use every binding.
        """
        given = self._new_bindings(bound_params, auth_token_getters, secure_params)
        return await self._load_toolsets(_toolset_names(toolset_names), given, strict)

    async def load_toolset_safe(self, toolset_name: str) -> list[str]:
        """Return just the names of the tools that `load_toolset` gives."""
        return [tool.name for tool in await self.load_toolset(toolset_name)]

    def get_client(self) -> ToolboxClient:
        """Return a toolbox-core client for the running loop, good until this toolkit closes.

        It sends this toolkit's headers, but knows nothing of its selection or bindings: keep it from models.
        """
        remote = self._remote
        if not (isinstance(remote, ToolboxRemote) and running_loop() and (client := remote.core_client())):
            raise ConnectError(f"get_client() needs {self._settings.label} connected by url, and a running loop.")
        return client

    def _locate(self, address: Address) -> Address:
        if not isinstance(address, Http):
            return address
        path = address.url.raw_path.rstrip("/")
        path = path.removesuffix("/sse") if address.sse else path
        if self._append_mcp and not path.endswith("/mcp"):
            path += "/mcp"
        url = address.url.with_path(path, encoded=True, keep_query=True)
        return replace(address, url=url, suffix="sse" if address.sse else "")

    def _new_remote(self) -> ToolboxRemote:
        return ToolboxRemote(self._settings, self._toolsets, self._tool_name)

    def _new_bindings(self, bound: Providers, tokens: Providers, secure: Providers) -> Bindings:
        if tokens and not isinstance(self._settings.address, Http):
            raise ValueError("auth_token_getters needs a url: tokens travel in HTTP headers.")
        if secure and self._settings.protocol_mode == "legacy":
            raise ValueError("secure_params can't travel over SSE or with protocol_mode='legacy'.")
        return Bindings.of(self._settings.label, bound, tokens, secure)

    async def _load_toolsets(self, toolsets: Sequence[str] | None, given: Bindings, strict: bool) -> list[Tool]:
        async with self._using() as remote:
            selected = self._selection.selected
            listings = await cast(ToolboxRemote, remote).resolve(toolsets) if toolsets else [list(selected.values())]
        label, bindings = self._settings.label, self._selection.bindings | given
        tools: dict[str, BoundTool] = {}
        for toolset, listing in zip(toolsets or (None,), listings, strict=True):
            inside = [selected[tool.name] for tool in listing if tool.name in selected]
            if listing and not inside:
                raise SelectionError(f"The toolset {toolset!r} is outside the selection on {label}.")
            for tool in inside:
                tools.setdefault(tool.name, self._selection.bind(tool, bindings, toolset))
        given.check(label, [bound.definition for bound in tools.values()])
        for name, bound in tools.items():
            if strict:
                given.check(f"{label} ({name!r})", [bound.definition])
            if bound.barred:
                logger.warning("%s It is left out.", bound.barred_on(label))
        return [self._selection.tool(bound) for bound in tools.values() if not bound.barred]


def _toolset_names(toolsets: Names) -> tuple[str, ...]:
    chosen = names("toolsets", toolsets)
    if not chosen:
        raise ValueError("toolsets is empty. Name at least one, or leave it out to get every tool.")
    for name in chosen:
        # An empty name would address /mcp/, which serves every tool, and so would "a/..".
        if not _TOOLSET_NAME.fullmatch(name):
            raise ValueError(f"{name!r} is not a toolset name, which has only letters, digits, '_' and '-'.")
    return chosen
