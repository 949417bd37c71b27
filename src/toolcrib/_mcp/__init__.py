"""`MCPTools`: from a listing to selected tools, and from a call to its result."""
