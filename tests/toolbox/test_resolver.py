"""toolbox-core's own request, and its intersection with what is discovered over MCP."""

import asyncio
from contextlib import contextmanager

import pytest
from aiohttp import web

from tests.support.background import serve
from tests.support.proxy import Proxy
from toolcrib import AuthError, ConnectError, MCPToolbox, ResponseTooLargeError, SelectionError


@contextmanager
def two_faced(lab, answer):
    """A server that is the lab to toolcrib, while `answer` deals with toolbox-core."""
    proxy = Proxy(lab.url, "")

    async def handle(request):
        return await (answer if b"toolbox-core" in await request.read() else proxy.handle)(request)

    with serve(handle) as url:
        yield url


def serving(lab, toolset):
    return Proxy(f"{lab.url}/mcp/{toolset}", "/mcp/read").handle


async def test_only_tools_that_both_found_are_offered(lab, caplog):
    with two_faced(lab, serving(lab, "write")) as url:
        async with MCPToolbox(url, "read") as toolbox:
            assert list(toolbox.functions) == await toolbox.load_toolset_safe("read") == ["echo"]
            with pytest.raises(SelectionError):
                await toolbox.call("rows", {"n": 1})
    assert "did not find ['rows']" in caplog.text


@pytest.mark.parametrize("way", ["direct", "direct-legacy"])
async def test_its_request_has_our_address_headers_and_socket(lab, proxy, way):
    async with lab.toolkit(way, f"{proxy.url}?key=1", toolsets="read", header_provider=lambda: {"X-Team": "blue"}):
        pass
    assert [seen.message["method"] for seen in proxy.seen].count("tools/list") == 2
    assert any(seen.by_toolbox_core for seen in proxy.seen)
    assert {(seen.path, seen.headers["x-team"]) for seen in proxy.seen} == {("/mcp/read?key=1", "blue")}
    assert len(proxy.peers) == 1


async def test_its_request_follows_no_redirect(lab, proxy):
    async def redirect(request):
        return web.Response(status=307, headers={"location": f"{proxy.url}/mcp/read"})

    with two_faced(lab, redirect) as url, pytest.raises(ConnectError, match="follow no redirect"):
        await MCPToolbox(url, "read", headers={"X-Key": "secret"}).connect()
    assert proxy.seen == []


async def silence(request):
    await asyncio.Event().wait()


async def refusal(request):
    return web.Response(status=401)


async def flood(request):
    return web.json_response({"padding": "x" * 20_000})


@pytest.mark.parametrize(
    ("answer", "error"), [(silence, ConnectError), (refusal, AuthError), (flood, ResponseTooLargeError)]
)
async def test_its_request_has_our_deadline_errors_and_size_limit(lab, answer, error):
    with two_faced(lab, answer) as url, pytest.raises(error):
        await MCPToolbox(url, "read", connect_timeout_seconds=1, max_response_bytes=10_000).connect()


async def test_its_request_is_retried(lab):
    answers = [serving(lab, "read"), lambda request: asyncio.sleep(0, web.Response(status=503))]
    with two_faced(lab, lambda request: answers.pop()(request)) as url:
        async with MCPToolbox(url, "read") as toolbox:
            assert list(toolbox.functions) == ["rows", "echo"]
