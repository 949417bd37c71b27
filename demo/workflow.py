"""Search, then book. Each step's agent holds only the toolset for its own job."""

import sys

from agno.agent import Agent
from agno.db.base import BaseDb
from agno.models.base import Model
from agno.run.agent import RunOutput
from agno.workflow import Step, StepInput, StepOutput, Workflow

from toolcrib.agno import MCPToolbox

NO_SEARCH = "The model made no search that worked."


def require_search(run_output: RunOutput) -> None:
    """A model may name a hotel without looking, and its id would then be booked."""
    if all(call.tool_call_error for call in run_output.tools or ()):
        run_output.content = NO_SEARCH


def quote_tools(run_output: RunOutput) -> None:
    """A model may report a booking that it never made, so the guest reads the tools' own answers."""
    run_output.content = "\n".join(str(call.result) for call in run_output.tools or ()) or "Nothing was booked."


def hand_over(step: StepInput) -> StepOutput:
    """A step is given only the output of the one before, and the booking needs the guest's dates too."""
    search = step.get_step_output("search")
    if search and not search.success:  # Agno would go on, with the error as the chosen hotel.
        return StepOutput(content=search.error, success=False, stop=True)
    if step.previous_step_content == NO_SEARCH:
        return StepOutput(content=NO_SEARCH, success=False, stop=True)
    return StepOutput(content=f"Request: {step.input}\n\nChosen hotel: {step.previous_step_content}")


def booking_workflow(url: str, model: Model, db: BaseDb | None = None) -> Workflow:
    scout = Agent(
        id="scout",
        model=model,
        tools=[MCPToolbox(url, toolsets=["hotel-management"])],
        instructions="Find the one hotel that best fits the request. Give its id, name and rate, or say none fits.",
        post_hooks=[require_search],
        telemetry=False,
    )
    guest = {"guest": lambda context: context.user_id}
    clerk = Agent(
        id="clerk",
        model=model,
        tools=[MCPToolbox(url, toolsets=["booking-system"], bound_params=guest)],
        instructions="Book the chosen hotel, if any, once, for the requested dates.",
        post_hooks=[quote_tools],
        add_datetime_to_context=True,
        telemetry=False,
    )
    return Workflow(
        id="search-and-book",
        steps=[
            Step(name="search", agent=scout),
            Step(name="hand-over", executor=hand_over),
            Step(name="book", agent=clerk),
        ],
        db=db,
        telemetry=False,
    )


async def search_and_book(url: str, model: Model, guest: str, request: str) -> None:
    run = await booking_workflow(url, model).arun(request, user_id=guest)
    if not all(isinstance(step, StepOutput) and step.success for step in run.step_results):
        sys.exit(f"The workflow failed: {run.content}")
    print(run.content)
