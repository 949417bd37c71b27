import asyncio
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import lab as labs
from tests.support.proxy import proxy_to
from toolcrib import ConnectError, MCPToolbox, SelectionError

READ = ["rows", "echo"]
MEMBERS = {entry["name"]: entry["tools"] for entry in labs.PLAIN if entry["kind"] == "toolset"}


async def test_only_the_toolset_is_offered_and_runs(lab, way, notes):
    async with lab.toolkit(way, toolsets=["write"]) as toolbox:
        assert list(toolbox.functions) == ["insert", "echo"]
        await toolbox.call("insert", {"note": "kept"})
        with pytest.raises(SelectionError, match="'wipe' is not among the tools"):
            await toolbox.call("wipe")
    assert notes() == ["kept"]


async def test_requests_go_to_the_toolsets_endpoint_alone(lab, proxy, http_way):
    async with lab.toolkit(http_way, proxy.url, toolsets="read") as toolbox:
        await toolbox.call("rows", {"n": 1})
    assert all(seen.path.startswith("/mcp/read") for seen in proxy.seen)


async def test_one_tool_can_be_selected(lab, way):
    async with lab.toolkit(way, tool_name="rows") as toolbox:
        assert list(toolbox.functions) == ["rows"]
        assert len((await toolbox.call("rows", {"n": 2})).rows) == 2


async def test_no_selection_means_every_tool(hotel):
    async with MCPToolbox(hotel.url) as toolbox:
        assert {"search-hotels-by-name", "book-hotel", "list-all-bookings"} <= set(toolbox.functions)
        with pytest.raises(TypeError):
            toolbox.functions["mine"] = None


async def test_selection_holds_at_every_moment(own_lab, http_way):
    lab = own_lab()
    toolbox = lab.toolkit(http_way, toolsets="read")
    seen = set()

    async def watch():
        while True:
            seen.add(tuple(toolbox.functions))
            await asyncio.sleep(0.001)

    watcher = asyncio.create_task(watch())
    await asyncio.gather(*(toolbox.connect() for _ in range(5)))
    await asyncio.gather(toolbox.refresh_tools(), toolbox.connect(force=True), toolbox.refresh_tools())
    lab.server.stop()
    with pytest.raises(ConnectError):
        await toolbox.refresh_tools()
    assert list(toolbox.functions) == READ
    lab.server.start()
    await toolbox.connect(force=True)
    await toolbox.close()
    watcher.cancel()
    assert seen - {()} == {tuple(READ)}


@pytest.mark.parametrize("way", ["direct", "sdk", "sse"])
async def test_refresh_follows_a_hot_reload(own_lab, way):
    lab = own_lab([labs.ROWS, labs.ECHO, labs.INSERT, labs.toolset("read", "rows", "echo")])
    async with lab.toolkit(way, toolsets="read", exclude_tools=[], require_confirmation=["echo"]) as toolbox:
        old = dict(toolbox.functions)
        lab.reload([labs.ROWS, labs.ECHO, labs.INSERT, labs.toolset("read", "rows", "insert")])
        with pytest.raises(SelectionError, match="no longer serves"):
            await old["echo"].call({"guest": "ada"})
        await toolbox.refresh_tools()
        assert list(toolbox.functions) == ["rows", "insert"]
        with pytest.raises(SelectionError, match="no longer among"):
            await old["echo"].call({"guest": "ada"})
        assert (await old["rows"].call({"n": 1})).rows == [{"id": 1, "name": "row 1"}]


async def test_old_tool_does_not_run_once_it_writes(own_lab, notes):
    lab = own_lab([labs.ROWS, labs.tool("note", "SELECT $1::text", labs.param("note"))])
    async with lab.toolkit(require_confirmation="writes") as toolbox:
        old = toolbox.functions["note"]
        lab.reload([labs.ROWS, labs.INSERT | {"name": "note"}])
        await toolbox.refresh_tools()
        with pytest.raises(SelectionError, match="no longer read-only"):
            await old.call({"note": "unapproved"})
    assert notes() == []


@pytest.mark.parametrize("option", ["bound_params", "secure_params"])
@pytest.mark.parametrize("gone_between", [False, True])
async def test_renamed_bound_parameter_is_not_handed_to_the_model(own_lab, option, gone_between):
    guest = labs.param("guest", secure=option == "secure_params")
    lab = own_lab([labs.ROWS, labs.tool("echo", "SELECT $1::text", guest)])
    async with lab.toolkit(**{option: {"guest": "ada"}}) as toolbox:
        if gone_between:
            lab.reload([labs.ROWS], "emptied")
            await toolbox.refresh_tools()
        lab.reload([labs.ROWS, labs.tool("echo", "SELECT $1::text", labs.param("guest_id"))])
        with pytest.raises(SelectionError, match="Did you mean 'guest_id'"):
            await toolbox.refresh_tools()
        assert not any("guest_id" in tool.parameters["properties"] for tool in toolbox.functions.values())


@pytest.mark.parametrize("ending", ["", "/", "/mcp", "/mcp/", "?key=1", "/mcp/?key=1#top", " \n"])
@pytest.mark.parametrize("way", ["direct", "sdk", "sse"])
async def test_url_spellings_give_the_same_tools(lab, way, ending):
    async with lab.toolkit(way, lab.url + ending, toolsets="read") as toolbox:
        assert list(toolbox.functions) == READ


async def test_loopback_needs_no_scheme(lab):
    async with MCPToolbox(lab.url.removeprefix("http://"), "read") as toolbox:
        assert list(toolbox.functions) == READ


@pytest.mark.parametrize("way", ["direct", "sdk"])
@pytest.mark.parametrize("prefix", ["/db", "/mcp/db", "/a%20b"])
async def test_proxy_sub_path_and_query_are_kept(lab, way, prefix):
    with proxy_to(lab.url, prefix) as proxy:
        async with lab.toolkit(way, proxy.url + "?n=2", toolsets="read") as toolbox:
            assert len((await toolbox.call("rows")).rows) == 2
    assert proxy.calls[0].path == f"{prefix}/mcp/read?n=2"


async def test_url_can_be_taken_as_it_is(lab):
    async with MCPToolbox(f"{lab.url}/mcp/read", append_mcp_to_url=False) as toolbox:
        assert list(toolbox.functions) == READ


@pytest.mark.parametrize("toolsets", ["", [""], "a/../", ["read", ".."], "read,write", "read\n"])
def test_illegal_toolset_name_is_named(toolsets):
    with pytest.raises(ValueError, match=re.escape(repr(toolsets if isinstance(toolsets, str) else toolsets[-1]))):
        MCPToolbox("http://127.0.0.1:1", toolsets)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"toolsets": []}, "toolsets is empty"),
        ({"toolsets": [None]}, "list of names"),
        ({"toolsets": "read", "tool_name": "rows"}, "not both"),
        ({"tool_name": ""}, "one tool"),
        ({"transport": "stdio"}, "need a command"),
        ({"transport": "http2"}, "transport must be"),
        ({"url": "db.example:5000"}, "url must look like"),
        ({"url": None}, "exactly one of"),
        ({"timeout_seconds": 0}, "above 0"),
        ({"max_connections": 0.5}, "whole number"),
        ({"max_result_chars": 10}, "at least 200"),
        ({"result_format": "csv"}, "'table' or 'json'"),
        ({"bound_params": ["guest"]}, "must map names"),
        ({"bound_params": {"guest": lambda a, b: a}}, "no argument, or one"),
    ],
)
def test_mistakes_show_at_construction(options, message):
    with pytest.raises(ValueError, match=message):
        MCPToolbox(**{"url": "http://127.0.0.1:1", **options})


def test_misspelt_option_is_named_with_the_nearest():
    with pytest.raises(TypeError, match="Did you mean 'toolsets'"):
        MCPToolbox("http://127.0.0.1:1", toolset="read")


async def test_misspelt_toolset_is_named_with_the_nearest(lab, way):
    toolbox = lab.toolkit(way, toolsets=["read", "wirte"])
    hint = "" if way == "sdk-legacy" else " Did you mean 'write'"
    with pytest.raises(SelectionError, match=f"has no toolset 'wirte'.{hint}"):
        await toolbox.connect()
    assert not toolbox.initialized
    assert not toolbox.functions


@pytest.mark.parametrize(
    ("options", "nearest"),
    [
        ({"tool_name": "row"}, "rows"),
        ({"toolsets": "read", "include_tools": ["ROWS"]}, "rows"),
        ({"toolsets": "read", "exclude_tools": "ecco"}, "echo"),
        ({"toolsets": "write", "require_confirmation": ["insret"]}, "insert"),
        ({"toolsets": "write", "require_confirmation": "write"}, "writes"),
        ({"toolsets": "read", "bound_params": {"gust": "ada"}}, "guest"),
        ({"toolsets": "private", "auth_token_getters": {"log-in": "x"}}, "login"),
        ({"toolsets": "secure", "secure_params": {"tennant": "x"}}, "tenant"),
    ],
)
async def test_misspelt_name_in_any_option_is_an_error(lab, options, nearest):
    with pytest.raises(SelectionError, match=f"Did you mean '{nearest}'"):
        await lab.toolkit(**options).connect()


@settings(max_examples=60)
@given(st.data())
def test_selection_is_the_intersection_with_each_tool_once(lab, data):
    toolsets = data.draw(st.lists(st.sampled_from(["read", "write", "query", "admin"]), min_size=1))
    members = sorted({name for toolset in toolsets for name in MEMBERS[toolset]})
    include = data.draw(st.none() | st.lists(st.sampled_from(members)))
    exclude = data.draw(st.lists(st.sampled_from(members)))
    read_only = data.draw(st.booleans())
    expected = set(members if include is None else include) - set(exclude)
    if read_only:
        expected &= {"rows", "echo", "sql", "sleep"}
    options = {"include_tools": include, "exclude_tools": exclude, "read_only": read_only}
    with lab.toolkit(toolsets=toolsets, tool_name_prefix="db", **options) as toolbox:
        assert sorted(toolbox.functions) == sorted(f"db_{name}" for name in expected)


async def test_odd_names_get_legal_distinct_stable_aliases(lab, way):
    async with lab.toolkit(way, toolsets="names") as toolbox:
        assert len(toolbox.functions) == 5
        assert {"a_b", "a_b_2e7336dc"} <= set(toolbox.functions)
        for name, tool in toolbox.functions.items():
            assert re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name)
            assert (await toolbox.call(name)).rows == [{"name": tool.original_name}]


@pytest.mark.parametrize(
    ("option", "asked"),
    [(True, {"db_insert", "db_echo"}), ("writes", {"db_insert"}), (["writes"], {"db_insert"}), (["echo"], {"db_echo"})],
)
async def test_confirmation_survives_a_prefix_and_a_refresh(lab, option, asked):
    async with lab.toolkit(toolsets="write", tool_name_prefix="db", require_confirmation=option) as toolbox:
        await toolbox.refresh_tools()
        assert {name for name, tool in toolbox.functions.items() if tool.requires_confirmation} == asked


@pytest.mark.parametrize("way", ["direct", "direct-legacy", "sdk", "sse", "stdio"])
async def test_toolsets_are_listed(lab, way):
    async with lab.toolkit(way, toolsets="read") as toolbox:
        assert {"read", "write", "admin"} <= set(await toolbox.list_toolsets())


async def test_prompts_and_resources_follow_the_selection(lab, way):
    async with lab.toolkit(way, toolsets=["read", "library"]) as toolbox:
        assert [prompt.name for prompt in await toolbox.list_prompts()] == ["greet"]
        assert (await toolbox.get_prompt("greet", {"who": "Zoë"})).messages[0].content.text == "Hello Zoë"
        (resource,) = await toolbox.list_resources()
        assert (await toolbox.read_resource(resource.uri)).contents[0].text == "No pets."
    async with lab.toolkit(way, toolsets="read") as toolbox:
        assert await toolbox.list_prompts() == []
        with pytest.raises(SelectionError):
            await toolbox.get_prompt("greet", {"who": "me"})
        with pytest.raises(SelectionError):
            await toolbox.read_resource(resource.uri)


async def test_server_that_predates_the_current_protocol_is_understood(lab, proxy):
    proxy.legacy_only = True
    async with MCPToolbox(proxy.url, "private", auth_token_getters={"login": "unused"}) as toolbox:
        assert toolbox.functions["whoami"].parameters["properties"] == {}
        assert (await toolbox.call("echo", {"guest": "ada"})).rows[0]["guest"] == "ada"
        with pytest.raises(SelectionError, match=r"needs Toolbox 1\.11"):
            await toolbox.list_toolsets()
    assert len(proxy.calls) == 1


async def test_older_protocol_is_used_only_while_it_is_needed(lab, proxy):
    async with MCPToolbox(proxy.url, "secure", secure_params={"pin": 7}) as toolbox:
        with pytest.raises(SelectionError):
            await toolbox.get_prompt("invalid protocol version ")
        assert (await toolbox.call("pin")).rows == [{"pin": 7}]
        proxy.legacy_only = True
        await toolbox.call("rows", {"n": 1})
        proxy.legacy_only = False
        await toolbox.refresh_tools()
        assert (await toolbox.call("pin")).rows == [{"pin": 7}]


async def test_alias_is_offered_while_the_options_keep_the_servers_name(lab, notes):
    options = {"tool_name_aliases": {"insert": "add"}, "tool_name_prefix": "db", "require_confirmation": "insert"}
    async with lab.toolkit(toolsets="write", **options) as toolbox:
        asks = {name: tool.requires_confirmation for name, tool in toolbox.functions.items()}
        assert asks == {"db_add": True, "db_echo": False}
        await toolbox.call("db_add", {"note": "kept"})
    assert notes() == ["kept"]


@pytest.mark.parametrize(
    ("aliases", "kind", "message"),
    [
        ({"insrt": "add"}, SelectionError, "Did you mean 'insert'"),
        ({"insert": "echo"}, SelectionError, "both offer a tool as 'echo'"),
        ({"insert": ""}, ValueError, "must map"),
        (["insert"], ValueError, "must map"),
    ],
)
async def test_wrong_alias_is_refused(lab, aliases, kind, message):
    with pytest.raises(kind, match=message):
        await lab.toolkit(toolsets="write", tool_name_aliases=aliases).connect()
