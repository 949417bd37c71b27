"""Give an AI agent exactly the database tools it needs."""

from ._core.errors import (
    ArgumentError,
    AuthError,
    CallTimeoutError,
    ConnectError,
    OutcomeUnknownError,
    RefusedError,
    ResponseTooLargeError,
    SelectionError,
    ToolcribError,
    ToolError,
)
from ._version import __version__ as __version__

# aiohttp and the mcp SDK take up to a second to import, and few programs need both.
lazy from ._client.client import MCPClient
lazy from ._core.adapting import Answer, answer
lazy from ._core.result import ToolResult
lazy from ._core.tool import Call, Position, Tool
lazy from ._core.toolkit import Toolkit
lazy from ._mcp.toolkit import MCPTools
lazy from ._toolbox.toolkit import MCPToolbox
lazy from .server import MCPServer

__all__ = [
    "Answer",
    "ArgumentError",
    "AuthError",
    "Call",
    "CallTimeoutError",
    "ConnectError",
    "MCPClient",
    "MCPServer",
    "MCPToolbox",
    "MCPTools",
    "OutcomeUnknownError",
    "Position",
    "RefusedError",
    "ResponseTooLargeError",
    "SelectionError",
    "Tool",
    "ToolError",
    "ToolResult",
    "ToolcribError",
    "Toolkit",
    "answer",
]
