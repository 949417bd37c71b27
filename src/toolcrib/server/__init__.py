"""Serve functions, toolkits, agents, workflows and prompts over MCP."""

from .context import Context
from .http import App
from .server import MCPServer

__all__ = ["App", "Context", "MCPServer"]
