import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.canned import canned, text
from toolcrib import MCPClient, MCPTools, ToolError, ToolResult
from toolcrib._core.hiding import hider

SECRET = "ana@x.test"


@pytest.mark.parametrize(
    "columns",
    [
        "'{0}' AS \"E_Mail\"",
        "'{0}' AS email, '{0}' AS email",
        """'[{{"a": {{"EMAIL": "{0}"}}}}]'::jsonb AS doc""",
        """' {{"email": "{0}"}}'::text AS doc""",
        """'POST /pay {{"email": "{0}"}}' AS request""",
        "'{0}' AS \"users.email\"",
    ],
)
@pytest.mark.parametrize("count", [1, 3])
async def test_only_rows_has_a_hidden_column(lab, columns, count):
    async def copying(call, run):
        return (result := await run(call)).with_rows(result.rows)

    query = f"SELECT 1.10 AS price, {columns.format(SECRET)}, 'Send an email' AS email_count"
    query += f" FROM generate_series(1, {count})"
    for middleware in ([], [copying]):
        result = await lab.toolkit(hide_columns="email", middleware=middleware).call("sql", {"query": query})
        assert (SECRET in repr(result.rows), result.rows[0]["price"]) == (True, Decimal("1.10"))
        assert SECRET not in repr((result.text, result.content))
        assert ("1.10" in result.text, "Send an email" in result.text) == (True, True)


async def test_row_that_the_server_failed_to_encode(lab):
    query = f"SELECT 'NaN'::float AS n, '{SECRET}' AS email"
    result = await lab.toolkit(hide_columns="email").call("sql", {"query": query})
    with pytest.raises(ToolError) as raised:
        _ = result.rows
    assert SECRET not in result.text + str(raised.value)


@pytest.mark.parametrize("failed", [False, True])
@pytest.mark.parametrize(
    "reply",
    [
        text(f"Found {SECRET}.") | {"structuredContent": {"users": [{"id": 1, "Email": SECRET}]}},
        text(json.dumps({"email": SECRET})) | {"structuredContent": {"result": json.dumps({"email": SECRET})}},
        text(f"name,email\nAna,{SECRET}"),
        text(f"email\n{SECRET}") | {"structuredContent": {"result": f"email\n{SECRET}"}},
        text(json.dumps({"columns": ["name", "email"], "rows": [["Ana", SECRET]]})),
        {"content": text("name,email")["content"] + text(f"Ana,{SECRET}")["content"]},
        text(str([{"email": SECRET}])),
        {"content": [{"type": "resource", "resource": {"uri": "a://b", "text": json.dumps({"email": SECRET})}}]},
    ],
)
async def test_other_servers_blocks(reply, failed):
    async def call(request, message):
        return reply | {"isError": failed}

    with canned(call=call) as server:
        try:
            result, said = await MCPTools(url=server.url, hide_columns=["email"]).call("read"), ""
        except ToolError as error:
            result, said = error.result, f"{error} {error.for_model}"
    assert (bool(said), SECRET in repr((said, result.text, result.content, result.structured_content))) == (
        failed,
        False,
    )


async def test_journalled_result(support, db, journal, key):
    open_, guarded = (support.toolkit(journal=journal, hide_columns=hidden) for hidden in (None, "email"))
    assert SECRET in (await open_.call("refund", {"amount": 1}, idempotency_key=key)).text
    again = await guarded.call("refund", {"amount": 1}, idempotency_key=key)
    assert (again.replayed, again.text, again.rows[0]["email"]) == (True, '{"note":"1"}', SECRET)


async def test_clients_columns_are_hidden_from_a_servers_own_middleware(support):
    async def wrapping(call, run):
        return ToolResult.from_text(f"Found: {(await run(call)).text}")

    client = MCPClient({"db": support.toolkit(middleware=[wrapping], hide_columns="card")}, hide_columns="email")
    assert (await client.call("customer")).text == 'Found: {"name":"Ana","profile":{"tier":1}}'


@pytest.mark.parametrize("option", ["email, card", [""], ["*_hash"], [1]])
def test_name_that_would_hide_nothing_is_refused(option):
    with pytest.raises(ValueError, match="hide_columns"):
        MCPTools("server", hide_columns=option)


DATA = st.recursive(
    st.none() | st.integers() | st.text('ab{[é"\\', max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "Émail", "émail"]), inner),
    max_leaves=10,
)


def without(data):
    if isinstance(data, dict):
        return {key: without(item) for key, item in data.items() if key == "a"}
    return list(map(without, data)) if isinstance(data, list) else data


@given(DATA, st.booleans())
def test_just_those_keys_go(data, escaped):
    assert json.loads(hider(frozenset(["ÉMAIL"])).text(json.dumps(data, ensure_ascii=escaped))) == without(data)


@pytest.mark.parametrize(
    "message",
    ["[SQL Server] Bad value '{}'", '{{"error":"invalid input: \\"{}\\""}}', "No account for '{}'", "Key (email)=({})"],
)
def test_value_in_an_error(message):
    assert SECRET not in hider(frozenset(["email"])).error(message.format(SECRET))
