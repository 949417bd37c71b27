"""Serve functions, toolkits, agents, workflows and prompts over MCP."""

from .._core.versions import needs_mcp_2

needs_mcp_2("MCPServer")

# ruff: noqa: E402
from ._functions import Context
from ._http import App
from ._login import JWTVerifier
from ._server import MCPServer

__all__ = ["App", "Context", "JWTVerifier", "MCPServer"]
