"""A result as the journal keeps it."""

from typing import Any

import msgspec
lazy from mcp_types import CallToolResult

from .._core.blocks import BlockResult
from .._core.result import Style, ToolResult
from .._core.rows import RowsResult

MOST_BYTES = 2**20
MOST_ROWS = 10_000


def pack(result: ToolResult) -> bytes | None:
    """Return JSON: the rows as a list of their texts, or another server's `CallToolResult`. A large one is not kept."""
    if isinstance(result, BlockResult):
        packed = result._reply.model_dump_json(by_alias=True, exclude_none=True).encode()
    elif len(texts := result._texts) > MOST_ROWS:
        return None
    else:
        packed = msgspec.json.encode(texts[:])
    return packed if len(packed) <= MOST_BYTES else None


def unpack(packed: bytes | None, style: Style) -> ToolResult:
    data: Any = packed and msgspec.json.decode(packed)
    if isinstance(data, dict):
        result: ToolResult = BlockResult(CallToolResult.model_validate(data), style, wrote=True)
    elif data is None:
        result = ToolResult(["Success. The result is not available."], style, wrote=True)
    else:
        result = RowsResult(data, style, wrote=True)
    result.replayed = True
    return result
