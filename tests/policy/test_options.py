"""The edges of each option, from code."""

import asyncio
import json
import logging

import pytest

from tests.support import lab as labs
from tests.support.canned import canned
from toolcrib import (
    ArgumentError,
    CallTimeoutError,
    MCPClient,
    MCPTools,
    OutcomeUnknownError,
    RefusedError,
    SelectionError,
    ToolError,
    ToolResult,
)
from toolcrib.middleware import audit, budget


async def never(*arguments):
    return False


@pytest.mark.parametrize(
    ("options", "hint"),
    [
        ({"require_confirmation": {"refnud": True}}, "refund"),
        ({"overrides": {"refnud": {"read_only": True}}}, "refund"),
        ({"overrides": {"refund": {"parameters": {"amuont": {"maximum": 1}}}}}, "amount"),
        ({"unbound_params": ["tenantID"]}, "tenantId"),
    ],
)
async def test_misspelt_name_fails_with_a_suggestion(support, options, hint):
    with pytest.raises(SelectionError, match=f"Did you mean '{hint}'"):
        await support.toolkit(**options).connect()


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"overrides": {"a": {"readonly": True}}}, "Did you mean 'read_only'"),
        ({"overrides": {"a": {"read_only": "no"}}}, "is not valid"),
        ({"overrides": {"a": {"parameters": {"b": {"enum": "x"}}}}}, "not a JSON Schema"),
        ({"overrides": {"a": {"parameters": {"b": {"maximun": 1}}}}}, "Did you mean 'maximum'"),
        ({"overrides": {"a": {"parameters": {"b": {"$ref": "#/c"}}}}}, "can't have '.ref'"),
        ({"require_confirmation": {"a": "yes"}}, "must be a sync function"),
        ({"require_confirmation": never}, "must be a sync function"),
        ({"visible": lambda tool: True}, r"takes \(tool, context\)"),
    ],
)
def test_option_that_could_not_work_is_refused(options, problem):
    with pytest.raises(ValueError, match=problem):
        MCPTools("server", **options)


async def test_predicate_that_returns_a_coroutine_fails_closed(support):
    options = {"visible": lambda tool, context: never(), "require_confirmation": lambda call: never()}
    async with support.toolkit(**options) as toolbox:
        assert (toolbox.functions["purge"].visible_to(1), toolbox.functions["purge"].needs_confirmation({})) == (
            False,
            True,
        )


@pytest.mark.parametrize(
    ("name", "withheld"),
    [*((name, True) for name in ("tenantId", "Tenant-ID", "tenant", "tenant_ids")), ("tenants", False), ("id", False)],
)
@pytest.mark.parametrize("nested", [False, True])
async def test_lookalikes(name, withheld, nested):
    schema = {"properties": {name: {"type": "string"}}}
    schema = {"properties": {"filters": {"type": "array", "items": schema}}} if nested else schema
    tools = [{"name": "a", "inputSchema": {"properties": {"tenant_id": {}}}}, {"name": "b", "inputSchema": schema}]
    with canned(tools) as server:
        async with MCPTools(url=server.url, bound_params={"tenant_id": "t"}) as toolkit:
            assert ("b" in toolkit.withheld) == withheld


async def test_lookalike_that_an_open_schema_would_take():
    with canned(
        [{"name": "a", "inputSchema": {"properties": {"tenant_id": {}}, "additionalProperties": True}}]
    ) as server:
        async with MCPTools(url=server.url, bound_params={"tenant_id": "t"}) as toolkit:
            await toolkit.call("a", {"other": 1})
            with pytest.raises(ArgumentError, match="no parameter 'tenantId'"):
                await toolkit.call("a", {"tenantId": "u"})


async def test_lookalike_of_a_secure_or_loaded_binding(support, own_lab):
    lab = own_lab([labs.GUARDED[2], labs.tool("b", "SELECT $1::text", labs.param("tenant_id"))])
    with pytest.raises(SelectionError, match="looks like the bound 'tenant'"):
        await lab.toolkit(secure_params={"tenant": "t"}).call("b", {"tenant_id": "u"})
    loaded = await support.toolkit().load_toolset("support", bound_params={"tenant_id": "t"})
    assert ("orders" in (names := [tool.name for tool in loaded]), "invoices" in names) == (True, False)


async def test_overrides_decide_retries_deadlines_and_descriptions(lab, proxy, notes):
    overrides = {"insert": {"idempotent": True, "description": "Mine."}, "sleep": {"timeout_seconds": 0.1}}
    async with lab.toolkit(url=proxy.url, overrides=overrides | {"rows": {"read_only": False}}) as toolbox:
        proxy.faults = [503, None, 503]
        await toolbox.call("insert", {"note": "a"})
        with pytest.raises(OutcomeUnknownError):
            await toolbox.call("rows", {"n": 1})
        with pytest.raises(CallTimeoutError, match=r"0\.1 s"):
            await toolbox.call("sleep", {"seconds": 5})
    assert (toolbox.functions["insert"].description, notes()) == ("Mine.", ["a"])


async def test_no_middleware_answers_for_a_tool_that_is_not_visible_and_the_audit_has_it(support):
    async def cache(call, run):
        return ToolResult.from_text("Cached.")

    records = []
    toolbox = support.toolkit(middleware=[audit(records.append), cache])
    client = MCPClient({"db": toolbox}, visible=lambda tool, context: context == "admin")
    with pytest.raises(SelectionError, match="not visible"):
        await client.call("customer", context="guest")
    assert (await client.call("customer", context="admin")).text == "Cached."
    assert [record["outcome"] for record in records] == ["refused", "ok"]


async def test_audit_has_each_outcome_and_no_bound_value(lab, proxy, db, key):
    async def sink(record):
        records.append(record)

    records = []
    toolbox = lab.toolkit(url=proxy.url, bound_params={"guest": "hidden"}, middleware=[audit(sink, user=str.upper)])
    proxy.faults = [None] * 4 + ["lose-reply"]
    calls = [
        ("rows", {"n": 3}),
        ("echo", {}),
        ("sql", {"query": "x"}),
        ("rows", {"m": 1}),
        *[("insert", {"note": "a"})] * 2,
    ]
    for call in [*calls, ("wipe", {})]:
        await asyncio.wait(
            [task := asyncio.create_task(toolbox.call(*call, context="ana", run_id="r", idempotency_key=key))]
        )
        task.exception()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(toolbox.call("sleep", {"seconds": 5}), 0.1)
    outcomes = ["ok", "ok", "failed", "refused", "ok", "replayed", "unknown", "cancelled"]
    assert ([record["outcome"] for record in records], "hidden" in repr(records)) == (outcomes, False)
    wanted = {"run": "r", "user": "ANA", "tool": "rows", "arguments": {"n": 3}, "rows": 3}
    assert (wanted.items() <= records[0].items(), records[-1]["duration"] >= 0.09) == (True, True)


async def test_audit_is_one_line_of_json_even_with_no_logging_set_up(lab, caplog, capsys, monkeypatch):
    toolbox = lab.toolkit(middleware=[audit()])
    await toolbox.call("echo", {"guest": "a\nb"})
    monkeypatch.setattr(logging.getLogger("toolcrib.audit"), "propagate", False)
    await toolbox.call("echo", {"guest": "a\nb"})
    for line in (caplog.records[-1].message, capsys.readouterr().err.rstrip()):
        assert ("\n" in line, json.loads(line)["arguments"]) == (False, {"guest": "a\nb"})


async def test_result_is_not_handed_over_if_it_cannot_be_audited(lab):
    with pytest.raises(RefusedError, match="ZeroDivisionError"):
        await lab.toolkit(middleware=[audit(lambda record: 1 / 0)]).call("rows", {"n": 1})


async def test_budget_holds_for_parallel_writes_and_counts_only_those_that_may_have_happened(lab, notes):
    toolbox = lab.toolkit(middleware=[budget(writes=2)])
    with pytest.raises(ToolError):
        await toolbox.call("insert", {"note": "\0"}, run_id="a")
    writes = [toolbox.call("insert", {"note": run}, run_id=run) for run in "aaaaab"]
    await asyncio.gather(*writes, return_exceptions=True)
    assert sorted(notes()) == list("aab")


def test_options_in_a_config_file_and_on_the_command_line(support, config, toolcrib):
    entry = {"url": support.url, "toolsets": "support", "lock": str(support.lock), "hide_columns": ["email"]}
    entry |= {"bound_params": {"tenant_id": "t"}, "require_confirmation": {"writes": True, "refund": False}}
    file = config(db=entry | {"overrides": {"by-state": {"read_only": True}}, "unbound_params": ["state"]})
    tools = {tool["name"][3:]: tool for tool in json.loads(toolcrib("tools", "--config", file, "--json").out)}
    assert [name for name, tool in tools.items() if tool["requires_confirmation"]] == ["purge"]
    assert "'tenantId', which looks like the bound 'tenant_id'" in tools["invoices"]["withheld_because"]
    assert "not in the lock file" in tools["purge"]["withheld_because"]
    for words in (["--config", file], [support.url, "--hide-column", "email"]):
        printed = toolcrib("call", *words, "customer").out
        assert ("Ana" in printed, "ana@" in printed) == (True, False)
    bound = ["tools", support.url, "--bind", "tenant_id=t"]
    assert (
        "name it in --unbound" in toolcrib(*bound).out,
        "Withheld" in toolcrib(*bound, "--unbound", "tenantId").out,
    ) == (True, False)


@pytest.mark.parametrize("wrong", [audit, budget, lambda call: call])
def test_middleware_that_cannot_take_a_call_is_refused_at_once(lab, wrong):
    with pytest.raises(ValueError, match=r"such as \[audit\(\)\]"):
        lab.toolkit(middleware=[wrong])


async def test_arguments_given_as_keywords_are_told_where_they_go(lab):
    async with lab.toolkit(toolsets="read") as toolbox:
        with pytest.raises(TypeError, match="go in one dict, and a call has no option 'n'"):
            await toolbox.call("rows", n=1)


@pytest.mark.parametrize("seconds", [1e10, float("inf")])
async def test_very_long_deadline_is_taken(lab, way, seconds):
    async with lab.toolkit(way, toolsets="read", timeout_seconds=seconds, connect_timeout_seconds=seconds) as toolbox:
        assert (await toolbox.call("rows", {"n": 1})).rows
