"""Replies and inputs far past any sensible size. Each runs in a process whose memory and CPU time are capped."""

import gzip
import subprocess
import sys
from contextlib import suppress

import pytest
from aiohttp import web

from tests.support.canned import AS_TOOLBOX, READ, canned, text

MEGABYTE = b"x" * 2**20
CAPPED = """
import resource, sys, time
import mcp
from toolcrib import *
used = int(open("/proc/self/statm").read().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (used + 300 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 8,) * 2)
try:
{}
except ToolcribError as error:
    print(type(error).__name__, error)
"""
FLOODING = """
import json, sys
for line in sys.stdin:
    message = json.loads(line)
    result = {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": {"name": "a", "version": "1"}}
    result["tools"] = [{"name": "read", "annotations": {"readOnlyHint": True}}]
    if message["method"] == "tools/call":
        for _ in range(700):
            getattr(sys, sys.argv[1]).write("x" * 2**20)
        result = {"content": [{"type": "text", "text": "Done."}]}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"""


def capped(*lines):
    program = CAPPED.format("\n".join(f"    {line}" for line in lines))
    done = subprocess.run([sys.executable, "-"], input=program, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout


def read(toolkit):
    return capped(f"with {toolkit}, max_response_bytes=10**7) as tools:", "    print(tools.call_sync('read').text)")


async def listing(request, message):
    return {"tools": [READ], "_meta": AS_TOOLBOX}


@pytest.mark.parametrize("kind", ["MCPTools", "MCPToolbox"])
@pytest.mark.parametrize("form", ["gzip", "event", "json"])
def test_flood_over_http(kind, form):
    async def call(request, message):
        headers = {"content-type": "text/event-stream" if form == "event" else "application/json"}
        response = web.StreamResponse(headers=headers | ({"content-encoding": "gzip"} if form == "gzip" else {}))
        chunk = gzip.compress(MEGABYTE * 20) if form == "gzip" else MEGABYTE
        with suppress(ConnectionError):
            await response.prepare(request)
            await response.write(chunk if form == "gzip" else b"data: ")
            for _ in range(700):
                await response.write(chunk)
        return response

    with canned(call=call, listing=listing) as server:
        assert read(f"{kind}(url={server.url!r}").startswith("ResponseTooLargeError")


@pytest.mark.parametrize(("stream", "outcome"), [("stdout", "ResponseTooLargeError"), ("stderr", "Done.")])
def test_endless_line_from_a_subprocess(stream, outcome):
    assert read(f"MCPTools({[sys.executable, '-c', FLOODING, stream]!r}").startswith(outcome)


def test_thousands_of_columns_with_one_name():
    async def call(request, message):
        return {"content": text("{" + ",".join(['"a":1'] * 5000) + "}")["content"] * 2}

    with canned(call=call, listing=listing) as server:
        said = capped(f"result = MCPToolbox({server.url!r}).call_sync('read')", "print(result.text, result.rows[1])")
    assert said.endswith("'a_5000': 1}\n")


def test_thousands_of_images():
    async def call(request, message):
        images = [{"type": "image", "mimeType": "image/png", "data": f"{'A' * 500}{n:04}"} for n in range(2000)]
        return {"content": images, "structuredContent": {"note": "A" * 4_000_000}}

    with canned(call=call) as server:
        assert capped(f"print(len(MCPTools(url={server.url!r}).call_sync('read').media))") == "2000\n"


def test_typo_among_fifty_thousand_tools():
    with canned([{"name": f"search_the_orders_of_region_{n}"} for n in range(50_000)]) as server:
        said = capped(f"MCPTools(url={server.url!r}, include_tools='serch_the_orders_of_region_31415').call_sync('a')")
    assert said.endswith("Did you mean 'search_the_orders_of_region_31415'?\n")


def test_long_config_with_comments(tmp_path):
    settings = "".join(f'// Setting {n}.\n"editor.setting{n}": [1, 2,],\n' for n in range(12_000))
    (path := tmp_path / "settings.json").write_text("{" + settings + '"mcpServers": {"db": {"command": "x"}}}')
    assert capped(f"print(*MCPClient.from_config({str(path)!r}).servers)") == "db\n"


def test_huge_argument_name_is_clipped(lab):
    said = capped(f"MCPToolbox({lab.url!r}, 'read').call_sync('echo', {{'g' * 2**20: 1}})")
    assert (said[:13], len(said) < 300) == ("ArgumentError", True)
