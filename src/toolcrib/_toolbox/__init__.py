"""`MCPToolbox`, and all that is particular to Google's MCP Toolbox for Databases."""
