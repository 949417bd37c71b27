"""Drop-in replacements for Agno's MCP classes."""

from ..adapting import needs_extra

with needs_extra("agno"):
    from .adapter import AgnoToolkit, as_toolkit
    from .context import MCPContextProvider
    from .strings import keep_strings
    from .toolkits import MCPToolbox, MCPTools

keep_strings()

__all__ = ["AgnoToolkit", "MCPContextProvider", "MCPToolbox", "MCPTools", "as_toolkit"]
