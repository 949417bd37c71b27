"""Toolbox over HTTP works beside any mcp SDK, so that toolcrib installs with packages that hold it back."""

import re
from importlib.metadata import version


def needs_mcp_2(feature: str) -> None:
    if tuple(map(int, re.findall(r"\d+", found := version("mcp"))[:2])) < (2, 4):
        raise ImportError(f"{feature} needs mcp 2.4 or newer, and this is {found}. MCPToolbox over HTTP does not.")
