"""One odd tool, reply or byte spoils only itself."""

import asyncio
import re

import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.canned import READ, canned, envelope, text
from toolcrib import ArgumentError, ConnectError, MCPTools, OutcomeUnknownError, ToolError, answer
from toolcrib._core.adapting import offered

STRING = {"type": "string"}


def taking(**schema):
    return {"name": "odd", "inputSchema": {"type": "object", **schema}}


@pytest.mark.parametrize(
    "entry",
    [
        1,
        {},
        {"name": 7},
        {"name": "odd", "annotations": {"readOnlyHint": "maybe"}},
        {"name": "odd", "_meta": "x"},
        taking(**{"$schema": 5}),
        {"name": "odd", "inputSchema": "none"},
        {"name": "odd", "description": ["a"]},
        taking(properties=["a"]),
        taking(properties={"a": "string"}),
        taking(type="string"),
        taking(**{"$ref": "#"}),
    ],
)
async def test_tool_that_is_not_valid_is_left_out(entry, caplog):
    with canned([entry, READ]) as server:
        async with MCPTools(url=server.url) as tools:
            assert (list(tools.functions), (await tools.call("read")).text) == (["read"], "Done.")
    assert "so it is left out" in caplog.text


async def test_schema_is_mended(caplog):
    properties = {"a": {"type": "int", "required": True}, "b": {"type": ["Str", "null"]}, "c": {"type": "any"}}
    properties["d"] = True
    with canned([taking(properties=properties), {"name": "bare"}]) as server:
        async with MCPTools(url=server.url) as tools:
            await tools.call("odd", {"a": "7"})
            await tools.call("bare")
    mended = {"a": {"type": "integer"}, "b": {"type": ["string", "null"]}, "c": {}, "d": {}}
    assert (tools.functions["odd"].parameters["properties"], server.calls[0]["arguments"]) == (mended, {"a": 7})
    assert "has the type 'int', which has been mended" in caplog.text


async def test_alternatives_at_the_root_become_one_object_that_bindings_hold_in():
    by_id = {"properties": {"tenant": STRING, "q": STRING, "id": {"type": "integer"}}, "required": ["q", "id"]}
    by_name = {"properties": {"tenant": STRING, "q": STRING, "id": STRING, "name": STRING}, "required": ["q", "name"]}
    schema = {"anyOf": [by_id, {"$ref": "#/$defs/by_name"}], "$defs": {"by_name": by_name}}
    with canned([{"name": "odd", "inputSchema": schema}]) as server:
        async with MCPTools(url=server.url, bound_params={"tenant": "t"}) as tools:
            await tools.call("odd", {"q": "a", "id": 1})
    shown = tools.functions["odd"].parameters
    assert (shown["type"], shown["required"], "anyOf" in shown) == ("object", ["q"], False)
    assert shown["properties"] == {"q": STRING, "id": {"anyOf": [{"type": "integer"}, STRING]}, "name": STRING}
    assert server.calls[0]["arguments"] == {"q": "a", "id": 1, "tenant": "t"}


async def test_parameter_that_providers_refuse_gets_an_alias():
    names = ["$top", "order id", "größe", "filter[a]", "filter_a", "名前", "x" * 70, "$tenant"]
    with canned([taking(properties=dict.fromkeys(names, STRING), required=["$top"])]) as server:
        async with MCPTools(url=server.url, bound_params={"$tenant": "t"}) as tools:
            tool = tools.functions["odd"]
            shown = list(tool.parameters["properties"])
            await answer(tool, dict(zip(shown, names, strict=False)))
            await tool.call({"$top": "1"})
            for refused in ({"top": "1", "$top": "2"}, {"tenant": "u"}, {"$tenant": "u"}):
                with pytest.raises(ArgumentError):
                    await tool.call(refused)
    assert (shown[:3], tool.parameters["required"]) == (["top", "order_id", "grosse"], ["top"])
    assert all(re.fullmatch(r"[\w.-]{1,64}", name, re.ASCII) for name in shown)
    sent = [{name: name for name in names} | {"$tenant": "t"}, {"$top": "1", "$tenant": "t"}]
    assert [call["arguments"] for call in server.calls] == sent


async def test_tool_from_before_a_refresh_sends_the_parameter_that_it_showed():
    with canned([taking(properties={"price<": STRING})]) as server:
        async with MCPTools(url=server.url) as tools:
            old, server.tools = tools.functions["odd"], [taking(properties={"price>": STRING, "price<": STRING})]
            await tools.refresh_tools()
            await old.call({"price": "5"})
    assert (server.calls[0]["arguments"], "price" in tools.functions["odd"].parameters["properties"]) == (
        {"price<": "5"},
        False,
    )


@pytest.mark.parametrize(("count", "warnings"), [(128, 0), (129, 1)])
async def test_more_tools_than_providers_take_get_one_warning(count, warnings, caplog):
    with canned([{"name": f"t{n}"} for n in range(count)]) as server:
        async with MCPTools(url=server.url) as tools:
            assert len(offered(tools)) == len(offered(tools)) == count
    assert caplog.text.count("refuse more than 128") == warnings


@pytest.mark.parametrize("charset", [None, "latin-1"])
@pytest.mark.parametrize(("encoding", "read"), [("latin-1", "caf\ufffd"), ("utf-8", "café")])
async def test_latin_1_in_the_reply_to_a_write(charset, encoding, read):
    async def call(request, message):
        body = envelope(message, text("café")).encode(encoding)
        return web.Response(body=body, content_type="application/json", charset=charset)

    with canned(call=call) as server:
        async with MCPTools(url=server.url) as tools:
            assert (await tools.call("write")).text == read


async def test_internal_error_is_unknown_only_for_a_write():
    async def call(request, message):
        return web.json_response({"jsonrpc": "2.0", "id": message["id"], "error": {"code": -32603, "message": "Oops"}})

    with canned(call=call) as server:
        async with MCPTools(url=server.url) as tools:
            for name, error in (("read", ToolError), ("write", OutcomeUnknownError)):
                with pytest.raises(error, match="Oops"):
                    await tools.call(name)


async def test_empty_cursor_is_a_cursor():
    async def listing(request, message):
        return {"tools": [{"name": "b"}]} if "cursor" in message["params"] else {"tools": [READ], "nextCursor": ""}

    with canned(listing=listing) as server:
        async with MCPTools(url=server.url) as tools:
            assert list(tools.functions) == ["read", "b"]


async def test_slow_pages_share_one_deadline():
    async def listing(request, message):
        await asyncio.sleep(0.1)
        page = int(message["params"].get("cursor", 0))
        return {"tools": [], "nextCursor": str(page + 1) if page < 50 else None}

    with canned(listing=listing) as server, pytest.raises(ConnectError, match=r"within 0\.5 s"):
        await MCPTools(url=server.url, connect_timeout_seconds=0.5).connect()


KEYS = ["type", "properties", "required", "anyOf", "allOf", "$ref", "$defs", "items", "enum", "a", "nullable"]
SCHEMAS = st.recursive(
    st.sampled_from([None, True, 1, "a", "int", "object", "array", "#/$defs/a"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
    max_leaves=8,
)


def test_any_schema_gives_a_tool_that_answers_or_no_tool():
    @settings(max_examples=150)
    @given(st.lists(SCHEMAS, min_size=3, max_size=3), st.sampled_from(["1", 1, None, [1], {}]))
    def check(schemas, value):
        shapes = [shape for each in schemas for shape in (each, {"properties": {"a": each}, "$defs": {"a": each}})]
        server.tools = [READ, *({"name": f"t{n}", "inputSchema": shape} for n, shape in enumerate(shapes))]
        asyncio.run(use(value))

    async def use(value):
        await tools.refresh_tools()
        assert "read" in tools.functions
        for tool in tools.functions.values():
            assert tool.parameters["type"] == "object"
            assert (await answer(tool, {"a": value})).text.startswith(("Done.", "Error: "))

    with canned() as server, MCPTools(url=server.url) as tools:
        check()
