"""The connection to any server on any transport, through the mcp SDK."""
