"""Drop-in replacements for Agno's MCP classes."""

from ..adapting import needs_extra

with needs_extra("agno"):
    from .adapter import AgnoToolkit, as_toolkit
    from .calls import correct_calls
    from .context import MCPContextProvider
    from .registry import restore_live_tools
    from .runs import follow_runs
    from .toolkits import MCPToolbox, MCPTools

correct_calls()
follow_runs()
restore_live_tools()

__all__ = ["AgnoToolkit", "MCPContextProvider", "MCPToolbox", "MCPTools", "as_toolkit"]
