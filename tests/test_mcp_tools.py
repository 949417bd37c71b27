"""`MCPTools` against a server that is not Toolbox."""

from decimal import Decimal

import pytest
from mcp_types import CallToolResult, TextContent

from tests.support import sample_server
from toolcrib import ArgumentError, CallTimeoutError, ConnectError, MCPToolbox, MCPTools, ToolError
from toolcrib._core.blocks import BlockResult
from toolcrib._core.result import Style


@pytest.fixture(scope="module", params=["stdio", "http", "http-auto", "sse"])
def tools(request):
    options = {"command": sample_server.COMMAND}
    if request.param != "stdio":
        options = {"url": request.getfixturevalue("sample_sse" if request.param == "sse" else "sample_http")}
    mode = "auto" if request.param == "http-auto" else "legacy"
    with MCPTools(**options, protocol_mode=mode) as toolkit:
        yield toolkit


def test_every_page_is_listed(tools):
    assert list(tools.functions) == [tool["name"] for tool in sample_server.TOOLS]


async def test_sparse_definitions_are_completed_and_allow_the_same_values(tools):
    bare, loose = tools.functions["bare"], tools.functions["loose"]
    assert (bare.description, bare.parameters) == ("bare", {"type": "object", "properties": {}})
    assert loose.parameters["properties"] == {
        "tags": {"type": "array", "items": {}},
        "extra": {"type": "object", "properties": {}},
    }
    assert (await bare.call({"any": 2**60})).rows == [{"any": 2**60}]
    assert (await loose.call({"tags": [1, "a"], "extra": {"b": 2}})).rows == [{"tags": [1, "a"], "extra": {"b": 2}}]


async def test_null_is_sent_only_where_the_schema_allows_it(tools):
    assert (await tools.call("echo", {"text": None, "maybe": None})).rows == [{"maybe": None}]
    with pytest.raises(ArgumentError, match="Did you mean 'text'"):
        await tools.call("echo", {"txet": "hi"})


@pytest.mark.parametrize("both", [False, True])
async def test_structured_content_reaches_the_model_once(tools, both):
    result = await tools.call("structured", {"both": both})
    assert result.text == '{"price":1.5}'
    assert result.structured_content == {"price": 1.5}
    assert result.rows == [{"price": Decimal("1.5")}]


async def test_media_stays_media(tools):
    result = await tools.call("media")
    assert result.text == "A dot."
    assert [block.type for block in result.media] == ["image", "audio"]
    assert result.content[1].data == sample_server.PIXEL
    with pytest.raises(ToolError, match="not a JSON object"):
        _ = result.rows


async def test_long_text_arrives_and_is_cut_for_the_model(tools):
    result = await tools.call("big", {"size": 5 * 2**20})
    assert len(result.content[0].text) == 5 * 2**20
    assert result.truncated
    assert len(result.text) == 50_000
    assert result.text.endswith("5,242,880 characters. Ask for less.]")


async def test_resources_are_listed_and_read(tools):
    assert [resource.name for resource in await tools.list_resources()] == ["motto"]
    assert (await tools.read_resource("memo://motto")).contents[0].text == "Measure twice."
    assert await tools.list_prompts() == []
    assert await tools.is_alive()


async def test_failure_is_raised_without_the_bound_key(sample_http):
    async with MCPTools(url=sample_http, include_tools="fail", bound_params={"key": "s3cr3t-marker"}) as tools:
        with pytest.raises(ToolError, match=r"It broke on \{'key': '\*\*\*'\}"):
            await tools.call("fail")


async def test_timeout_leaves_the_session_usable(sample_http):
    async with MCPTools(url=sample_http, timeout_seconds=0.5, connect_timeout_seconds=20) as tools:
        await tools.call("count")
        with pytest.raises(CallTimeoutError):
            await tools.call("wait")
        assert (await tools.call("count")).rows == [{"count": 2}]


async def test_plain_toolkit_reads_toolbox_and_not_the_reverse(lab, sample_sse):
    async with MCPTools(url=f"{lab.url}/mcp/read", tool_name_prefix="db") as tools:
        assert (await tools.call("db_rows", {"n": 2})).rows == (await tools.call("rows", {"n": 2})).rows
    with pytest.raises(ConnectError):
        await MCPToolbox(sample_sse.removesuffix("/sse"), connect_timeout_seconds=0.3).connect()


def test_name_is_stable_distinct_and_free_of_credentials():
    def names():
        urls = ["http://ada:s3cr3t@db:1/mcp?key=s3cr3t", "http://db:1/s3cr3t/mcp"]
        toolkits = [*(MCPTools(url=url) for url in urls), MCPTools("a --key s3cr3t"), MCPTools("a")]
        return [toolkit.name for toolkit in [*toolkits, MCPToolbox("http://db:1", ["a", "b"])]]

    assert names() == names()
    assert len(set(names())) == 5
    assert "s3cr3t" not in str(names())


def test_url_in_place_of_a_command_is_pointed_out():
    with pytest.raises(ValueError, match="Pass it as url="):
        MCPTools("http://127.0.0.1:1/mcp")


@pytest.mark.parametrize(
    ("said", "times"),
    [("Found 2 books.", 1), ('[{"title": "\\u00c9mile", "year": 1762}]', 0), ("Émile, of 1762", 0)],
)
def test_model_reads_structured_content_unless_the_text_has_it(said, times):
    data = {"result": [{"title": "Émile", "year": 1762.0, "lent": False}]}
    result = BlockResult(CallToolResult(content=[TextContent(text=said)], structured_content=data), Style())
    assert (result.text.startswith(said), result.text.count('"result"')) == (True, times)


def test_string_of_json_from_an_sdk_tool_is_rows():
    reply = CallToolResult(content=[TextContent(text='[{"a":1}]')], structured_content={"result": '[{"a":1}]'})
    assert BlockResult(reply, Style()).rows == [{"a": 1}]
