import pytest
from google.adk import Workflow
from google.adk.runners import InMemoryRunner
from google.adk.workflow import RetryConfig

from tests.support.model import in_turn, script


@pytest.fixture
def framework():
    return "adk"


async def test_retried_agent_does_not_write_again(driver, lab, model, notes):
    driver.client.max_retries = 0
    agent = driver.agent(lab.toolkit(toolsets="write")).agent
    agent.retry_config = RetryConfig(max_attempts=2, initial_delay=0)
    runner = InMemoryRunner(Workflow(name="flow", edges=[("START", agent)]))
    await driver.run(runner, script(("insert", {"note": "x"}), in_turn(500, "Done.")))
    assert (notes(), "has already been called with" in model.tool_replies[0]) == (["x"], True)


async def test_adks_own_filter_applies(driver, lab, model):
    runner = driver.agent(lab.toolkit(toolsets="write"))
    runner.agent.tools[0].tool_filter = ["echo"]
    await driver.run(runner, "Hello.")
    assert model.offered[0].keys() == {"echo"}


async def test_toolkit_without_its_adapter_fails_the_run(driver, lab, model):
    runner = driver.agent(toolkit := lab.toolkit(toolsets="read"))
    runner.agent.tools = [toolkit]
    with pytest.raises(TypeError, match=r"toolcrib\.adk\.as_toolset"):
        await driver.run(runner, "Hello")
    assert not model.requests
