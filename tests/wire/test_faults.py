import asyncio
import time

import pytest
from aiohttp import web

from demo.stack import free_port, postgres
from tests.support import lab as labs
from tests.support.background import serve
from tests.support.canned import AS_TOOLBOX
from tests.support.proxy import proxy_to
from toolcrib import (
    CallTimeoutError,
    ConnectError,
    MCPToolbox,
    OutcomeUnknownError,
    ResponseTooLargeError,
    ToolError,
    answer,
)
from toolcrib._wire import retry

ONE = {"n": 1}


async def queries_become(db, count):
    query = "SELECT count(*) FROM pg_stat_activity WHERE state = 'active' AND query LIKE '%pg_sleep($1)%'"
    async with asyncio.timeout(5):
        while db.execute(f"{query} AND pid <> pg_backend_pid()").fetchone() != (count,):  # noqa: ASYNC110
            await asyncio.sleep(0.01)


async def test_connect_fails_while_the_server_is_down_and_works_later(own_lab, http_way):
    lab = own_lab()
    lab.server.stop()
    toolbox = lab.toolkit(http_way, toolsets="read")
    with pytest.raises(ConnectError, match=f"Toolbox at 127.0.0.1:{lab.server.port} is unreachable"):
        await toolbox.connect()
    assert not await toolbox.is_alive()
    lab.server.start()
    async with toolbox:
        assert await toolbox.is_alive()
        lab.server.stop()
        assert not await toolbox.is_alive()


@pytest.mark.parametrize(
    ("fault", "message"), [("html", "not .*MCP"), ("silence", "within 0.3 s|not MCP"), (404, "404")]
)
async def test_connect_fails_on_what_is_not_an_mcp_server(lab, proxy, http_way, fault, message):
    proxy.always = fault
    toolbox = lab.toolkit(
        http_way, proxy.url, toolsets="read", connect_timeout_seconds=0.3 if fault == "silence" else 9
    )
    with pytest.raises(ConnectError, match=message):
        await toolbox.connect()
    proxy.always = None
    await toolbox.connect()
    await toolbox.close()


async def test_calls_work_again_after_a_restart(own_lab, http_way, notes):
    lab = own_lab()
    async with lab.toolkit(http_way, toolsets="query") as toolbox:
        await toolbox.call("insert", {"note": "before"})
        lab.server.stop()  # These block the loop, so it has had no chance to see its sockets close.
        lab.server.start()
        await toolbox.call("insert", {"note": "after"})
        lab.server.stop()
        time.sleep(0.05)  # noqa: ASYNC251
        with pytest.raises(ConnectError, match="Nothing was changed"):
            await toolbox.call("insert", {"note": "during"})
        lab.server.start()
        await toolbox.call("insert", {"note": "later"})
    assert notes() == ["before", "after", "later"]


@pytest.mark.parametrize("fault", ["lose-reply", "bad-gateway"])
async def test_write_is_not_repeated_when_its_reply_is_lost(lab, proxy, http_way, notes, fault):
    async with lab.toolkit(http_way, proxy.url, toolsets="query") as toolbox:
        proxy.faults = [fault]
        with pytest.raises(OutcomeUnknownError, match="may have been applied") as caught:
            await toolbox.call("insert", {"note": "once"})
        assert len((await toolbox.call("rows", ONE)).rows) == 1
    assert notes() == ["once"]
    assert "Do not repeat" in caught.value.for_model


@pytest.mark.parametrize("fault", [408, 502, 503, 504, "html"])
async def test_write_behind_a_failing_proxy_is_unknown(lab, proxy, http_way, fault):
    async with lab.toolkit(http_way, proxy.url, toolsets="query", timeout_seconds=1) as toolbox:
        proxy.faults = [fault]
        with pytest.raises(OutcomeUnknownError):
            await toolbox.call("insert", {"note": "maybe"})
    assert len(proxy.calls) == 1


async def test_server_killed_in_mid_write_is_unknown(own_lab, http_way, db):
    lab = own_lab()
    async with lab.toolkit(http_way, toolsets="query") as toolbox:
        write = asyncio.create_task(toolbox.call("slow-insert", {"seconds": 0.3}))
        await queries_become(db, 1)
        lab.server.stop()
        lab.server.start()
        with pytest.raises(OutcomeUnknownError):
            await write
        assert len((await toolbox.call("rows", ONE)).rows) == 1
    await queries_become(db, 0)
    assert db.execute("SELECT count(*) FROM notes").fetchone() <= (1,)


@pytest.mark.parametrize("fault", [503, 429, "lose-reply"])
async def test_read_and_idempotent_write_are_retried(lab, proxy, http_way, db, fault):
    async with lab.toolkit(http_way, proxy.url, toolsets="query") as toolbox:
        for tool, arguments in [("rows", ONE), ("touch", None)]:
            proxy.faults = [fault]
            await toolbox.call(tool, arguments)
    assert len(proxy.calls) == 4


async def test_write_that_was_turned_away_is_retried(lab, proxy, http_way, notes):
    async with lab.toolkit(http_way, proxy.url, toolsets="query") as toolbox:
        proxy.faults = [429, 429]
        await toolbox.call("insert", {"note": "once"})
    assert notes() == ["once"]


async def test_failed_repeat_of_a_write_that_may_have_worked_is_unknown(own_lab, notes):
    statement = "INSERT INTO notes SELECT (1 / (1 - count(*)))::text FROM notes"
    lab = own_lab([labs.tool("once", statement, writes=True, annotations={"idempotentHint": True})])
    with proxy_to(lab.url) as proxy:
        async with lab.toolkit(url=proxy.url) as toolbox:
            proxy.faults = ["lose-reply"]
            with pytest.raises(OutcomeUnknownError):
                await toolbox.call("once")
    assert notes() == ["1"]


async def test_anothers_oversized_reply_does_not_pass_for_a_writes(lab, db):
    async with lab.toolkit("sse", toolsets="query", max_response_bytes=100_000) as toolbox:
        write = asyncio.create_task(toolbox.call("slow-insert", {"seconds": 30}))
        await queries_become(db, 1)
        with pytest.raises(ResponseTooLargeError):
            await toolbox.call("rows", {"n": 20_000})
        with pytest.raises(OutcomeUnknownError):
            await write
    await queries_become(db, 0)


@pytest.mark.parametrize("result", [{}, {"tools": [{}]}, {"tools": [1]}, {"tools": [{"name": "a", "inputSchema": 1}]}])
async def test_malformed_listing_is_a_connect_error(result):
    async def listing(request):
        return web.json_response({"jsonrpc": "2.0", "id": 1, "result": result | {"_meta": AS_TOOLBOX}})

    with serve(listing) as url, pytest.raises(ConnectError, match="not valid MCP"):
        await MCPToolbox(url).connect()


async def test_retries_are_bounded_and_keep_the_doubt(lab, proxy):
    async with lab.toolkit(url=proxy.url, toolsets="query") as toolbox:
        proxy.faults = [503] * 9
        with pytest.raises(ConnectError, match="503"):
            await toolbox.call("rows", ONE)
        assert len(proxy.calls) == retry.ATTEMPTS
        proxy.faults = [502, 401]
        with pytest.raises(OutcomeUnknownError):
            await toolbox.call("touch")


@pytest.mark.parametrize("wait", ["120", "Fri, 01 Jan 2100 00:00:00 GMT"])
async def test_retry_after_beyond_the_deadline_is_not_waited_for(lab, proxy, http_way, wait):
    async with lab.toolkit(http_way, proxy.url, toolsets="query") as toolbox:
        proxy.faults = [(429, {"Retry-After": wait})]
        with pytest.raises(ConnectError, match="429"):
            await toolbox.call("rows", ONE)
    assert len(proxy.calls) == 1


async def test_retry_after_is_honoured(lab, proxy):
    async with lab.toolkit(url=proxy.url, toolsets="query") as toolbox:
        proxy.faults = [(429, {"Retry-After": "1"})]
        call = asyncio.create_task(toolbox.call("rows", ONE))
        await asyncio.sleep(0.3)
        assert len(proxy.calls) <= 1
        assert len((await call).rows) == 1


@pytest.mark.parametrize(("tool", "error"), [("sleep", CallTimeoutError), ("slow-insert", OutcomeUnknownError)])
async def test_timeout_stops_the_sql(lab, http_way, db, notes, tool, error):
    async with lab.toolkit(http_way, toolsets="query", timeout_seconds=0.3, connect_timeout_seconds=20) as toolbox:
        with pytest.raises(error, match=r"within 0\.3 s"):
            await toolbox.call(tool, {"seconds": 30})
        await queries_become(db, 0)
        await toolbox.refresh_tools()
    assert notes() == []


async def test_cancellation_stops_the_sql_and_stays_a_cancellation(lab, http_way, db):
    async with lab.toolkit(http_way, toolsets="query") as toolbox:
        call = asyncio.create_task(toolbox.call("slow-insert", {"seconds": 30}))
        await queries_become(db, 1)
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call
        await queries_become(db, 0)
        assert len((await toolbox.call("rows", ONE)).rows) == 1


async def test_query_that_stdio_cannot_stop_does_not_block_the_next(lab, db):
    async with lab.toolkit("stdio", toolsets="query") as toolbox:
        call = asyncio.create_task(toolbox.call("sleep", {"seconds": 1.5}))
        await queries_become(db, 1)
        call.cancel()
        await asyncio.wait([call])
        assert len((await toolbox.call("rows", ONE)).rows) == 1
        await queries_become(db, 1)
    await queries_become(db, 0)


async def test_write_that_never_left_the_queue_changed_nothing(lab, http_way, db, notes):
    async def hold_up(context):
        await asyncio.sleep(context or 0)
        return {}

    options = {"max_connections": 1, "timeout_seconds": 0.8, "header_provider": hold_up}
    async with lab.toolkit(http_way, toolsets="query", connect_timeout_seconds=20, **options) as toolbox:
        write = asyncio.create_task(toolbox.call("insert", {"note": "queued"}, context=0.5))
        await asyncio.sleep(0.2)
        hog = asyncio.create_task(toolbox.call("sleep", {"seconds": 30}))
        with pytest.raises(ConnectError, match="Nothing was changed"):
            await write
        with pytest.raises(CallTimeoutError):
            await hog
    assert notes() == []


@pytest.mark.parametrize("way", ["direct", "sdk"])
async def test_full_pool_serves_callers_in_turn(lab, way):
    served = []

    async def caller(name):
        for _ in range(5):
            await toolbox.call("rows", ONE)
            served.append(name)

    async with lab.toolkit(way, toolsets="read", max_connections=1) as toolbox:
        await asyncio.gather(*map(caller, "abc"))
    assert set(served[:3]) == set("abc")


async def test_database_outage_is_an_error_and_heals(own_lab):
    with postgres() as database:
        lab = own_lab([labs.ROWS, labs.tool("write", "SELECT pg_sleep(30)", writes=True)], env=database.env)
        async with lab.toolkit() as toolbox:
            write = asyncio.create_task(toolbox.call("write"))
            await asyncio.sleep(0.2)
            database.stop()
            with pytest.raises(OutcomeUnknownError, match="lost its connection to the database"):
                await write
            for tool, arguments in [("rows", ONE), ("write", None)]:
                with pytest.raises(ToolError, match="failed to connect"):
                    await toolbox.call(tool, arguments)
            database.start()
            assert len((await toolbox.call("rows", ONE)).rows) == 1
            database.stop()
            database.start()
            assert len((await toolbox.call("rows", ONE)).rows) == 1


async def test_tls_to_a_plain_port_is_named(lab, http_way):
    with pytest.raises(ConnectError, match="TLS"):
        await lab.toolkit(http_way, lab.url.replace("http:", "https:"), toolsets="read").connect()


async def test_environments_proxy_is_not_used_for_loopback(lab, http_way, monkeypatch):
    with proxy_to(f"http://127.0.0.1:{free_port()}") as corporate:
        monkeypatch.setenv("http_proxy", corporate.url)
        monkeypatch.setenv("no_proxy", "")
        async with lab.toolkit(http_way, toolsets="read") as toolbox:
            assert await toolbox.is_alive()
    assert corporate.seen == []


@pytest.mark.parametrize(
    ("exempt", "used"),
    [("10.0.0.0/8", False), ("a.test, 10.1.2.3:5000", False), ("10.1.2.3", False), ("10.1.2.3:80,11.0.0.0/8", True)],
)
def test_no_proxy_takes_networks_and_ports(monkeypatch, exempt, used):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
    monkeypatch.setenv("no_proxy", exempt)
    assert bool(MCPToolbox("http://10.1.2.3:5000")._settings.address.proxy) == used  # Nothing connects.


async def test_long_response_header(lab, proxy, http_way):
    proxy.reply_headers = {"content-security-policy": "x" * 9000}
    async with lab.toolkit(http_way, proxy.url, toolsets="read") as toolbox:
        assert len((await toolbox.call("rows", ONE)).rows) == 1


async def test_concurrent_requests_have_distinct_ids(lab, proxy):
    async with lab.toolkit(url=proxy.url, toolsets="read") as toolbox:
        await asyncio.gather(*(toolbox.call("rows", ONE) for _ in range(5)))
    assert len({seen.message["id"] for seen in proxy.calls}) == 5


async def test_refused_database_login_is_in_the_log_and_not_for_the_model(own_lab, database_env, db, caplog):
    db.execute("DROP ROLE IF EXISTS night_clerk; CREATE ROLE night_clerk LOGIN PASSWORD 'x'")
    async with own_lab(env=database_env | {"DB_USER": "night_clerk", "DB_PASSWORD": "x"}).toolkit() as toolbox:
        db.execute("ALTER ROLE night_clerk NOLOGIN")
        db.execute("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = 'night_clerk'")
        said = await answer(toolbox.functions["rows"], {"n": 1})
    assert said.text == "Error: The tool could not use its database. Nothing was changed."
    assert "user=night_clerk" in caplog.text


async def test_timeout_does_not_claim_that_the_query_was_stopped(lab, db):
    async with lab.toolkit("stdio", toolsets="query", timeout_seconds=0.2, connect_timeout_seconds=20) as toolbox:
        said = await answer(toolbox.functions["sleep"], {"seconds": 0.6})
    assert str(said.error).endswith("so 'sleep' was given up. Ask for less, or raise timeout_seconds.")
    assert said.text == "Error: The call took too long. Ask for less."
    await queries_become(db, 0)
