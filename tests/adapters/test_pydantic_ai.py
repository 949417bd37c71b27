from dataclasses import replace

import pytest
from pydantic_ai import DeferredToolRequests
from pydantic_ai.messages import ToolReturnPart

from tests.support.background import lets_go
from tests.support.model import script
from toolcrib import ConnectError, MCPClient, MCPTools
from toolcrib.pydantic_ai import as_toolset

INSERT = ("insert", {"note": "one"})


@pytest.fixture
def framework():
    return "pydantic-ai"


@pytest.mark.parametrize("entry", ["async", "sync"])
async def test_each_run_opens_a_toolkit_that_nobody_holds(driver, lab):
    client = MCPClient({"lab": lab.toolkit(toolsets="read", refresh_connection=True)})
    agent = driver.agent(client)
    for _ in range(2):
        assert (await driver.run(agent, script(("lab_rows", {"n": 1})))).text == '{"id":1,"name":"row 1"}'
        assert await lets_go(client)


async def test_entered_agent_refreshes_for_each_run_and_lets_go_if_that_fails(driver, lab, proxy):
    toolbox = lab.toolkit(url=proxy.url, toolsets="read", refresh_connection=True)
    async with driver.agent(toolbox) as agent:
        assert (await driver.run(agent, "Hello.")).text == "Nothing to do."
        proxy.always = "html"
        with pytest.raises(ConnectError):
            await driver.run(agent, "Hello.")
    assert not toolbox.initialized


async def test_tool_dropped_in_mid_run_is_reported_to_the_model(driver, lab, proxy, notes):
    toolbox = lab.toolkit(url=f"{proxy.url}/mcp/write", append_mcp_to_url=False)
    agent = driver.agent(toolbox)

    @agent.instructions
    async def drop_it_once_listed(ctx):
        proxy.prefix, proxy.upstream = "/mcp/write", f"{lab.url}/mcp/read"
        await toolbox.refresh_tools()

    assert "not available" in (await driver.run(agent, script(INSERT))).text
    assert notes() == []


async def test_prepare_function_neither_edits_the_toolkit_nor_lifts_confirmation(driver, lab, notes):
    def prepare(ctx, definitions):
        definitions[0].parameters_json_schema["properties"]["note"]["description"] = ctx.deps
        return [replace(definition, kind="function") for definition in definitions]

    toolbox = lab.toolkit(tool_name="insert", require_confirmation=True)
    paused = await driver.run(driver.agent_with(as_toolset(toolbox).prepared(prepare)), script(INSERT))
    assert (paused.pending, notes()) == ([INSERT], [])
    assert toolbox.functions["insert"].parameters["properties"]["note"]["description"] == "The note."


async def test_toolsets_filter_by_annotation_and_take_a_prefix(driver, lab, model):
    def reads(user):
        toolset = as_toolset(lab.toolkit(toolsets="write", bound_params={"guest": user}))
        return toolset.filtered(lambda ctx, definition: definition.annotations.read_only).prefixed(user)

    outcome = await driver.run(driver.agent_with(reads("a"), reads("b")), script(("b_echo", {})))
    assert model.offered[0].keys() == {"a_echo", "b_echo"}
    assert outcome.text == '{"guest":"b","note":null}'


async def test_streamed_run_pauses(driver, lab, notes):
    agent = driver.agent(lab.toolkit(toolsets="write", require_confirmation="writes"))
    async with agent.run_stream(script(INSERT)) as stream:
        assert isinstance(await stream.get_output(), DeferredToolRequests)
    assert notes() == []


async def test_audio_is_named_to_the_model_and_kept_for_the_application(driver, sample_http):
    outcome = await driver.run(driver.agent(MCPTools(url=sample_http)), script(("media", {})))
    [part] = [p for message in outcome.native.all_messages() for p in message.parts if isinstance(p, ToolReturnPart)]
    assert "audio/wav" in outcome.text
    assert [(sound.media_type, sound.data) for sound in part.metadata] == [("audio/wav", b"RIFF")]
