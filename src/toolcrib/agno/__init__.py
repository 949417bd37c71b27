"""Drop-in replacements for Agno's MCP classes. Importing this changes nothing in Agno."""

from .._core.errors import needs_extra

with needs_extra("agno"):
    from ._adapter import AgnoToolkit, as_toolkit
    from ._context import MCPContextProvider
    from ._factory import as_tool_factory
    from ._registry import Registry
    from ._toolkits import MCPToolbox, MCPTools

__all__ = ["AgnoToolkit", "MCPContextProvider", "MCPToolbox", "MCPTools", "Registry", "as_tool_factory", "as_toolkit"]
