"""Google's MCP Toolbox for Databases."""

from .toolkit import MCPToolbox

__all__ = ["MCPToolbox"]
