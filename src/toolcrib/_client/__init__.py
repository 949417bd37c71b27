"""`MCPClient`, and the config files that describe one."""
