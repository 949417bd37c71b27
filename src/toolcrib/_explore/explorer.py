"""One toolkit's `explore`: a middleware that keeps large results, and the tool that queries them."""

import asyncio
import logging
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from dataclasses import replace
from importlib.util import find_spec
from secrets import token_hex
from typing import Any

from .._core.errors import ArgumentError, CallTimeoutError, SelectionError, ToolcribError, ToolError, missing_extra
from .._core.names import exposed_name
from .._core.result import Style, ToolResult
from .._core.rows import RowsResult, with_distinct_columns
from .._core.schema import as_sent
from .._core.tool import Call, Middleware, Run, Tool, Visible, user_of
from .._core.toolkit import Toolkit
from .._journal.journal import Journal
from .._journal.store import canonical
from .store import STORE, Table
from .workers import workers

logger = logging.getLogger("toolcrib")

COMFORTABLE_CHARS = 4000
FIRST_ROWS = 3
MOST_CHARS = 128 * 2**20
LONGEST_SQL = 100_000

_TABLE = re.compile(r"result_[0-9a-f]{12}")
_DESCRIPTION = (
    "Run one DuckDB SELECT on large results that other tools have kept as tables named result_... "
    "Use it for exact totals, counts, groups, joins and look-ups."
)
_PARAMETERS = {"type": "object", "properties": {"sql": {"type": "string"}}, "required": ["sql"]}


class Explorer:
    def __init__(
        self,
        toolkit: Toolkit,
        prefix: str | None,
        middleware: tuple[Middleware, ...],
        visible: Visible | None,
        style: Style,
    ) -> None:
        if find_spec("duckdb") is None:
            raise missing_extra("duckdb", "explore")
        self._toolkit, self._owner = toolkit, object()
        name, hints = exposed_name(prefix, "query_results"), frozendict({"readOnlyHint": True})
        details = name, "query_results", _DESCRIPTION, _PARAMETERS, hints, False
        self._tool = Tool(
            *details, self._query, _middleware=middleware, _style=style, _journal=Journal(), _visible=visible
        )

    def __reduce__(self) -> Any:
        return getattr, (self._toolkit, "_explorer")

    def around(self, tools: Mapping[str, Tool], seconds: float) -> Mapping[str, Tool]:
        """Return the tools with their large results kept, after all their middleware, and with the one that queries."""
        if (name := self._tool.name) in tools:
            raise SelectionError(f"explore adds the tool {name!r}, and there is one already. Exclude that.")
        self._seconds = seconds
        limits = [limit for tool in tools.values() if (limit := tool._style.limit)]
        self._tool = replace(self._tool, _style=self._tool._style._replace(limit=min(limits, default=None)))
        keeping = {name: replace(tool, _middleware=(self._keep, *tool._middleware)) for name, tool in tools.items()}
        return frozendict(keeping | {name: self._tool} if tools else {})

    async def _keep(self, call: Call, run: Run) -> ToolResult:
        result = await run(call)
        large = len(result.text) > COMFORTABLE_CHARS or result.truncated
        if not large or call.tool._heart._identify is None or not self._tool.visible_to(call.context):
            return result
        try:
            async with asyncio.timeout(self._seconds):
                return await self._kept(call, result)
        except (ToolcribError, TimeoutError, OSError) as error:  # The tool has run, so its result must stand.
            logger.warning("The result of %r was not kept: %s", call.tool.name, str(error) or "it took too long")
            return result

    async def _kept(self, call: Call, result: ToolResult) -> ToolResult:
        rows = _as_rows(result)
        if rows is None or len(rows._texts) <= (1 if result.truncated else FIRST_ROWS):
            return result
        identity, name = await _identity(call.tool, call.context), f"result_{token_hex(6)}"
        if identity != await _identity(call.tool, call.context):
            raise ToolError("its providers give other values each time, so no query could be known as its caller's")
        outcome, answer = await self._ask("keep", name, await _chunks(rows), [name])
        if outcome != "ok":
            raise ToolError(answer[:200])
        columns, lines = answer
        STORE.add(name, Table(self._owner, call.tool, identity, call.run_id, columns))
        kept = copy(result)
        kept._summary = self._profile(name, rows, lines)
        return kept

    def _profile(self, name: str, rows: ToolResult, columns: list[str]) -> str:
        head = (
            f"{len(rows._texts):,} rows, too many to show, are in the table {name}. "
            f"To count, total or search them, call {self._tool.name} with SQL on that table.\nColumns:\n"
        )
        listed = "\n".join(columns)
        if len(listed) > (room := COMFORTABLE_CHARS * 2 // 3):
            listed = listed[:room].rpartition("\n")[0] + f"\n(For all {len(columns)} columns: DESCRIBE {name})"
        first = RowsResult(rows._shown(FIRST_ROWS), Style(None)).text
        sample = f"\nThe first {first}" * (len(first) < COMFORTABLE_CHARS // 3)
        # Without this last line, a small model selects from the tool's name.
        last = f"\nNext, call {self._tool.name} with sql: SELECT ... FROM {name} WHERE ..."
        return (head + listed + sample + last)[: rows._style.limit]

    async def _query(self, call: Call) -> ToolResult:
        sql = as_sent(call.tool.name, _PARAMETERS, call.arguments).get("sql")
        if not (isinstance(sql, str) and len(sql) <= LONGEST_SQL and "\0" not in sql):
            raise ArgumentError(f"{call.tool.name!r} needs 'sql', a query of up to {LONGEST_SQL:,} characters.")
        sql = sql.encode(errors="replace").decode()
        try:
            async with asyncio.timeout(self._seconds):
                tables = await self._own(_TABLE.findall(sql.lower()), call)
                outcome, answer = await self._ask("query", sql, tables, list(tables))
                if outcome == "unknown":
                    mine = list(await self._own(STORE.of_run(call.run_id)[-5:], call))
                    others = f"This run has {', '.join(mine)}. For other data" if mine else "It may have expired, so"
                    answer = (
                        f"There is no table {answer!r}. {others} call the tool again, and use the table that it names."
                    )
        except TimeoutError:
            raise CallTimeoutError(f"The query did not end within {self._seconds:g} s, so it was stopped.") from None
        if outcome != "ok":
            raise ToolError(answer, ToolResult([answer], call.tool._style._replace(hidden=frozenset())))
        return RowsResult(answer.decode().split("\n")[:-1], call.tool._style)

    async def _own(self, names: list[str], call: Call) -> dict[str, Any]:
        """Return the columns of those tables that this caller could have fetched just now."""
        tables = {}
        for name in dict.fromkeys(names):
            table = STORE.get(name)
            hides_enough = table and call.tool._style.hidden <= table.tool._style.hidden
            if table and table.owner is self._owner and hides_enough and table.tool.visible_to(call.context):
                with suppress(ToolcribError):
                    if await _identity(table.tool, call.context) == table.identity:
                        tables[name] = table.columns
        return tables

    async def _ask(self, method: str, name_or_sql: str, data: Any, tables: list[str]) -> tuple[str, Any]:
        return await workers(os.getpid()).ask(method, name_or_sql, data, frozenset(tables), self._seconds)


def _as_rows(result: ToolResult) -> ToolResult | None:
    with suppress(ToolcribError):
        return result if isinstance(result, RowsResult) else result.with_rows(result._listed_rows())
    return None


async def _identity(tool: Tool, context: Any) -> bytes:
    assert tool._heart._identify
    user = context if isinstance(context, str | int) else user_of(context)
    return canonical((await tool._heart._identify(context), str(user)))


async def _chunks(rows: ToolResult) -> list[bytes]:
    """Decode a little at a time, so that other calls go on. JSON has no raw NUL, so that can part the rows."""
    chunks, size, step = [], 0, 2000
    for start in range(0, len(rows._texts), step):
        part = RowsResult(rows._texts[start : start + step], rows._style)
        chunks.append("\0".join(with_distinct_columns(part._shown())).encode())
        if (size := size + len(chunks[-1])) > MOST_CHARS:
            raise ToolError(f"it is over {MOST_CHARS // 2**20} MiB")
        await asyncio.sleep(0)
    return chunks
