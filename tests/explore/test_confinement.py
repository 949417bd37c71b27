"""The SQL is a model's."""

import asyncio
from types import SimpleNamespace

import pytest

from tests.explore.conftest import FETCH, Exploring, table_in
from tests.support import lab as labs
from toolcrib import CallTimeoutError, MCPClient, ToolError


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM '{file}'",
        "SELECT * FROM read_text('{file}')",
        "SELECT * FROM glob('{folder}/*')",
        "SELECT * FROM query('SELECT * FROM read_csv(''{file}'')')",
        'WITH "{file}" AS (SELECT * FROM \'{file}\') SELECT * FROM "{file}"',
        "COPY {table} TO '{folder}/out.csv'",
        "EXPORT DATABASE '{folder}/out'",
        "ATTACH '{folder}/new.db'",
        "INSTALL httpfs",
        "LOAD httpfs",
        "SET enable_external_access = true",
        "PRAGMA version",
        "SELECT * FROM enable_logging(storage = 'stdout'), {table}",
        "SELECT * FROM duckdb_settings()",
        "SELECT * FROM information_schema.tables",
        "SELECT 1; DELETE FROM {table}",
        "SELECT 1; SELECT 2",
        "DELETE FROM {table}",
        "WITH gone AS (DELETE FROM {table} RETURNING *) SELECT count(*) FROM gone",
        "EXPLAIN ANALYZE DELETE FROM {table}",
        "DROP TABLE {table}",
        "SELECT email FROM {table}",
        "",
    ],
)
async def test_it_is_refused_and_nothing_changes(exploring, tmp_path, sql):
    (file := tmp_path / "private.csv").write_text("a\nconfidential\n")
    explorer = exploring(hide_columns="email")
    table = await explorer.keep()
    with pytest.raises(ToolError) as raised:
        await explorer.query(sql.format(table=table, file=file, folder=tmp_path))
    assert ("confidential" in raised.value.for_model, list(tmp_path.iterdir())) == (False, [file])
    assert (await explorer.query(f"SELECT count(*) AS n FROM {table}")).rows == [{"n": 2000}]


@pytest.mark.parametrize("by", ["binding", "token", "role", "user_id", "visible", "toolkit"])
async def test_another_users_table_is_not_there(own_lab, issuer, by):
    needs = {"authRequired": ["login"]} if by in ("token", "role") else {}
    stays = labs.tool(
        "stays", "SELECT g, $1::text FROM generate_series(1, 900) g", labs.param("guest", default="-"), **needs
    )
    lab = own_lab([stays, labs.auth_service(issuer)])
    options = {
        "binding": {"bound_params": {"guest": lambda context: context.name}},
        "token": {"auth_token_getters": {"login": lambda context: issuer.token(context.name)}},
        "role": {"auth_token_getters": {"login": lambda context: issuer.token("app", role=context.name)}},
        "visible": {"visible": lambda tool, context: tool.name != "stays" or context.name == "alice"},
    }.get(by, {})
    hers = Exploring(lab.toolkit(explore=True, **options))
    his = Exploring(lab.toolkit(explore=True)) if by == "toolkit" else hers
    alice, bob = (SimpleNamespace(**{"user_id" if by == "user_id" else "name": name}) for name in ("alice", "bob"))
    table = table_in((await hers.toolkit.call("stays", context=alice, run_id="one")).text)
    assert (await hers.query(f"SELECT count(*) AS n FROM {table}", context=alice)).rows == [{"n": 900}]
    for sql in (f"FROM {table}", f"DESCRIBE {table}", "FROM nothing"):
        with pytest.raises(ToolError, match="There is no table") as raised:
            await his.query(sql, context=bob, run_id="one")
        assert "This run has" not in raised.value.for_model
    await hers.query(f"SELECT 1 FROM {table} LIMIT 1", context=alice)
    assert (await his.query("SHOW ALL TABLES", context=bob)).rows == []


async def test_client_that_hides_more_cannot_query_its_servers_table(exploring):
    table = await (explorer := exploring()).keep()
    with pytest.raises(ToolError, match="There is no table"):
        await MCPClient({"a": explorer.toolkit}, hide_columns="email").call("a_query_results", {"sql": f"FROM {table}"})


async def test_endless_join_ends_at_the_deadline_while_other_calls_go_on(exploring):
    table = await (explorer := exploring(timeout_seconds=3)).keep()
    joined = ", ".join(f"{table} t{n}" for n in range(5))
    endless = asyncio.create_task(explorer.query(f"SELECT sum(hash(t0.id, t1.id, t2.id, t3.id, t4.id)) FROM {joined}"))
    assert (await explorer.query(f"SELECT count(*) AS n FROM {table}")).rows == [{"n": 2000}]
    assert (await explorer.toolkit.call("rows", {"n": 1})).rows
    assert not endless.done()
    with pytest.raises(CallTimeoutError):
        await endless


@pytest.mark.parametrize(
    "sql", ["SELECT len(range(400000000))", "SELECT length(repeat('x', 3000000000))", "FROM range(100000000)"]
)
async def test_greedy_query_ends_at_its_limit(exploring, sql):
    table = await (explorer := exploring()).keep()
    with pytest.raises(ToolError, match=r"too much memory|too large"):
        await explorer.query(sql)
    assert (await explorer.query(f"SELECT count(*) AS n FROM {table}")).rows == [{"n": 2000}]


@pytest.mark.parametrize(("limit", "value"), [("MOST_BYTES", 100_000), ("KEEP_SECONDS", 0)])
async def test_table_that_has_gone_says_what_to_do(exploring, monkeypatch, limit, value):
    old = await (explorer := exploring()).keep(run_id="run")
    monkeypatch.setattr(f"toolcrib._explore.store.{limit}", value)
    new = await explorer.keep(run_id="run")
    with pytest.raises(ToolError, match="call the tool again") as raised:
        await explorer.query(f"FROM {old}", run_id="run")
    assert (new in raised.value.for_model) == (limit == "MOST_BYTES")


async def test_result_that_cannot_be_kept_is_cut(exploring, monkeypatch, caplog):
    monkeypatch.setattr("toolcrib._explore.explorer.MOST_CHARS", 1000)
    result = await exploring().toolkit.call(*FETCH)
    assert ("of 2,000 rows. A total over these would be wrong" in result.text, "not kept" in caplog.text) == (
        True,
        True,
    )
