"""Our client against the MCP project's server-everything."""

import base64
import os
import subprocess
from contextlib import contextmanager

import pytest

from demo.stack import free_port
from tests.server.serving import served
from tests.support.background import wait_until
from toolcrib import ArgumentError, CallTimeoutError, MCPTools, SelectionError, ToolError

FETCHES_URLS = "gzip-file-as-resource"


@contextmanager
def started(node, transport, log):
    """Yield the options that reach the server."""
    if transport == "stdio":
        yield {"command": node("server-everything", "stdio")}
        return
    port = free_port()
    command, env = node("server-everything", transport), {"PATH": os.environ["PATH"], "PORT": str(port)}
    with log.open("w") as output, subprocess.Popen(command, env=env, stdout=output, stderr=output) as process:
        try:
            wait_until(lambda: "listening on 127.0.0.1" in log.read_text() or process.poll() is not None, 60)
            assert process.poll() is None, log.read_text()
            yield {"url": f"http://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp'}"}
        finally:
            process.kill()


@pytest.fixture(scope="module", params=["stdio", "sse", "streamableHttp"])
def address(request, node, tmp_path_factory):
    with started(node, request.param, tmp_path_factory.mktemp("everything") / "log") as options:
        yield options | {"exclude_tools": [FETCHES_URLS]}


@pytest.fixture(scope="module")
def everything(address):
    with MCPTools(**address) as toolkit:
        yield toolkit


async def test_text(everything):
    assert (await everything.call("echo", {"message": 'Zoë "<&>"\n'})).text == 'Echo: Zoë "<&>"\n'
    assert "is 3.5" in (await everything.call("get-sum", {"a": 1, "b": 2.5})).text


async def test_image_stays_media(everything):
    result = await everything.call("get-tiny-image")
    (image,) = result.media
    assert base64.b64decode(image.data).startswith(b"\x89PNG")
    assert image.data not in result.text


async def test_annotations_survive(everything):
    result = await everything.call("get-annotated-message", {"messageType": "error", "includeImage": True})
    assert [(block.type, bool(block.annotations.audience)) for block in result.content] == [
        ("text", True),
        ("image", True),
    ]


async def test_resource_links_are_named_in_the_text_and_can_be_read(everything):
    result = await everything.call("get-resource-links", {"count": 2})
    links = [block.uri for block in result.content if block.type == "resource_link"]
    assert len(links) == 2
    for uri in links:
        assert uri in result.text
        assert (await everything.read_resource(uri)).contents[0].uri == uri


async def test_embedded_text_is_text_and_an_embedded_blob_is_media(everything):
    text = await everything.call("get-resource-reference", {"resourceType": "Text", "resourceId": 1})
    blob = await everything.call("get-resource-reference", {"resourceType": "Blob", "resourceId": 2})
    (embedded,) = [block.resource.text for block in text.content if block.type == "resource"]
    assert (embedded in text.text, text.media) == (True, [])
    assert base64.b64decode(blob.media[0].resource.blob).startswith(b"Resource 2")


async def test_structured_content_is_a_row_and_reaches_the_model_once(everything):
    result = await everything.call("get-structured-content", {"location": "Chicago"})
    assert result.rows == [result.structured_content]
    assert result.text.count("temperature") == 1


async def test_resources_and_prompts(everything):
    resource = (await everything.list_resources())[0]
    assert (await everything.read_resource(resource.uri)).contents[0].text
    assert "args-prompt" in [prompt.name for prompt in await everything.list_prompts()]
    assert "Basel" in (await everything.get_prompt("args-prompt", {"city": "Basel"})).messages[0].content.text


async def test_failures_are_errors_of_the_right_kind(everything):
    with pytest.raises(ToolError, match="number"):
        await everything.call("get-sum", {"a": "one", "b": 2})
    with pytest.raises(ArgumentError, match="Did you mean 'message'"):
        await everything.call("echo", {"mesage": "hi"})
    with pytest.raises(SelectionError):
        await everything.call("get-nothing")
    assert FETCHES_URLS not in everything.functions
    assert await everything.is_alive()


async def test_auto_mode_falls_back_and_the_session_outlives_a_timeout(address):
    async with MCPTools(**address, protocol_mode="auto", timeout_seconds=1, connect_timeout_seconds=60) as toolkit:
        with pytest.raises(CallTimeoutError):
            await toolkit.call("trigger-long-running-operation", {"duration": 1.5, "steps": 3})
        assert (await toolkit.call("echo", {"message": "hi"})).text == "Echo: hi"


async def test_gateway_checks_its_schemas_and_passes_its_media_on(everything):
    async with served(toolkits=[everything]) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == list(everything.functions)
        assert (await client.call_tool("get-tiny-image")).content[1:] == (await everything.call("get-tiny-image")).media
        refused = await client.call_tool("get-sum", {"a": "one", "b": 2})
    assert refused.content[0].text == "Error: Invalid arguments for 'get-sum': a: 'one' is not of type 'number'."
