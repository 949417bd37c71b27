"""A hotel assistant in the terminal. It acts for one guest, and asks before it changes anything."""

import json
import sys
from contextlib import suppress

from agno.agent import Agent
from agno.db.base import BaseDb
from agno.db.in_memory import InMemoryDb
from agno.models.base import Model
from agno.run import RunStatus

from toolcrib.agno import MCPToolbox


def hotel_agent(url: str, model: Model, db: BaseDb) -> Agent:
    tools = MCPToolbox(
        url,
        toolsets=["hotel-management", "booking-system", "my-bookings"],
        bound_params={"guest": lambda context: context.user_id},  # The model never sees this parameter.
        require_confirmation="writes",
    )
    return Agent(
        id="concierge",
        model=model,
        tools=[tools],
        instructions="Help a guest find and book Swiss hotels. Give ids and rates, and only what the tools say.",
        db=db,
        add_history_to_context=True,
        add_datetime_to_context=True,
        telemetry=False,
    )


def chat(url: str, model: Model, guest: str) -> None:
    agent = hotel_agent(url, model, InMemoryDb())  # type: ignore[no-untyped-call]
    print(f"You are {guest}. Ask about hotels or your bookings. An empty line ends the chat.")
    with suppress(EOFError):
        while message := input("> ").strip():
            run = agent.run(message, user_id=guest)
            while run.is_paused:
                for request in run.active_requirements:
                    if call := request.tool_execution:
                        answer = input(f"Run {call.tool_name} {json.dumps(call.tool_args)}? [y/N] ")
                        if answer.strip().lower() in ("y", "yes"):
                            request.confirm()  # type: ignore[no-untyped-call]
                        else:
                            request.reject("The guest said no.")
                run = agent.continue_run(run, user_id=guest)
            print(run.content, file=sys.stderr if run.status == RunStatus.error else sys.stdout)
