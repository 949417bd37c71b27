import pytest
from agents import Runner, RunState

from tests.support.model import script


@pytest.fixture
def framework():
    return "openai-agents"


async def test_tool_dropped_by_a_refresh_leaves_an_existing_agent(driver, lab, proxy, model):
    async with lab.toolkit(url=f"{proxy.url}/mcp/read", append_mcp_to_url=False) as toolbox:
        agent = driver.agent(toolbox)
        proxy.prefix, proxy.upstream = "/mcp/read", f"{lab.url}/mcp/write"
        await toolbox.refresh_tools()
        await driver.run(agent, "Hello.")
    assert model.offered[0].keys() == {"echo"}


async def test_stored_run_resumes_on_a_new_agent(driver, lab, notes):
    async with lab.toolkit(toolsets="write", require_confirmation="writes") as toolbox:
        paused = await driver.run(driver.agent(toolbox), script(("insert", {"note": "later"})))
        agent = driver.agent(toolbox)
        state = await RunState.from_string(agent, paused.native.to_state().to_string())
        state.approve(state.get_interruptions()[0])
        await Runner.run(agent, state)
    assert notes() == ["later"]
