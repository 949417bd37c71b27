"""Give an AI agent exactly the database tools it needs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._core import errors as _errors
from ._version import __version__ as __version__

if TYPE_CHECKING:
    from ._client.client import MCPClient as MCPClient
    from ._core.adapting import Answer as Answer
    from ._core.adapting import answer as answer
    from ._core.errors import *  # noqa: F403
    from ._core.result import ToolResult as ToolResult
    from ._core.tool import Call as Call
    from ._core.tool import Position as Position
    from ._core.tool import Tool as Tool
    from ._core.toolkit import Toolkit as Toolkit
    from ._mcp.toolkit import MCPTools as MCPTools
    from ._toolbox.toolkit import MCPToolbox as MCPToolbox
    from .server import MCPServer as MCPServer

# Loaded on first use: aiohttp and the mcp SDK take up to a second to import, and few programs need both.
_MODULES = {
    "_client.client": ["MCPClient"],
    "_core.adapting": ["Answer", "answer"],
    "_core.errors": _errors.__all__,
    "_core.result": ["ToolResult"],
    "_core.tool": ["Call", "Position", "Tool"],
    "_core.toolkit": ["Toolkit"],
    "_mcp.toolkit": ["MCPTools"],
    "_toolbox.toolkit": ["MCPToolbox"],
    "server": ["MCPServer"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'toolcrib' has no attribute {name!r}")
        return getattr(import_module(f".{_HOMES[name]}", __name__), name)

    def __dir__() -> list[str]:
        return __all__
