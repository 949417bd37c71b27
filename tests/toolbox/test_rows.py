import json
import pickle
from dataclasses import dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from typing import NotRequired, TypedDict

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolcrib import ResponseTooLargeError, ToolError


@pytest.fixture(scope="module")
def sql(lab):
    with lab.toolkit(toolsets="query") as toolbox:
        yield lambda query: toolbox.call_sync("sql", {"query": query})


def table(text):
    count, _, rows = text.partition("\n")
    assert count == f"{rows.count(chr(10))} rows:"
    return uncounted(rows)


def uncounted(text):
    header, *lines = (json.loads(line, parse_float=Decimal) for line in text.split("\n"))
    return [dict(zip(header, cells, strict=True)) for cells in lines]


async def test_rows_have_one_shape_for_any_count(lab, way, db):
    async with lab.toolkit(way, toolsets="query") as toolbox:
        results = {n: await toolbox.call("rows", {"n": n}) for n in (0, 1, 2, 100)}
        update = await toolbox.call("touch")
    for n, result in results.items():
        assert result.rows == [{"id": i, "name": f"row {i}"} for i in range(1, n + 1)]
        assert [block.type for block in result.content] == ["text"] * n
        assert not result.truncated
    assert results[0].text == "Success. No rows were returned."
    assert update.text == "The call ran and returned no rows. That does not show whether it changed any."
    assert results[1].text == '{"id":1,"name":"row 1"}'
    assert results[2].text == '2 rows:\n["id","name"]\n[1,"row 1"]\n[2,"row 2"]'


async def test_json_format_gives_the_servers_blocks(lab):
    async with lab.toolkit(toolsets="read", result_format="json") as toolbox:
        assert (await toolbox.call("rows", {"n": 2})).text == '{"id":1,"name":"row 1"}\n{"id":2,"name":"row 2"}'


async def test_sql_error_is_raised(lab, way):
    async with lab.toolkit(way, toolsets="query") as toolbox:
        with pytest.raises(ToolError, match="division by zero") as caught:
            await toolbox.call("sql", {"query": "SELECT 1/0"})
    assert "division by zero" in caught.value.result.text
    assert caught.value.for_model.startswith("Error: ")
    assert pickle.loads(pickle.dumps(caught.value)).result.text == caught.value.result.text


async def test_cells_survive_in_rows_and_text(lab, way):
    cells = {
        "big": 2**53 + 1,
        "exact": Decimal("123456789012345.678901234567890"),
        "nothing": None,
        "empty": "",
        "prose": 'say "hi"\nZürich <&> \\u0026',
    }
    query = (
        "SELECT 9007199254740993 AS big, 123456789012345.678901234567890 AS exact, NULL AS nothing, '' AS empty, "
        "'say \"hi\"\nZürich <&> \\u0026' AS prose FROM generate_series(1, 2)"
    )
    async with lab.toolkit(way, toolsets="query") as toolbox:
        result = await toolbox.call("sql", {"query": query})
    assert result.rows == table(result.text) == [cells, cells]
    assert "123456789012345.678901234567890" in result.text
    assert "Zürich <&>" in result.text


TEXTS = st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]), max_size=12)
CELLS = st.none() | TEXTS | st.sampled_from(["\\u003c", "\\\\<", '"]\n["', 'T00:00:00Z"', "{{.x}}", "\u2028"])


@settings(max_examples=80)
@given(st.lists(st.tuples(CELLS, st.integers(-(10**30), 10**30)), min_size=2, max_size=6), st.booleans())
def test_any_cells_round_trip(sql, pairs, same_name):
    def literal(text):
        return "NULL" if text is None else f"convert_from('\\x{text.encode().hex()}', 'utf8')"

    values = ", ".join(f"({literal(text)}, ({number})::numeric)" for text, number in pairs)
    result = sql(f"SELECT column1 AS a, column2 AS {'a' if same_name else 'a_2'} FROM (VALUES {values}) v")
    assert result.rows == table(result.text) == [{"a": text, "a_2": number} for text, number in pairs]


def test_columns_with_one_name_all_survive(sql):
    result = sql("SELECT 1 AS id, '{\"id\": 1.50}'::json AS id, 3 AS id_2, 4.10 AS id FROM generate_series(1, 2)")
    assert result.rows[0] == {"id": 1, "id_3": {"id": Decimal("1.5")}, "id_2": 3, "id_4": Decimal("4.10")}
    assert result.text.startswith('2 rows:\n["id","id_3","id_2","id_4"]\n[1,{"id":1.5},3,4.10]')


def test_any_column_name_heads_a_table(sql):
    result = sql('SELECT 1 AS "say ""hi""", 2.50 AS "a\\b", 3 AS "<é>", 4 FROM generate_series(1, 2)')
    assert result.rows == table(result.text) == [{'say "hi"': 1, "a\\b": Decimal("2.5"), "<é>": 3, "?column?": 4}] * 2


def test_only_a_column_of_midnights_shows_as_dates(sql):
    result = sql(
        "SELECT column1::date AS day, column2::timestamp AS moment FROM (VALUES "
        "(NULL, '2030-01-01'), ('2030-01-02', '2030-01-02 09:30')) v"
    )
    assert result.text == (
        '2 rows:\n["day","moment"]\n[null,"2030-01-01T00:00:00Z"]\n["2030-01-02","2030-01-02T09:30:00Z"]'
    )


@pytest.mark.parametrize("bad", [1, 2])
def test_row_that_the_server_failed_to_encode_is_never_skipped(sql, bad):
    result = sql(f"SELECT CASE g WHEN {bad} THEN 'NaN' ELSE g::float8 END AS x FROM generate_series(1, 3) g")
    with pytest.raises(ToolError, match=f"Row {bad} .*fail to marshal"):
        _ = result.rows
    assert "fail to marshal" in result.text.split("\n")[bad]


class Model(pydantic.BaseModel):
    day: date
    rate: Decimal


@dataclass
class Plain:
    day: date
    rate: Decimal


class Typed(TypedDict):
    day: date
    rate: Decimal
    note: NotRequired[str]


@pytest.mark.parametrize("kind", [Model, Plain, Typed])
def test_rows_convert_to_the_callers_type(sql, kind):
    result = sql("SELECT '2030-01-02'::date AS day, 99.90 AS rate")
    assert result.rows_as(kind) == [kind(day=date(2030, 1, 2), rate=Decimal("99.90"))]


async def test_many_rows_give_bounded_text_and_whole_rows(lab):
    async with lab.toolkit(toolsets="read") as toolbox:
        result = await toolbox.call("rows", {"n": 100_000})
    *lines, note = result.text.split("\n")
    assert result.truncated
    assert 49_900 < len(result.text) <= 50_000
    assert note == f"[Showing {len(lines) - 1:,} of 100,000 rows. A total over these would be wrong. Narrow the query.]"
    assert uncounted("\n".join(lines)) == result.rows[: len(lines) - 1]
    assert len(result.rows) == 100_000


@settings(max_examples=60)
@given(st.integers(1, 400), st.none() | st.integers(200, 6000), st.sampled_from(["table", "json"]))
def test_text_is_whole_or_says_what_was_cut(lab, count, limit, form):
    with lab.toolkit(toolsets="read", max_result_chars=limit, result_format=form) as toolbox:
        result = toolbox.call_sync("rows", {"n": count})
    shown = result.text.count('"row ')
    assert limit is None or len(result.text) <= limit
    assert result.truncated == (shown < count)
    assert (f"[Showing {shown} of {count} rows." in result.text) == result.truncated


@pytest.mark.parametrize("count", [1, 3])
def test_huge_cell_never_reads_as_no_rows(sql, count):
    result = sql(f"SELECT repeat('x', 200000) AS essay FROM generate_series(1, {count})")
    assert len(result.text) == 50_000
    assert "xxxx" in result.text
    assert f"[Showing part of row 1 of {count}," in result.text
    assert len(result.rows[-1]["essay"]) == 200_000


async def test_five_mebibytes_arrive(lab, way):
    async with lab.toolkit(way, toolsets="query") as toolbox:
        result = await toolbox.call("sql", {"query": "SELECT repeat('x', 5 * 1024 * 1024) AS essay"})
    assert len(result.rows[0]["essay"]) == 5 * 2**20


async def test_reply_past_the_limit_is_refused_and_the_next_call_works(lab, way):
    async with lab.toolkit(way, toolsets="read", max_response_bytes=100_000) as toolbox:
        with pytest.raises(ResponseTooLargeError, match="100,000 bytes"):
            await toolbox.call("rows", {"n": 20_000})
        assert len((await toolbox.call("rows", {"n": 2})).rows) == 2


@pytest.mark.parametrize(
    ("literal", "kind", "text"),
    [
        ("09:30", "time", "09:30:00"),
        ("23:59:01.25", "time", "23:59:01.25"),
        ("00:00:10", "time", "00:00:10"),
        ("1 year 2 days 3 hours", "interval", "P12M2DT3H"),
        ("1 month -90.5 seconds", "interval", "P1MT-1M-30.5S"),
        ("3 days -1 hour", "interval", "P2DT23H"),
        ("0", "interval", "PT0S"),
        ("[1,5]", "int4range", "[1,6)"),
        ("(,2.50]", "numrange", "(,2.50]"),
        ("empty", "int4range", "empty"),
        ("[2030-01-02,2030-01-05)", "daterange", "[2030-01-02T00:00:00Z,2030-01-05T00:00:00Z)"),
        ("1010000011", "varbit", "1010000011"),
    ],
)
def test_drivers_own_objects_become_text_that_postgresql_takes_back(sql, literal, kind, text):
    result = sql(f"SELECT '{literal}'::{kind} AS a, ARRAY['{literal}'::{kind}] AS b FROM generate_series(1, 2)")
    assert result.rows == table(result.text) == [{"a": text, "b": [text]}] * 2
    assert sql(f"SELECT '{text}'::{kind} = '{literal}'::{kind} AS same").rows == [{"same": True}]


def test_times_and_intervals_convert(sql):
    @dataclass
    class Shift:
        starts: time
        lasts: timedelta

    spans = "unnest('{1 day 02:00,-1 day -02:00,1 day -02:00,-2 days +01:00}'::interval[])"
    result = sql(f"SELECT '09:30'::time AS starts, {spans} AS lasts")
    assert result.rows_as(Shift) == [Shift(time(9, 30), timedelta(hours=hours)) for hours in (26, -26, 22, -47)]


def test_text_that_looks_like_a_drivers_object_stays(sql):
    text = '[{"Microseconds":1,"Valid":true}]'
    assert sql(f"SELECT '{text}' AS a, '1:00'::time AS b").rows == [{"a": text, "b": "01:00:00"}]
    assert sql('SELECT 1 AS "Microseconds", true AS "Valid"').rows == [{"Microseconds": 1, "Valid": True}]
