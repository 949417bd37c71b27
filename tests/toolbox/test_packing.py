"""Replies of sources that can't run here, built from what Toolbox's source sends, and replies that nothing sends."""

import json
from types import SimpleNamespace

import pytest
from aiohttp import web
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.background import serve
from tests.support.canned import AS_TOOLBOX
from toolcrib import MCPToolbox, OutcomeUnknownError, ToolcribError, ToolError

ROWS = [{"id": n, "name": "x" * 20} for n in range(30)]
TOOLS = [
    {"name": n, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": n == "read"}}
    for n in ("read", "write")
]


@pytest.fixture(scope="module")
def reply():
    """Returns the result of a call that gets these blocks."""
    canned = SimpleNamespace(result=None)

    async def handle(request):
        message = await request.json()
        result = {"tools": TOOLS, "_meta": AS_TOOLBOX} if message["method"] == "tools/list" else canned.result
        return web.json_response({"jsonrpc": "2.0", "id": message["id"], "result": result})

    with serve(handle) as url, MCPToolbox(url, max_result_chars=400, timeout_seconds=0.3) as toolbox:

        def call(tool, *texts, failed=False):
            canned.result = {"content": [{"type": "text", "text": text} for text in texts], "isError": failed}
            return toolbox.call_sync(tool)

        yield call


@pytest.mark.parametrize(
    "text", ['"The query returned 0 rows."', '"Query executed successfully and returned no content."', "null", "[]"]
)
def test_each_way_of_saying_no_rows(reply, text):
    assert (reply("read", text).rows, reply("read", text).text) == ([], reply("read").text)


def test_rows_in_one_block_are_rows(reply):
    packed, apart = reply("read", json.dumps(ROWS)), reply("read", *map(json.dumps, ROWS))
    assert (packed.rows, packed.text, "of 30 rows" in packed.text) == (ROWS, apart.text, True)


def test_values_that_are_not_rows_have_one_column(reply):
    assert reply("write", "2", "0", '"id"', '["a"]').rows == [{"value": each} for each in (2, 0, "id", ["a"])]


def test_one_row_with_a_repeated_column(reply):
    assert reply("read", '{"id":1,"id":2}').text == '{"id":1,"id_2":2}'


@pytest.mark.parametrize("count", [1, 2])
def test_cell_that_is_nested_too_deeply_still_has_text(reply, count):
    result = reply("read", *['{"a":' + "[" * 100_000 + "]" * 100_000 + "}"] * count)
    assert result.text.startswith('{"a":[[')
    with pytest.raises(ToolError, match="not a JSON object that can be read"):
        _ = result.rows


@pytest.mark.parametrize(
    "text",
    [
        "unable to execute query: ORA-03135: connection lost contact",
        'spanner: code = "Unknown", desc = "transaction outcome unknown"',
        "Connection lost during commit: read tcp 10.0.0.7:7687: i/o timeout",
        "gocql: no response received from cassandra within timeout period",
        "a wording that nobody has seen: ERROR: duplicate key (SQLSTATE 23505)",
    ],
)
def test_failure_in_a_wording_that_is_not_known_is_unknown_for_a_write(reply, text):
    with pytest.raises(OutcomeUnknownError) as write:
        reply("write", f"error processing request: {text}", failed=True)
    with pytest.raises(ToolError) as read:
        reply("read", f"error processing request: {text}", failed=True)
    assert all(text in str(raised.value) for raised in (write, read))
    assert "10.0.0.7" not in write.value.for_model + read.value.for_model


@pytest.mark.parametrize(
    "text",
    [
        "unable to execute query: mssql: Violation of PRIMARY KEY constraint 'PK_notes'.",
        "unable to execute query: ORA-00001: unique constraint (APP.NOTES_PK) violated",
        'unable to execute client: unable to parse row: spanner: code = "AlreadyExists", desc = "Row [1] exists"',
        "unable to execute query: googleapi: Error 400: Unrecognized name: nte, invalidQuery",
    ],
)
def test_plain_refusal_of_a_write_is_a_plain_failure(reply, text):
    with pytest.raises(ToolError) as raised:
        reply("write", f"error processing request: {text}", failed=True)
    assert raised.value.for_model.endswith(text)


def test_mysql_refusal_does_not_tell_a_model_the_login(reply):
    text = "Error 1142 (42000): INSERT command denied to user 'app'@'10.0.0.7' for table `notes`"
    with pytest.raises(ToolError, match="'app'") as raised:
        reply("write", f"error processing request: unable to execute query: {text}", failed=True)
    assert raised.value.for_model.endswith("denied to user (the tool's login) for table `notes`")


PIECES = ['{"a":', '{"a\\u0026":', "[", "]", "}", ",", '"', "1e999", "null", "\\", '"a":1', "é", " "]
PIECES += ['"error from executing command at index 0: ', "redis: nil", "ERR ", "error processing request: "]


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(["read", "write"]),
    st.lists(st.lists(st.sampled_from(PIECES), max_size=6).map("".join), max_size=3),
    st.booleans(),
)
def test_any_reply_gives_a_result_or_our_own_error(reply, tool, texts, failed):
    try:
        result = reply(tool, *texts, failed=failed)
        assert len(result.text) <= 400
        assert all(type(row) is dict for row in result.rows)
    except ToolcribError as error:
        assert error.for_model.startswith("Error: ") != isinstance(error, OutcomeUnknownError)  # noqa: PT017
