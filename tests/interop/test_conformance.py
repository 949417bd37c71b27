"""Our server under the MCP project's conformance suite, whose scenarios name the tools and prompts below."""

import json
import subprocess

import anyio
import mcp_types as types
import pytest
from mcp import Client
from mcp.server import Server

from tests.server.serving import running
from tests.support.sample_server import PIXEL
from toolcrib import MCPServer, MCPTools

APPLY = [
    "server-initialize",
    "ping",
    "dns-rebinding-protection",
    "server-sse-multiple-streams",
    "json-schema-2020-12",
    "tools-list",
    "tools-call-simple-text",
    "tools-call-image",
    "tools-call-audio",
    "tools-call-embedded-resource",
    "tools-call-mixed-content",
    "tools-call-error",
    "prompts-list",
    "prompts-get-simple",
    "prompts-get-with-args",
    "prompts-get-embedded-resource",
    "prompts-get-with-image",
]
# Optional parts of the protocol that the server leaves out. Its one use of elicitation is to confirm a call.
LEFT_OUT = (
    "resources-",
    "logging-",
    "completion-",
    "elicitation-",
    "server-sse-polling",
    "tools-call-with-logging",
    "tools-call-with-progress",
    "tools-call-sampling",
    "tools-call-elicitation",
)

IMAGE = types.ImageContent(data=PIXEL, mime_type="image/png")
SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"type": "object", "properties": {"town": {"type": "string"}}}},
    "properties": {"address": {"$ref": "#/$defs/address"}},
    "additionalProperties": False,
}


def embedded(uri="memo://motto"):
    return types.EmbeddedResource(resource=types.TextResourceContents(uri=uri, mime_type="text/plain", text="Measure."))


TOOLS = {
    "test_simple_text": lambda: "Hello.",
    "test_image_content": lambda: IMAGE,
    "test_audio_content": lambda: types.AudioContent(data="UklGRg==", mime_type="audio/wav"),
    "test_embedded_resource": lambda: embedded(),
    "test_multiple_content_types": lambda: ["Hello.", IMAGE, embedded()],
    "test_error_handling": lambda: 1 / 0,
}
PROMPTS = {
    "test_simple_prompt": "Say hello.",
    "test_prompt_with_arguments": lambda arg1, arg2: f"Compare {arg1} with {arg2}.",
    "test_prompt_with_embedded_resource": lambda resourceUri: [embedded(resourceUri), "Summarise it."],
    "test_prompt_with_image": lambda: [IMAGE, "Describe it."],
}


async def list_upstream_tools(context, params):
    return types.ListToolsResult(tools=[types.Tool(name="json_schema_2020_12_tool", input_schema=SCHEMA)])


@pytest.fixture(scope="module")
async def checks(node, tmp_path_factory):
    """Runs the whole suite once, and gives each scenario's checks."""
    folder = tmp_path_factory.mktemp("conformance")
    async with Client(Server("upstream", on_list_tools=list_upstream_tools)) as upstream:
        server = MCPServer("conformance", tools=TOOLS, prompts=PROMPTS, toolkits=[MCPTools(session=upstream)])
        async with running(server) as url:
            command = node("conformance", "server", "--url", url, "--suite", "all", "--output-dir", folder)
            with anyio.fail_after(120):
                done = await anyio.run_process(command, cwd=folder, check=False, stderr=subprocess.STDOUT)
    reports = {path.parent.name: json.loads(path.read_bytes()) for path in folder.glob("*/checks.json")}
    assert reports, done.stdout.decode()[-2000:]
    # A report's folder is `server-<scenario>-<timestamp>`.
    return {name.removeprefix("server-").rsplit("-", 6)[0]: report for name, report in reports.items()}


@pytest.mark.parametrize("scenario", APPLY)
async def test_scenario_passes(checks, scenario):
    assert {check["status"] for check in checks[scenario]} - {"INFO"} == {"SUCCESS"}, checks[scenario]


async def test_every_scenario_applies_or_is_knowingly_left_out(checks):
    assert {name for name in checks if not name.startswith(LEFT_OUT)} == set(APPLY)
