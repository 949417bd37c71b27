import pytest
from llama_index.core.workflow import Context, InputRequiredEvent, StartEvent, StopEvent, Workflow, step
from pydantic import BaseModel
from workflows.retry_policy import retry_policy, stop_after_attempt, wait_fixed

from tests.support.model import script
from toolcrib.llamaindex import as_tools
from toolcrib.middleware import budget


@pytest.fixture
def framework():
    return "llamaindex"


class State(BaseModel):
    tries: int = 0


async def test_retried_step_writes_once_and_cannot_pause(lab, notes):
    class Flow(Workflow):
        @step(retry_policy=retry_policy(stop=stop_after_attempt(2), wait=wait_fixed(0)))
        async def write(self, context: Context[State], start: StartEvent) -> StopEvent:
            outputs = [await insert.acall(note=note) for note in ("a", "ask")]
            assert context.retry_info().retry_number
            return StopEvent(outputs)

    asks = {"insert": lambda call: call.arguments["note"] == "ask"}
    async with lab.toolkit(tool_name="insert", require_confirmation=asks) as toolbox:
        [insert] = as_tools(toolbox, context=lambda workflow: "ana")
        replayed, refused = await Flow().run()
    assert (notes(), "not sent again" in replayed.content, "nobody can be asked" in refused.content) == (
        ["a"],
        True,
        True,
    )


async def test_question_that_was_abandoned_does_not_outlast_its_run(driver, lab, notes):
    options = {"require_confirmation": "wipe", "middleware": [budget(writes=1)]}
    context = Context(agent := driver.agent(lab.toolkit(toolsets=["write", "admin"], **options)))
    run = agent.run(script(("wipe", {})), ctx=context)
    async for event in run.stream_events():
        if isinstance(event, InputRequiredEvent):
            state = await run.ctx.store.get("toolcrib")
            await run.cancel_run()
    await (context := Context(agent)).store.set("toolcrib", state)
    for note in "ab":
        await agent.run(script(("insert", {"note": note})), ctx=context)
    assert notes() == ["a", "b"]
