"""What a server's answers mean: those of any MCP server, and those of Toolbox and each of its sources."""
