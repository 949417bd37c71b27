"""The connection to any server on any transport, through the mcp SDK."""

from ..._core.versions import needs_mcp_2

needs_mcp_2("MCPTools, stdio, SSE, auth= or a gateway")
