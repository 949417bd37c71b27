import asyncio
import json
import pickle
from dataclasses import replace
from datetime import date
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import lab as labs
from toolcrib import (
    ArgumentError,
    ConnectError,
    MCPClient,
    MCPToolbox,
    OutcomeUnknownError,
    RefusedError,
    ToolcribError,
    ToolError,
    ToolResult,
    answer,
)

INSERT = ("insert", {"note": "x"})


async def test_it_runs_outermost_first_and_once_around_the_retries(lab, proxy):
    order = []

    def mark(name):
        async def middleware(call, run):
            order.append(f"{name} {call.tool.name}")
            return await run(call)

        return middleware

    toolbox = lab.toolkit(url=proxy.url, toolsets="read", middleware=[mark("second"), mark("third")])
    async with MCPClient({"db": toolbox}, middleware=[mark("first")]) as client:
        proxy.faults = [503, 503]
        await client.call("db_rows", {"n": 1})
    assert (order, len(proxy.calls)) == (["first db_rows", "second rows", "third rows"], 3)


async def test_it_sees_no_bound_value_and_cannot_set_one(lab):
    calls = []

    async def meddle(call, run):
        calls.append(call)
        await run(call)
        return await run(replace(call, arguments={"guest": "bob"}))

    async with lab.toolkit(toolsets="read", bound_params={"guest": "ada"}, middleware=[meddle]) as toolbox:
        with pytest.raises(ArgumentError, match="no parameter 'guest'"):
            await toolbox.call("echo", {"note": "hi"}, context="s3cret", run_id="r1")
    (call,) = calls
    assert (call.arguments, call.context, call.run_id) == ({"note": "hi"}, "s3cret", "r1")
    assert "s3cret" not in repr(call)


async def crash(call, run):
    raise KeyError("s3cret")


async def forget_the_result(call, run):
    pass


async def swap_the_tool(call, run):
    return await run(replace(call, tool=replace(call.tool, name="other")))


@pytest.mark.parametrize("middleware", [crash, forget_the_result, swap_the_tool, lambda call, run: call])
async def test_broken_middleware_stops_the_call(lab, notes, caplog, middleware):
    async with lab.toolkit(toolsets="write", middleware=[middleware]) as toolbox:
        with pytest.raises(RefusedError, match=f"the middleware {middleware.__name__} ") as caught:
            await toolbox.call(*INSERT)
        said = await answer(toolbox.functions["insert"], '{"note": "x"}')
    assert (notes(), said.failed, caught.value.__context__) == ([], True, None)
    assert said.text == "Error: A check on this call failed, so it was stopped. Nothing was changed."
    assert middleware.__name__ in caplog.text
    assert "s3cret" not in caplog.text


@pytest.mark.parametrize("error", [KeyError(), RefusedError("No."), ConnectError("Down."), ToolError("Odd.")], ids=repr)
async def test_failure_after_a_write_never_says_that_nothing_changed(lab, notes, error):
    async def fail_afterwards(call, run):
        await run(call)
        raise error

    async with lab.toolkit(toolsets="write", middleware=[fail_afterwards]) as toolbox:
        with pytest.raises(OutcomeUnknownError, match="may have been applied"):
            await toolbox.call(*INSERT)
        with pytest.raises(type(error) if isinstance(error, ToolcribError) else RefusedError):
            await toolbox.call("echo", {"guest": "ada"})
    assert notes() == ["x"]


async def test_middlewares_own_timeout_or_retry_keeps_the_doubt(lab, proxy, db):
    async def impatient(call, run):
        async with asyncio.timeout(0.1):
            return await run(call)

    async def persistent(call, run):
        with pytest.raises(OutcomeUnknownError):
            await run(call)
        return await run(call)

    for middleware, faults in [(impatient, ["silence"]), (persistent, [502, 401])]:
        async with lab.toolkit(url=proxy.url, toolsets="write", middleware=[middleware]) as toolbox:
            proxy.faults = faults
            with pytest.raises(OutcomeUnknownError):
                await toolbox.call(*INSERT)


async def test_rejected_write_may_be_reworded(own_lab):
    async def reword(call, run):
        try:
            return await run(call)
        except ToolError:
            raise ToolError("That room is taken.") from None

    lab = own_lab([labs.tool("book", "SELECT 1/0", writes=True)])
    async with lab.toolkit(middleware=[reword]) as toolbox:
        assert (await answer(toolbox.functions["book"], {})).text == "Error: That room is taken."


async def test_every_view_follows_new_rows(lab):
    async def drop_names(call, run):
        result = await run(call)
        assert "row 1" in result.text
        return result.with_rows({"id": row["id"]} for row in result.rows)

    async with lab.toolkit(toolsets="read", middleware=[drop_names]) as toolbox:
        result = await toolbox.call("rows", {"n": 2})
    assert (result.rows, result.text) == ([{"id": 1}, {"id": 2}], '2 rows:\n["id"]\n[1]\n[2]')
    assert [block.text for block in result.content] == ['{"id":1}', '{"id":2}']


async def test_made_results_take_the_toolkits_limit_and_format(lab):
    made = ToolResult.from_rows([{"day": date(2030, 1, 2), "rate": Decimal("1.50")}] * 100)

    async def canned(call, run):
        return made

    async with lab.toolkit(toolsets="read", middleware=[canned], max_result_chars=200, result_format="json") as toolbox:
        result = await toolbox.call("rows")
    assert (result.truncated, len(result.rows), made.truncated) == (True, 100, False)
    assert result.text.startswith('{"day":"2030-01-02","rate":1.50}\n')


CELLS = st.none() | st.booleans() | st.integers() | st.text() | st.decimals(allow_nan=False, allow_infinity=False)


@given(st.lists(st.dictionaries(st.text(max_size=3), CELLS, max_size=3), max_size=4))
def test_any_rows_survive_and_read_as_text(rows):
    result = ToolResult.from_rows(rows)
    assert result.rows == rows == [json.loads(block.text, parse_float=Decimal) for block in result.content]
    assert result.text


def test_text_and_errors_need_only_their_words():
    assert ToolResult.from_text("Done.").text == "Done."
    error = pickle.loads(pickle.dumps(ToolError("No rooms.")))
    assert (str(error), error.for_model) == ("No rooms.", "Error: No rooms.")


@pytest.mark.parametrize(
    "mistake", [lambda: ToolResult.from_rows({"a": 1}), lambda: ToolResult.from_text([{"a": 1}])], ids=["rows", "text"]
)
def test_result_of_the_wrong_shape_is_refused(mistake):
    with pytest.raises(TypeError, match="must be a"):
        mistake()


@pytest.mark.parametrize("option", [crash, ["crash"]])
def test_option_must_be_a_list_of_functions(option):
    with pytest.raises(ValueError, match="list of async functions"):
        MCPToolbox("http://127.0.0.1:1", middleware=option)


async def test_rows_that_a_filter_cannot_read_do_not_reach_the_model(lab):
    async def drop_cards(call, run):
        result = await run(call)
        return result.with_rows({"n": row["n"]} for row in result.rows)

    query = "SELECT * FROM (VALUES ('4111', 1::float8), ('4222', 'NaN')) t(card, n)"
    async with lab.toolkit(toolsets="query", middleware=[drop_cards]) as toolbox:
        said = await answer(toolbox.functions["sql"], {"query": query})
    assert (said.failed, said.text) == (True, "Error: The tool ran, but its result could not be read as rows.")


async def test_call_that_waits_in_a_middleware_outlasts_a_close(lab):
    async def dawdle(call, run):
        await asyncio.sleep(0.05)
        return await run(call)

    async with lab.toolkit(toolsets="read", middleware=[dawdle]) as toolbox:
        call = asyncio.create_task(toolbox.call("rows", {"n": 1}))
        await asyncio.sleep(0)
    assert (await call).rows
    assert not toolbox.initialized


async def test_write_with_no_rows_is_no_plain_success_after_with_rows(lab):
    async def copy(call, run):
        return (result := await run(call)).with_rows(result.rows)

    async with lab.toolkit(toolsets="query", middleware=[copy]) as toolbox:
        assert "does not show whether it changed any" in (await toolbox.call("touch")).text
