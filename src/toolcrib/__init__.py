"""Give an AI agent exactly the database tools it needs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import (
    ArgumentError,
    AuthError,
    CallTimeoutError,
    ConnectError,
    OutcomeUnknownError,
    ResponseTooLargeError,
    SelectionError,
    ToolcribError,
    ToolError,
)

if TYPE_CHECKING:
    from .client import MCPClient
    from .lifecycle import Toolkit
    from .result import ToolResult
    from .server import MCPServer
    from .tool import Tool
    from .toolbox import MCPToolbox
    from .toolkit import MCPTools

__version__ = "0.1.0"
__all__ = [
    "ArgumentError",
    "AuthError",
    "CallTimeoutError",
    "ConnectError",
    "MCPClient",
    "MCPServer",
    "MCPToolbox",
    "MCPTools",
    "OutcomeUnknownError",
    "ResponseTooLargeError",
    "SelectionError",
    "Tool",
    "ToolError",
    "ToolResult",
    "ToolcribError",
    "Toolkit",
]

# Loaded on first use: aiohttp and the mcp SDK take up to a second to import, and few programs need both.
_HOMES = {
    "MCPClient": "client",
    "MCPServer": "server",
    "MCPToolbox": "toolbox",
    "MCPTools": "toolkit",
    "Tool": "tool",
    "ToolResult": "result",
    "Toolkit": "lifecycle",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'toolcrib' has no attribute {name!r}")
        return getattr(import_module(f".{_HOMES[name]}", __name__), name)

    def __dir__() -> list[str]:
        return __all__
