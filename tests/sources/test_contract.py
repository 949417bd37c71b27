"""What a caller is told, on each kind of source, beside what the database itself holds."""

import json
import logging
import time

import pytest

from toolcrib import OutcomeUnknownError, ToolcribError, ToolError, answer

AWKWARD = ['Zoë <b>&"\\ \u2028 😀', "unexpected EOF", " ", "x' (SQLSTATE 08006)"]


def only(*kinds):
    return pytest.mark.parametrize("source", kinds, indirect=True)


linked = only("postgresql", "mariadb", "redis", "mongodb", "http")


@pytest.fixture
async def toolbox(source):
    async with source.lab.toolkit() as toolbox:
        yield toolbox


@pytest.fixture
def add(source, toolbox):
    def add(note, tool="add"):
        return toolbox.call(tool, {"data": json.dumps({"note": note})} if source.kind == "mongodb" else {"note": note})

    return add


@pytest.mark.parametrize("notes", [[], ["one"], [f"note {n}" for n in range(60)], AWKWARD], ids=len)
async def test_what_was_written_is_read_back(source, toolbox, add, notes):
    for note in notes:
        assert isinstance((await add(note)).rows, list)
    result = await toolbox.call("list")
    assert [value for row in result.rows for value in row.values()] == source.stored() == notes
    assert (result.text == "Success. No rows were returned.") == (not notes)


@pytest.mark.parametrize("note", ["bad", "bad status 403", "bad: unexpected EOF", "bad (SQLSTATE 57P01)"])
async def test_rejected_write_is_a_plain_failure_that_a_model_can_read(source, add, note):
    with pytest.raises(ToolError) as raised:
        await add(note, "reject" if source.kind == "redis" else "add")
    assert any(word in raised.value.for_model.lower() for word in ("constraint", "wrongtype", "validation", "422"))
    assert source.stored() == []


@linked
async def test_write_whose_link_is_cut_is_unknown(source, add):
    source.link.fatal = b"fatal"
    with pytest.raises(OutcomeUnknownError) as raised:
        await add("fatal")
    assert set(source.stored()) == {"fatal"}
    assert len(source.stored()) == 1 or source.kind == "redis"  # Toolbox's driver for Redis repeats it.
    assert "127.0.0.1" not in raised.value.for_model


@linked
async def test_database_that_is_down_is_an_error_whose_address_only_the_log_has(source, toolbox, add, caplog):
    source.link.down()
    with caplog.at_level(logging.WARNING):
        said = await answer(toolbox.functions["list"], {})
    assert (said.failed, "127.0.0.1" in said.text, "toolbox_user" in said.text) == (True, False, False)
    assert str(source.link.port) in caplog.text
    with pytest.raises(OutcomeUnknownError if source.kind == "redis" else ToolError) as raised:
        await add("late")
    assert ("127.0.0.1" in raised.value.for_model, source.stored()) == (False, [])
    source.link.up()
    deadline = time.monotonic() + 10
    while (await answer(toolbox.functions["list"], {})).failed:
        assert time.monotonic() < deadline


@only("postgresql", "mariadb", "sqlite")
async def test_statement_that_changes_nothing_does_not_read_as_a_change(toolbox):
    assert "does not show whether it changed" in (await toolbox.call("run", {"query": "DELETE FROM jottings"})).text


@only("postgresql", "mariadb", "sqlite")
async def test_sql_error_that_quotes_a_status_is_a_plain_failure(source, way):
    async with source.lab.toolkit(way) as toolbox:
        with pytest.raises(ToolError, match="status 403"):
            await toolbox.call("run", {"query": 'SELECT * FROM "status 403"'})


@only("postgresql")
@pytest.mark.parametrize("cell", ["""'{"n":1e400}'::jsonb""", "'nan'::float"])
async def test_stored_row_that_cannot_be_returned_is_no_plain_failure(source, toolbox, cell):
    with pytest.raises(OutcomeUnknownError):
        _ = (await toolbox.call("run", {"query": f"INSERT INTO jottings VALUES ('x') RETURNING {cell}"})).rows
    assert source.stored() == ["x"]


@only("http")
@pytest.mark.parametrize("note", ["slow", "500", "502", "504"])
async def test_request_that_an_api_took_is_unknown(source, add, note):
    with pytest.raises(OutcomeUnknownError) as raised:
        await add(note)
    assert (source.stored(), "127.0.0.1" in raised.value.for_model) == ([note], False)


@only("redis")
async def test_redis_failures_are_errors_but_a_missing_key_is_not(source, toolbox, add):
    assert (await toolbox.call("get", {"note": "missing"})).rows == []
    with pytest.raises(ToolError, match="WRONGTYPE"):
        await toolbox.call("get", {"note": "hash"})
    with pytest.raises(OutcomeUnknownError, match=r"in part.*WRONGTYPE"):
        await add("first", "half")
    source.client.config_set("maxmemory", 1)
    try:
        with pytest.raises(ToolError, match="OOM"):
            await add("second")
    finally:
        source.client.config_set("maxmemory", 0)
    assert source.stored() == ["first"]


@only("mongodb")
async def test_mongodb_finding_nothing_is_no_failure(toolbox):
    assert [(await toolbox.call(tool)).rows for tool in ("first", "wipe")] == [[], []]


@only("mongodb")
async def test_mongodb_failures_that_leave_documents_are_unknown(source, toolbox, add):
    data = {"failCommands": ["insert"], "writeConcernError": {"code": 64, "errmsg": "waiting"}}
    source.client.admin.command("configureFailPoint", "failCommand", mode={"times": 1}, data=data)
    with pytest.raises(OutcomeUnknownError, match="write concern"):
        await add("first")
    with pytest.raises(OutcomeUnknownError) as raised:
        await toolbox.call("add-many", {"data": '[{"note": "second"}, {"note": "bad"}]'})
    assert (source.stored(), "failed validation" in raised.value.for_model) == (["first", "second"], True)


@only("mongodb")
async def test_aggregate_that_writes_is_not_sent_again(source, toolbox, add):
    await add("first")
    source.link.fatal = b"$merge"
    with pytest.raises(ToolcribError) as raised:
        await toolbox.call("copy")
    assert (source.stored(), "Nothing was changed" in raised.value.for_model) == (["first", "copy"], False)
