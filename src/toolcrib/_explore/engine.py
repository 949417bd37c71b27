"""What runs in a worker process: a DuckDB database that holds just the tables of one query.

DuckDB's own memory limit and interrupt don't reach inside a function such as `repeat` or `range`. A process's do.
"""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from functools import cache
from itertools import islice, takewhile
from typing import Any

import duckdb
import msgspec

from .._core import columns as typed
from .._core.cells import distinct_names, encoder
from .._core.columns import Column, quoted
from .workers import IDLE_SECONDS, receive, send

MOST_QUERY_BYTES = 2 * 2**30
MOST_RESULT_BYTES = 32 * 2**20
PROFILED_COLUMNS = 20
COMMONEST = 5

_TABLE_FUNCTIONS = {"generate_series", "json_each", "json_tree", "range", "unnest"}


class Refusal(Exception):
    """Its message is for a model."""


class Engine:
    def __init__(self) -> None:
        self._tables: dict[str, list[str]] = {}  # Each one's columns, as SQL declares them.
        self._database = self._connect()

    def keep(self, name: str, chunks: list[bytes]) -> tuple[list[Column], list[str]]:
        """Return the columns of these rows, and a line about each."""
        columns = typed.columns_of([row for chunk in chunks for row in chunk.split(b"\0")])
        self._load({name: columns})
        declared = self._tables[name]
        described = zip(declared, columns[:PROFILED_COLUMNS], strict=False)
        return columns, [f"{line}: {self._describe(name, each)}" for line, each in described] + declared[
            PROFILED_COLUMNS:
        ]

    def query(self, sql: str, tables: dict[str, list[Any]] | None) -> bytes:
        """Return a query's rows. Without `tables`, it is on those of the last request."""
        if tables is not None:
            self._load({name: [Column(*each) for each in columns] for name, columns in tables.items()})
        self._database.execute("BEGIN TRANSACTION READ ONLY")  # A SELECT may have a DELETE in its WITH.
        try:
            return self._rows(self._database.sql(self._checked(sql)))
        except duckdb.OutOfMemoryException, MemoryError:
            raise Refusal("The query needs too much memory. Filter or aggregate sooner.") from None
        except duckdb.Error as error:
            hint = " Cast to DOUBLE, if that is exact enough." * ("verflow" in str(error))
            known = "".join(f"\n{name} has: {', '.join(columns)[:2000]}" for name, columns in self._tables.items())
            raise Refusal(str(error).partition("\n\nLINE")[0][:1000] + hint + known) from None
        finally:
            self._database.execute("ROLLBACK")

    def _connect(self) -> duckdb.DuckDBPyConnection:
        return typed.connect(threads=1, memory_limit=f"{MOST_QUERY_BYTES // 2}B")

    def _load(self, tables: dict[str, list[Column]]) -> None:
        if self._tables:
            self._database.close()
            self._database = self._connect()
        self._tables = {name: [f"{_in_sql(c.name)} {c.type}" for c in columns] for name, columns in tables.items()}
        for name, columns in tables.items():
            typed.load(self._database, name, columns)

    def _checked(self, sql: str) -> duckdb.Statement:
        starts = [at for at, kind in duckdb.tokenize(sql) if kind != duckdb.token_type.comment]
        data = sql.encode()
        ends = takewhile(lambda at: data[at : at + 1] == b";", reversed(starts))
        sql = data[: min(ends, default=None)].decode()  # A comment after the last semicolon would break `project`.
        statements = self._database.extract_statements(sql)
        if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
            raise Refusal("Give exactly one SELECT statement. A PIVOT must list its values with IN.")
        [(text,)] = self._database.execute("SELECT json_serialize_sql(?)", [sql]).fetchall()
        if (tree := msgspec.json.decode(text))["error"]:
            raise Refusal("Give exactly one SELECT statement.")
        nodes = list(_nodes(tree))
        known = {*self._tables, *(each["key"].lower() for n in nodes for each in n.get("cte_map", {}).get("map", ()))}
        for node in nodes:
            if node.get("type") == "BASE_TABLE" and node["table_name"].lower() not in known:
                raise LookupError(node["table_name"][:100])
            if (
                node.get("type") == "TABLE_FUNCTION"
                and node["function"]["function_name"].lower() not in _TABLE_FUNCTIONS
            ):
                raise LookupError(node["function"]["function_name"][:100])
        return statements[0]

    def _rows(self, relation: duckdb.DuckDBPyRelation) -> bytes:
        """DuckDB's own JSON would write NaN, and round the decimals in a list."""
        names, rows = distinct_names(tuple(relation.columns)), bytearray()
        relation = relation.project(", ".join(_selected(n, kind.id) for n, kind in enumerate(relation.types, 1)))
        found = relation.iter_rows()
        while batch := list(islice(found, 2048)):
            rows += encoder.encode_lines([dict(zip(names, map(_cell, row), strict=True)) for row in batch])
            if len(rows) > MOST_RESULT_BYTES:
                raise Refusal("The query's result is too large. Aggregate it, or add a LIMIT.")
        return bytes(rows)

    def _describe(self, table: str, column: Column) -> str:
        name, ask = quoted(column.name), self._database.execute
        ranged = column.type not in ("VARCHAR", "JSON", "BOOLEAN")
        facts = f"min({name})::VARCHAR, max({name})::VARCHAR" if ranged else f"count(DISTINCT {name}), NULL"
        [(nulls, first, last)] = ask(f"SELECT count(*) - count({name}), {facts} FROM {table}").fetchall()
        said = f"{first} to {last}"
        if not ranged:
            common = f"SELECT {name}, count(*) FROM {table} WHERE {name} NOT NULL GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT ?"
            counts = [(value, n) for value, n in ask(common, [COMMONEST]).fetchall() if n > 1]
            said = ", ".join([f"{first} distinct", *(f"{_clipped(value)} x{n}" for value, n in counts)])
        return said + f", {nulls} null" * bool(nulls)


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from _nodes(child)


def _selected(number: int, kind: str) -> str:
    if kind.endswith(("int", "integer")) or kind in ("boolean", "decimal", "double", "float"):
        return f"#{number}"
    return f"#{number}::VARCHAR"


def _cell(value: Any) -> Any:
    if type(value) is float and value - value != 0:  # JSON has no NaN or infinity.
        return str(value)
    return msgspec.Raw(f"{value:f}".encode()) if type(value) is Decimal else value


def _clipped(value: Any) -> str:
    return encoder.encode(value[:30] + "..." if isinstance(value, str) and len(value) > 33 else value).decode()


def _in_sql(name: str) -> str:
    return name if name.isascii() and name.isidentifier() and name.lower() not in _keywords() else quoted(name)


@cache
def _keywords() -> set[str]:
    found = typed.connect().execute("SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category <> 'unreserved'")
    return {word for (word,) in found.fetchall()}


def _serve() -> None:
    with suppress(ImportError, ValueError):  # Windows has no such limit, and a lower one may be set already.
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MOST_QUERY_BYTES, MOST_QUERY_BYTES))
    engine = Engine()
    while True:
        with _ending_after(IDLE_SECONDS):
            method, arguments, seconds = receive(sys.stdin.buffer)
        with _ending_after(seconds + 1):  # In case the parent has died, and can't end it.
            try:
                answer = "ok", getattr(engine, method)(*arguments)
            except LookupError as error:
                answer = "unknown", str(error)
            except (Refusal, ValueError, RecursionError, duckdb.Error) as error:
                answer = "failed", str(error)[:20_000]
            send(sys.stdout.buffer, answer)


@contextmanager
def _ending_after(seconds: float) -> Iterator[None]:
    timer = threading.Timer(seconds, os._exit, [0])
    timer.daemon = True
    timer.start()
    yield
    timer.cancel()


if __name__ == "__main__":
    _serve()
