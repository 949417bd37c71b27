import csv
import io
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from toolcrib import ToolError, ToolResult

QUERY = """SELECT 9007199254740993 AS big, 1.10 AS price, date '2030-01-02' AS day, '01234' AS zip, NULL::int AS gap,
           timestamptz '2030-01-02 10:00+02' AS at, '=1+1' AS "=sum", -5 AS owed, E'a,"b"\\nc' AS note, '' AS empty"""


async def test_arrow_has_exact_types(lab):
    [row] = (await lab.toolkit().call("sql", {"query": QUERY})).to_arrow().to_pylist()
    wanted = [2**53 + 1, Decimal("1.10"), date(2030, 1, 2), "01234", None, datetime(2030, 1, 2, 8, tzinfo=UTC)]
    assert list(row.values())[:6] == wanted
    assert ToolResult.from_rows([]).to_arrow().num_rows == 0


def test_csv_keeps_text_as_text(lab, toolcrib):
    written = lab.toolkit().call_sync("sql", {"query": QUERY}).to_csv()
    assert written.splitlines()[1].startswith('9007199254740993,1.10,"2030-01-02","01234",,')
    [row] = csv.DictReader(io.StringIO(written, newline=""))
    assert list(row.items())[6:] == [("'=sum", "'=1+1"), ("owed", "-5"), ("note", 'a,"b"\nc'), ("empty", "")]
    assert toolcrib("call", lab.url, "sql", f"query={QUERY}", "--csv").out == written


def test_values_of_what_is_not_rows():
    assert [ToolResult.from_text(text).values for text in ("1.10", '["a"]', "OK")] == [
        [Decimal("1.10")],
        [["a"]],
        ["OK"],
    ]
    for export in (ToolResult.to_csv, ToolResult.to_arrow):
        with pytest.raises(ToolError, match="not a JSON object"):
            export(ToolResult.from_text("OK"))
