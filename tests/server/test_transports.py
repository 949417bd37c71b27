import asyncio
import contextvars
import json
import signal
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import httpx2
import mcp_types as types
import pytest
from fastapi import FastAPI
from mcp import Client, StdioServerParameters

from tests.server.serving import HELLO, answer, connected, hosting, http, listening, running
from toolcrib import ConnectError, MCPServer, MCPTools
from toolcrib.server import Context

PROGRAM = """
import asyncio, signal, sys
from toolcrib import MCPServer, MCPToolbox
from toolcrib.server import Context

def noisy(context: Context):
    print("This must stay off the wire.", flush=True)
    return [*context.headers, *sys.stdin]

toolbox = MCPToolbox(sys.argv[1], toolsets=["write"], require_confirmation="writes")
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    asyncio.run(MCPServer("test", tools=[noisy], toolkits=[toolbox]).run_stdio())
    print("Input ended, agno:", "agno" in sys.modules, file=sys.stderr)
except KeyboardInterrupt:
    print("Interrupted", file=sys.stderr)
"""


def pinger():
    return MCPServer("test", tools={"ping": lambda: "pong"})


async def test_stdio_serves_functions_and_confirms_writes(lab, notes, era):
    async def accept(context, params):
        return types.ElicitResult(action="accept")

    program = StdioServerParameters(command=sys.executable, args=["-W", "error", "-c", PROGRAM, lab.url])
    async with Client(program, mode=era, elicitation_callback=accept) as client:
        assert await answer(client, "noisy") == "[]"
        await answer(client, "insert", {"note": "yes"})
    assert notes() == ["yes"]


@pytest.mark.parametrize(("interrupt", "ending"), [(False, "Input ended, agno: False"), (True, "Interrupted")])
def test_stdio_server_ends_quietly_with_its_input_or_ctrl_c(lab, interrupt, ending):
    command, pipe = [sys.executable, "-W", "error", "-c", PROGRAM, lab.url], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as process:
        print(json.dumps(HELLO), file=process.stdin, flush=True)
        assert json.loads(process.stdout.readline())["result"]["serverInfo"]["name"] == "test"
        process.send_signal(signal.SIGINT) if interrupt else process.stdin.close()
        assert (process.wait(30), process.stderr.read().strip()) == (0, ending)


async def test_http_listens_on_loopback_until_it_is_cancelled(lab, monkeypatch):
    bound, create = [], socket.create_server
    monkeypatch.setattr(socket, "create_server", lambda at, **options: bound.append(at[0]) or create(at, **options))
    toolkit = lab.toolkit(toolsets=["read"])
    async with running(MCPServer("test", toolkits=[toolkit]), path="/tools/") as url, http() as web:
        paths = ["/tools", "/tools/", "/", "/mcp"]
        statuses = [(await web.post(url.replace("/tools/", path), json=HELLO)).status_code for path in paths]
    assert statuses == [200, 200, 404, 404]
    assert set(bound) == {"127.0.0.1"}
    assert not listening(urlsplit(url).port)
    assert not toolkit.initialized


async def test_port_in_use_is_an_os_error():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(OSError, match="in use"):
        await pinger().run_http(port=taken.getsockname()[1])


@pytest.mark.parametrize("options", [{"host": ""}, {"port": 70_000}])
async def test_impossible_address_is_a_value_error(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        await pinger().run_http(**{"port": -1} | options)


async def test_toolkit_that_cannot_connect_stops_the_start(lab, proxy):
    proxy.always = "html"
    good = lab.toolkit(toolsets=["read"])
    with pytest.raises(ConnectError):
        await MCPServer("test", toolkits=[good, lab.toolkit(url=proxy.url, toolsets=["odd"])]).run_http(port=0)
    assert not good.initialized


@pytest.mark.parametrize("version", ["2025-11-25", "2026-07-28"])
async def test_foreign_host_or_origin_is_refused(version):
    cases = [
        ({"host": "evil.example"}, 421),
        ({"host": "localhost.evil.example:80"}, 421),
        ({"origin": "https://evil.example"}, 403),
        ({"origin": "http://127.0.0.1.evil.example"}, 403),
        ({"origin": "null"}, 403),
    ]
    async with running(pinger()) as url, http({"mcp-protocol-version": version}) as web:
        assert [(h, (await web.post(url, json=HELLO, headers=h)).status_code) for h, _ in cases] == cases


@pytest.mark.parametrize(
    ("options", "headers", "status"),
    [
        ({}, {"host": "localhost", "origin": "http://localhost:6274"}, 200),
        ({}, {"host": "tools.example"}, 421),
        ({"allowed_hosts": "tools.example"}, {"host": "tools.example:8443"}, 200),
        ({"allowed_hosts": ["tools.example"]}, {"host": "evil.example"}, 421),
        ({"allowed_hosts": ["*"]}, {"host": "any.example"}, 200),
        ({"allowed_hosts": ["*"]}, {"host": "evil.example", "origin": "http://evil.example"}, 403),
        ({"allowed_origins": ["https://app.example"]}, {"origin": "https://app.example"}, 200),
    ],
)
async def test_app_admits_just_the_listed_hosts_and_origins(options, headers, status):
    app = pinger().app(**options)
    async with app.lifespan(), http(headers, transport=httpx2.ASGITransport(app)) as web:
        assert (await web.post("http://127.0.0.1/mcp", json=HELLO)).status_code == status


@pytest.mark.parametrize(
    ("socket_address", "login_in_front", "status"),
    [
        ("192.0.2.1", False, 403),
        ("[2001:db8::1]", False, 403),
        ("192.0.2.1", True, 200),
        ("[::ffff:127.0.0.1]", False, 200),
    ],
)
async def test_app_with_no_login_answers_only_on_loopback(socket_address, login_in_front, status):
    app = pinger().app(login_in_front=login_in_front)
    # This transport opens no socket. It only tells the app that the URL's address is the one it listens on.
    async with app.lifespan(), http({"host": "localhost"}, transport=httpx2.ASGITransport(app)) as web:
        assert (await web.post(f"http://{socket_address}/mcp", json=HELLO)).status_code == status


@pytest.mark.parametrize(
    "options", [{"path": "mcp"}, {"allowed_hosts": ["https://a.example"]}, {"allowed_origins": ["a.example"]}]
)
def test_option_that_could_never_match_is_a_value_error(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        pinger().app(**options)


@pytest.mark.parametrize(("prefix", "path"), [("/mcp", "/mcp"), ("/", "/mcp"), ("/api", "/api/mcp")])
async def test_mounted_in_fastapi_with_and_without_a_trailing_slash(lab, prefix, path):
    toolkit = lab.toolkit(toolsets=["read"])
    api = FastAPI()
    api.mount(prefix, MCPServer("test", toolkits=[toolkit]).app())
    with hosting(api) as base:
        for url in (base + path, f"{base}{path}/"):
            for era in ("legacy", "auto"):
                async with connected(url, era) as client:
                    assert await answer(client, "rows", {"n": 1}) == '{"id":1,"name":"row 1"}'
                assert toolkit.initialized
    assert not toolkit.initialized


async def test_route_beside_the_mount_spares_clients_the_redirect():
    api, app = FastAPI(), pinger().app()
    api.mount("/mcp", app)
    api.add_route("/mcp", app)
    with hosting(api) as base:
        for path in ("/mcp", "/mcp/"):
            async with MCPTools(url=base + path) as client:
                assert (await client.call("ping")).text == "pong"


async def test_mounted_app_answers_503_until_its_toolkit_connects(lab, proxy):
    api = FastAPI()
    api.mount("/", MCPServer("test", toolkits=[lab.toolkit(url=proxy.url, toolsets=["read"])]).app())
    proxy.always = "html"
    with hosting(api) as base:
        async with http(base_url=base) as web:
            down = await web.post("/mcp", json=HELLO)
            proxy.always = None
            replies = await asyncio.gather(*(web.post("/mcp", json=HELLO) for _ in range(5)))
    assert (down.status_code, "127.0.0.1" in down.text) == (503, False)
    assert [reply.status_code for reply in replies] == [200] * 5


@pytest.mark.parametrize("hosted", [False, True])
def test_lifespan_connects_before_the_first_request(lab, hosted):
    toolkit = lab.toolkit(toolsets=["read"])
    app = MCPServer("test", toolkits=[toolkit]).app()
    with hosting(FastAPI(lifespan=app.lifespan) if hosted else app):
        assert toolkit.initialized
    assert not toolkit.initialized


async def test_what_middleware_sets_belongs_to_its_own_request(era):
    user = contextvars.ContextVar("user", default=None)

    def me(context: Context):
        return [user.get(), context.request.state.user]

    api = FastAPI()
    api.mount("/", MCPServer("test", tools=[me]).app())

    @api.middleware("http")
    async def log_in(request, call_next):
        request.state.user = request.headers.get("x-user")
        if request.state.user:
            user.set(request.state.user)
        return await call_next(request)

    with hosting(api) as base:
        for name in ("ana", "ben", None):
            async with connected(f"{base}/mcp", era, name and {"x-user": name}) as client:
                assert json.loads(await answer(client, "me")) == [name, name]


async def test_caller_that_gives_up_cancels_the_call(era):
    started, stopped = asyncio.Event(), asyncio.Event()

    async def wait():
        try:
            started.set()
            await asyncio.Event().wait()
        finally:
            stopped.set()

    async with running(MCPServer("test", tools=[wait])) as url, connected(url, era) as client:
        call = asyncio.create_task(client.call_tool("wait"))
        await started.wait()
        call.cancel()
        assert await asyncio.wait_for(stopped.wait(), 10)


async def test_sessions_that_are_left_open_make_room(monkeypatch):
    monkeypatch.setattr("toolcrib.server._sessions.MOST_IDLE", 5)

    async def ping(session):
        message = {"jsonrpc": "2.0", "id": 2, "method": "ping"}
        return (await web.post(url, json=message, headers={"mcp-session-id": session})).status_code

    async with running(MCPServer("test")) as url, http() as web:
        sessions = []
        for _ in range(12):
            sessions.append((await web.post(url, json=HELLO)).headers["mcp-session-id"])
            assert await ping(sessions[0]) == 200
        assert [await ping(session) for session in sessions] == [200] + [404] * 7 + [200] * 4
