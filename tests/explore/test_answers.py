"""A query over a kept result gives what the database itself would."""

import json
import subprocess
import sys
from datetime import date, datetime
from decimal import Decimal

import pytest

from tests.explore.conftest import FETCH, table_in
from tests.policy.ways import WAYS, play
from tests.server.serving import running
from tests.support.canned import canned, text
from toolcrib import MCPClient, MCPServer, MCPTools, ToolError

GENERATED = """
SELECT setseed({seed});
DROP TABLE IF EXISTS sales, shops;
CREATE TABLE sales AS SELECT g AS id, (random() * 200)::int AS shop,
    CASE WHEN random() < 0.9 THEN round((random() * 2e7 - 1e7)::numeric, (g % 5)::int) END AS amount,
    CASE WHEN g > 50 THEN 9007199254740993 + (random() * 1e6)::bigint END AS big,
    date '1999-12-01' + (random() * 9000)::int AS day,
    CASE WHEN random() < 0.9 THEN timestamptz '2030-03-30 00:00+02' + random() * interval '3 days' END AS sold,
    lpad((random() * 40)::int::text, 5, '0') AS postcode, random() < 0.5 AS paid
FROM generate_series(1, 3000) g;
CREATE TABLE shops AS SELECT g AS shop, 'région ' || g % 7 AS region, 'Shop "' || g || '" & <co>' AS name
FROM generate_series(1, 190) g;
"""
QUESTIONS = [
    "SELECT sum(amount) AS a, sum(big) AS b, count(amount) AS c, count(*) AS d, max(big) AS e FROM {sales}",
    "SELECT postcode, paid, sum(amount * amount) AS a, min(day) AS b FROM {sales} GROUP BY 1, 2 ORDER BY 1, 2",
    "SELECT id, big, amount, sold FROM {sales} ORDER BY sold DESC NULLS LAST LIMIT 7",
    "SELECT extract(hour FROM sold AT TIME ZONE 'Europe/Zurich') h, count(*) AS n FROM {sales} GROUP BY 1 ORDER BY 1",
    "SELECT region, max(name) AS n, sum(amount) AS a FROM {sales} LEFT JOIN {shops} USING (shop) GROUP BY 1 ORDER BY 1",
    "SELECT count(*) AS n FROM {sales} WHERE big % 2 = 1 AND day >= '2010-01-01' AND sold < '2030-03-31 01:00+01'",
]


def as_python(value, like):
    return type(like).fromisoformat(value) if isinstance(like, date | datetime) else value


@pytest.mark.parametrize("seed", [0.1, 0.7])
async def test_answers_are_postgresqls_own(own_lab, database_env, db, seed):
    db.execute(GENERATED.format(seed=seed))
    lab = own_lab(env=database_env | {"TZ": "Europe/Zurich"})  # So that its timestamps have two offsets.
    async with lab.toolkit(explore=True) as toolbox:
        kept = [await toolbox.call("sql", {"query": f"SELECT * FROM {name}"}) for name in ("sales", "shops")]
        for question in QUESTIONS:
            sql = question.format(sales=table_in(kept[0].text), shops=table_in(kept[1].text))
            rows = (await toolbox.call("query_results", {"sql": sql})).rows
            wanted = db.execute(question.format(sales="sales", shops="shops")).fetchall()
            assert [
                tuple(map(as_python, row.values(), like, strict=True)) for row, like in zip(rows, wanted, strict=True)
            ] == wanted


@pytest.mark.parametrize("way", WAYS)
async def test_every_way_in(lab, model, issuer, way):
    def total(replies):
        return "query_results", {"sql": f"SELECT sum(paid) AS total FROM {table_in(replies[0])}"}

    options = {"toolsets": "query", "explore": True, "hide_columns": "email"}
    seen = await play(way, lab.url, options, "alice", [FETCH, total, ("rows", {"n": 1})], model=model, issuer=issuer)
    assert seen.replies[1:] == ['{"total":2201100.00}', '{"id":1,"name":"row 1"}']
    assert (seen.replies[0][:10], len(seen.replies[0]) < 600, "x.test" in seen.everything) == (
        "2,000 rows",
        True,
        False,
    )


async def test_profile(exploring):
    result = await exploring().toolkit.call(*FETCH)
    assert (result.truncated, len(result.rows)) == (True, 2000)
    assert result.text.splitlines()[1:9] == [
        "Columns:",
        "id BIGINT: 1 to 2000",
        'city VARCHAR: 3 distinct, "city 1" x667, "city 2" x667, "city 0" x666',
        "paid DECIMAL(38,2): 1.10 to 2200.00",
        "email VARCHAR: 2000 distinct",
        "The first 3 rows:",
        '["id","city","paid","email"]',
        '[1,"city 1",1.10,"1@x.test"]',
    ]


@pytest.mark.parametrize(
    ("usual", "last", "kind", "read"),
    [
        ("1", "1.5", "DECIMAL(38,1)", Decimal("1.5")),
        ("1", "18446744073709551616", "DECIMAL(38,0)", 2**64),
        ("1", "9" * 40, "VARCHAR", "9" * 40),
        ("1.5", "1e+300", "DOUBLE", Decimal("1e300")),
        ("1.5", "0.30000000000000004", "DOUBLE", Decimal("0.30000000000000004")),
        ("123456789012.12345678", "0.00000001", "DECIMAL(38,8)", Decimal("0.00000001")),
        ("1.10", '"n/a"', "VARCHAR", "n/a"),
        ('"a"', "1.10", "VARCHAR", "1.10"),
        ('"12345"', '"01234"', "VARCHAR", "01234"),
        ("null", "true", "BOOLEAN", True),
        ("null", "null", "VARCHAR", None),
        ('"2030-01-01"', '"2030-13-45"', "VARCHAR", "2030-13-45"),
        ('"2030-01-01T00:00:00Z"', '"2030-01-01T10:00:00+02:00"', "TIMESTAMPTZ", "2030-01-01 08:00:00+00"),
        ('"09:30:00"', '"10:00:00.5"', "TIME", "10:00:00.5"),
        ("[1]", '{"a":1.10}', "JSON", '{"a":1.10}'),
        ('"a"', '"\\u0000\\n\\u2028\'"', "VARCHAR", "\0\n\u2028'"),
    ],
)
async def test_type_comes_from_every_row(usual, last, kind, read):
    async def call(request, message):
        return text("[" + ",".join(f'{{"n":{n},"a":{last if n == 2500 else usual}}}' for n in range(2501)) + "]")

    with canned(call=call) as server:
        async with MCPTools(url=server.url, explore=True) as tools:
            profile = (await tools.call("read")).text
            found = await tools.call("query_results", {"sql": f"SELECT a FROM {table_in(profile)} WHERE n = 2500"})
    assert (f"\na {kind}:" in profile, found.rows) == (True, [{"a": read}])


async def test_odd_and_repeated_names(exploring):
    explorer = exploring()
    table = await explorer.keep(
        'SELECT g AS id, 2 AS id, 3 AS "ID", 4 AS "a ""b""; --?", 5 AS "order" FROM generate_series(1, 2500) g'
    )
    [row] = (await explorer.query(f"SELECT *, id FROM {table} WHERE id = 2500 AND 'Zürich; é' > ''; -- Last.")).rows
    assert row == {"id": 2500, "id_2": 2, "ID_3": 3, 'a "b"; --?': 4, "order": 5, "id_3": 2500}
    with pytest.raises(ToolError) as raised:
        await explorer.query(f"SELECT nope FROM {table}")
    assert raised.value.for_model.endswith('ID_3 BIGINT, "a ""b""; --?" BIGINT, "order" BIGINT')


async def test_wide_result_has_a_short_profile_and_a_querys_result_is_cut(exploring):
    explorer, columns = exploring(), ", ".join(f"md5(g::text) AS a_rather_long_name_{n}" for n in range(300))
    profile = (await explorer.toolkit.call("sql", {"query": f"SELECT {columns} FROM generate_series(1, 20) g"})).text
    assert (len(profile) < 4000, "DESCRIBE" in profile) == (True, True)
    assert len((await explorer.query(f"DESCRIBE {table_in(profile)}")).rows) == 300
    many = await explorer.query("SELECT range AS n, 'nan'::double AS x FROM range(50000)")
    assert (len(many.text) <= 50_000, "of 50,000 rows" in many.text, many.rows[-1]) == (
        True,
        True,
        {"n": 49999, "x": "nan"},
    )


async def test_client_joins_two_servers(lab):
    async def call(request, message):
        return text(
            json.dumps({"rows": [{"id": n, "weight": 2} | ({"note": "a"} if n % 2 else {}) for n in range(500)]})
        )

    with canned(call=call) as server:
        servers = {"pg": lab.toolkit(toolsets="query", explore=True), "api": MCPTools(url=server.url)}
        async with MCPClient(servers, explore=True) as client:
            a, b = [table_in((await client.call(*call)).text) for call in (FETCH, ["api_read"])]
            sql = f"SELECT sum(paid * weight) AS x, count(note) AS n FROM {a} JOIN {b} USING (id)"
            assert (await client.call("query_results", {"sql": sql})).rows == [{"x": 274450, "n": 250}]


async def test_another_servers_rows_are_counted_when_cut_and_whole_through_a_gateway():
    async def call(request, message):
        return text(json.dumps([{"id": n} for n in range(9000)]))

    with canned(call=call) as server:
        assert "9,000 rows. A total over these would be wrong" in (await MCPTools(url=server.url).call("read")).text
        gateway = MCPServer("gateway", toolkits=[MCPTools(url=server.url, explore=True)])
        async with running(gateway) as url, MCPTools(url=url) as tools:
            result = await tools.call("read")
    assert (len(result.rows), result.text[:10]) == (9000, "9,000 rows")


def test_through_the_command_and_with_no_duckdb_in_the_callers_process(lab):
    program = f"""
import re, sys, toolcrib
with toolcrib.MCPToolbox({lab.url!r}, "read", explore=True) as toolbox:
    assert "result_" in toolbox.call_sync("rows", {{"n": 999}}).text and "duckdb" not in sys.modules
with toolcrib.MCPTools([sys.executable, "-m", "toolcrib", "serve", {lab.url!r}, "--tool=rows", "--explore"]) as tools:
    table = re.search(r"result_\\w+", tools.call_sync("rows", {{"n": 999}}).text)[0]
    print(tools.call_sync("query_results", {{"sql": f"SELECT sum(id) AS n FROM {{table}}"}}).text)
"""
    done = subprocess.run([sys.executable, "-W", "error", "-c", program], capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ('{"n":499500}\n', "")
