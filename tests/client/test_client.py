import asyncio
import os
import sys

import pytest
from aiohttp import web

from tests.support import lab as labs
from tests.support.background import serve
from tests.support.sample_server import COMMAND
from toolcrib import AuthError, ConnectError, MCPClient, MCPToolbox, MCPTools, SelectionError


@pytest.fixture
def pair(lab, proxy):
    """Makes a client of two servers that both have `echo`. The second is behind the proxy."""

    def make(**options):
        servers = {"a": lab.toolkit(toolsets="read"), "b": MCPToolbox(proxy.url, toolsets="write")}
        return MCPClient(servers, **options)

    return make


def asking(client):
    return {name for name, tool in client.functions.items() if tool.requires_confirmation}


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({}, ["a_rows", "a_echo", "b_insert", "b_echo"]),
        ({"tool_name_prefix": "db"}, ["db_a_rows", "db_a_echo", "db_b_insert", "db_b_echo"]),
    ],
)
async def test_tools_are_offered_under_their_servers_names(pair, options, names):
    async with pair(**options) as client:
        assert list(client.functions) == names
        assert client.connected_servers() == ["a", "b"]
        assert await client.is_alive()
    assert (client.connected_servers(), await client.is_alive()) == ([], False)
    assert not any(server.initialized for server in client.servers.values())


async def test_calls_go_by_full_name_by_server_or_by_unique_name(pair, proxy):
    async with pair() as client:
        assert (await client.call("a_echo", {"guest": "ana"})).rows[0]["guest"] == "ana"
        assert len((await client.call("rows", {"n": 2})).rows) == 2
        assert not proxy.calls
        await client.servers["b"].call("echo", {"guest": "ben"})
        assert len(proxy.calls) == 1
        with pytest.raises(SelectionError, match="could be 'a_echo' or 'b_echo'"):
            await client.call("echo", {"guest": "ana"})
        with pytest.raises(SelectionError, match="not among the tools"):
            await client.call("wipe")


async def test_collision_names_both_servers_and_closes_them(pair):
    client = pair(include_server_prefix=False)
    with pytest.raises(SelectionError, match="'a' and 'b' both offer a tool as 'echo'"):
        await client.connect()
    assert not any(server.initialized for server in client.servers.values())


async def test_any_server_name_gives_legal_tool_names(lab):
    async with MCPClient({"Zürich / 1": lab.toolkit(tool_name="rows")}) as client:
        (name,) = client.functions
        assert name.isascii()
        assert name.isidentifier()
        assert (await client.call(name, {"n": 1})).rows


async def test_servers_connect_concurrently(lab):
    barrier = asyncio.Barrier(2)

    def meeting():
        waits = [barrier]

        async def provider():
            if waits:
                await waits.pop().wait()
            return {}

        return lab.toolkit(toolsets="read", header_provider=provider)

    async with MCPClient({"a": meeting(), "b": meeting()}) as client:
        assert client.connected_servers() == ["a", "b"]


@pytest.fixture
def troubled(lab):
    silent = [sys.executable, "-c", "import sys; sys.stdin.read()"]
    return {
        "healthy": lab.toolkit(toolsets="read"),
        "missing": MCPTools("no-such-program-anywhere"),
        "silent": MCPTools(silent, connect_timeout_seconds=0.3),
    }


async def test_partial_client_offers_the_healthy_tools_and_a_reason_for_each_failure(troubled, caplog):
    async with MCPClient(troubled, allow_partial=True) as client:
        assert list(client.functions) == ["healthy_rows", "healthy_echo"]
        assert (await client.call("healthy_rows", {"n": 1})).rows
        assert client.connected_servers() == ["healthy"]
        assert list(client.failures) == ["missing", "silent"]
        assert "could not be started" in str(client.failures["missing"])
        assert "did not answer" in str(client.failures["silent"])
        assert await client.is_alive()
    assert all(f"Server {name!r}" in caplog.text for name in ["missing", "silent"])


async def test_strict_client_names_each_failure_and_closes_the_rest(troubled):
    client = MCPClient(troubled)
    with pytest.raises(ConnectError, match=r"'missing'.*could not be started.*'silent'.*did not answer"):
        await client.connect()
    assert (client.initialized, dict(client.functions), troubled["healthy"].initialized) == (False, {}, False)


async def test_partial_client_needs_one_server(proxy):
    proxy.always = 401
    with pytest.raises(AuthError, match="Server 'only'"):
        await MCPClient({"only": MCPToolbox(proxy.url)}, allow_partial=True).connect()


async def test_failed_server_joins_at_a_later_refresh(pair, proxy):
    proxy.always = "html"
    async with pair(allow_partial=True) as client:
        with pytest.raises(ConnectError, match="Server 'b'"):
            await client.call("b_insert", {"note": "x"})
        with pytest.raises(ConnectError, match="Server 'b'"):
            await client.get_prompt("b", "greet")
        proxy.always = None
        await client.refresh_tools()
        assert (client.is_connected("b"), dict(client.failures)) == (True, {})
        assert (await client.call("b_echo", {"guest": "ana"})).rows


async def test_outage_does_not_send_an_ambiguous_name_to_the_server_that_is_left(pair, proxy):
    proxy.always = "html"
    async with pair(allow_partial=True) as client:
        with pytest.raises(SelectionError, match=r"'b' has failed.*Use 'a_echo'"):
            await client.call("echo", {"guest": "ana"})


async def test_failed_refresh_keeps_the_tools(pair, proxy):
    async with pair() as client:
        before = client.functions
        proxy.always = "html"
        with pytest.raises(ConnectError, match="Server 'b'"):
            await client.refresh_tools()
        assert client.functions is before
        assert not await client.is_alive()
        proxy.always = None
        assert (await client.call("b_echo", {"guest": "ana"})).rows


async def test_run_that_refreshes_nothing_changes_nothing(pair, proxy):
    async with pair(allow_partial=True) as client:
        proxy.always = "html"
        await client.refresh_tools()
        before, requests = client.functions, len(proxy.seen)
        await client.before_run()
        assert client.functions is before
        assert (len(proxy.seen), list(client.failures), "b_insert" in before) == (requests, ["b"], True)


@pytest.mark.parametrize("asker", ["client", "server"])
async def test_refresh_connection_lets_a_failed_server_join_before_a_run(lab, proxy, asker):
    late = MCPToolbox(proxy.url, toolsets="write", refresh_connection=asker == "server")
    servers = {"a": lab.toolkit(toolsets="read"), "b": late}
    proxy.always = "html"
    async with MCPClient(servers, allow_partial=True, refresh_connection=asker == "client") as client:
        proxy.always = None
        await client.before_run()
        assert "b_insert" in client.functions
        count = len(proxy.listings)
        await client.before_run()
        assert len(proxy.listings) == count + 1


async def test_run_notices_a_server_that_was_refreshed_on_its_own(own_lab):
    lab = own_lab([labs.ROWS, labs.ECHO, labs.toolset("some", "rows")])
    async with MCPClient({"a": lab.toolkit(toolsets="some")}) as client:
        old = client.functions["a_rows"]
        labs.write_config(lab.config, [labs.ROWS, labs.ECHO, labs.toolset("some", "echo")])
        async with asyncio.timeout(20):
            while "echo" not in client.servers["a"].functions:
                await asyncio.sleep(0.05)
                await client.servers["a"].refresh_tools()
        await client.before_run()
        assert list(client.functions) == ["a_echo"]
        with pytest.raises(SelectionError):
            await old.call({"n": 1})


async def test_server_added_while_open_joins_at_the_next_refresh(pair, lab):
    async with pair() as client:
        client.add_server("c", lab.toolkit(toolsets="library"))
        with pytest.raises(SelectionError, match="has not joined yet"):
            await client.get_prompt("c", "greet")
        await client.refresh_tools()
        assert "c_rows" in client.functions


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (True, {"a_rows", "a_echo", "b_insert", "b_echo"}),
        ("writes", {"b_insert"}),
        (["echo"], {"a_echo", "b_echo"}),
        (["b_echo"], {"b_echo"}),
    ],
)
async def test_confirmation_survives_refresh_and_reconnect(pair, rule, expected):
    async with pair(require_confirmation=rule) as client:
        assert asking(client) == expected
        await client.refresh_tools()
        await client.connect(force=True)
        assert asking(client) == expected
    assert not any(server.initialized for server in client.servers.values())


async def test_confirmation_adds_to_each_servers_own(lab):
    servers = {"a": lab.toolkit(toolsets=["read", "write"], require_confirmation="writes")}
    async with MCPClient(servers, require_confirmation=["rows"]) as client:
        assert asking(client) == {"a_insert", "a_rows"}


async def test_misspelt_confirmation_is_refused(pair):
    with pytest.raises(SelectionError, match="Did you mean 'b_insert'"):
        await pair(require_confirmation=["b_insrt"]).connect()


async def test_misspelt_confirmation_lets_nothing_through_during_an_outage(pair, proxy):
    proxy.always = "html"
    async with pair(allow_partial=True, require_confirmation=["a_rws"]) as client:
        assert asking(client) == {"a_rows", "a_echo"}
        proxy.always = None
        with pytest.raises(SelectionError, match="Did you mean 'a_rows'"):
            await client.refresh_tools()
        assert asking(client) == set(client.functions)


async def test_confirmation_for_a_failed_servers_tool_waits_for_it(pair, proxy):
    proxy.always = "html"
    async with pair(allow_partial=True, require_confirmation=["b_insert"]) as client:
        assert asking(client) == set()
        proxy.always = None
        await client.refresh_tools()
        assert asking(client) == {"b_insert"}


async def test_tool_that_lacks_a_token_is_withheld(lab):
    async with MCPClient({"a": lab.toolkit(toolsets="private")}, require_confirmation=["whoami"]) as client:
        assert (list(client.functions), list(client.withheld)) == (["a_echo"], ["a_members-only", "a_whoami"])
        with pytest.raises(AuthError, match="'login'"):
            await client.call("a_whoami")


async def test_context_reaches_the_servers_providers(lab):
    bound = lab.toolkit(toolsets="read", bound_params={"guest": lambda user: user})
    users = [f"user{n}" for n in range(20)]
    async with MCPClient({"a": bound}) as client:
        results = await asyncio.gather(*(client.call("a_echo", context=user) for user in users))
    assert [result.rows[0]["guest"] for result in results] == users


async def test_resources_and_prompts_come_by_server(lab, sample_http):
    async with MCPClient({"db": lab.toolkit(toolsets="library"), "memo": MCPTools(url=sample_http)}) as client:
        resources, prompts = await client.list_resources(), await client.list_prompts()
        assert {name: [r.name for r in found] for name, found in resources.items()} == {
            "db": ["rules"],
            "memo": ["motto"],
        }
        assert ([p.name for p in prompts["db"]], prompts["memo"]) == (["greet"], [])
        assert (await client.read_resource("memo", "memo://motto")).contents[0].text == "Measure twice."
        assert (await client.get_prompt("db", "greet", {"who": "Ana"})).messages[0].content.text == "Hello Ana"
        with pytest.raises(SelectionError, match="Did you mean 'memo'"):
            await client.read_resource("mem", "memo://motto")


async def test_each_transport_can_be_added_and_close_ends_the_process(sample_http, sample_sse):
    client = MCPClient().add_stdio_server("pipe", COMMAND[0], [*COMMAND[1:], "two words"])
    client.add_sse_server("sse", sample_sse, api_key="first\n")
    client.add_streamable_http_server("http", sample_http, {"X-Team": "blue"}, "second")
    async with client:
        (process,) = (await client.call("pipe_process")).rows
        assert process["argv"] == ["two words"]
        assert (await client.call("sse_headers")).rows[0]["authorization"] == "Bearer first"
        (headers,) = (await client.call("http_headers")).rows
        assert (headers["authorization"], headers["x-team"]) == ("Bearer second", "blue")
    with pytest.raises(ProcessLookupError):
        os.kill(process["pid"], 0)


async def test_server_that_its_owner_connected_stays_open(lab):
    async with lab.toolkit(toolsets="read") as mine:
        async with MCPClient({"a": mine}) as client:
            pass
        assert (await mine.call("rows", {"n": 1})).rows
        with pytest.raises(ConnectError, match="closed"):
            await client.call("a_rows", {"n": 1})
    assert not mine.initialized


async def test_overlapping_users_share_it_and_the_last_closes_it(pair):
    client = pair()

    async def use(n):
        async with client:
            await client.refresh_tools()
            return len((await client.call("a_rows", {"n": n})).rows)

    assert await asyncio.gather(*map(use, range(8))) == list(range(8))
    assert not any(server.initialized for server in client.servers.values())


async def test_cancelled_connect_closes_the_servers_that_had_opened(lab):
    async def never(request):
        await asyncio.Event().wait()
        return web.Response()

    healthy = lab.toolkit(toolsets="read")
    with serve(never) as url:
        connecting = asyncio.create_task(MCPClient({"a": healthy, "b": MCPToolbox(url)}).connect())
        async with asyncio.timeout(20):
            while not healthy.initialized:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        connecting.cancel()
        with pytest.raises(asyncio.CancelledError):
            await connecting
    assert not healthy.initialized


def test_it_works_from_sync_code_and_can_be_reopened(pair):
    client = pair()
    for _ in range(2):
        with client:
            assert client.call_sync("rows", {"n": 1}).rows


async def test_client_without_servers_says_so():
    with pytest.raises(SelectionError, match="no servers"):
        await MCPClient().connect()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: MCPClient("mcp.json"), "from_config"),
        (lambda: MCPClient({"a": {"command": "x"}}), "must be a toolcrib.MCPTools"),
        (lambda: MCPClient({"": MCPTools("x")}), "name of its own"),
        (lambda: MCPClient({"a": MCPTools("x")}).add_stdio_server("a", "y"), "name of its own"),
        (lambda: MCPClient().add_stdio_server("a", "x", "-y z"), "list of strings"),
        (lambda: MCPClient().add_sse_server("a", "http://127.0.0.1/sse", api_key=" "), "api_key is empty"),
    ],
)
def test_mistakes_show_at_construction(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
