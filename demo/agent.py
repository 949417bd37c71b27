"""A hotel assistant in the terminal. It acts for one guest, and asks before a long stay or a change of plan."""

import json
import sys
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any

from agno.agent import Agent
from agno.db.base import BaseDb
from agno.db.in_memory import InMemoryDb
from agno.models.base import Model
from agno.run import RunStatus

from toolcrib import Call, MCPToolbox
from toolcrib.agno import as_tool_factory
from toolcrib.middleware import budget

LOCK = Path(__file__).with_name("tools.lock")
MANAGERS = {"maria"}
MANAGERS_TOOLS = {"list-all-bookings", "list-past-stays", "query_results"}


def is_long_stay(call: Call) -> bool:
    check_in, check_out = (date.fromisoformat(call.arguments[day]) for day in ("check_in", "check_out"))
    return (check_out - check_in).days > 7


POLICY: dict[str, Any] = {
    "toolsets": ["hotel-management", "booking-system", "my-bookings", "admin"],
    "bound_params": {"guest": lambda run: run.user_id},  # The model never sees this parameter.
    "visible": lambda tool, run: tool.original_name not in MANAGERS_TOOLS or run.user_id in MANAGERS,
    "require_confirmation": {"writes": True, "book-hotel": is_long_stay},
    "lock": LOCK,
    "explore": True,
    "middleware": [budget(calls=30, writes=5)],
}


def hotel_agent(toolbox: MCPToolbox, model: Model, db: BaseDb) -> Agent:
    return Agent(
        id="concierge",
        model=model,
        tools=as_tool_factory(toolbox),
        cache_callables=False,
        instructions="Help a guest find and book Swiss hotels. Give ids and rates, and only what the tools say.",
        db=db,
        add_history_to_context=True,
        add_datetime_to_context=True,
        telemetry=False,
    )


def chat(toolbox: MCPToolbox, model: Model, guest: str) -> None:
    agent = hotel_agent(toolbox, model, InMemoryDb())  # type: ignore[no-untyped-call]
    print(f"You are {guest}. Ask about hotels or your bookings. An empty line ends the chat.")
    with toolbox, suppress(EOFError):
        while message := input("> ").strip():
            run = agent.run(message, user_id=guest)
            while run.is_paused:
                for request in run.active_requirements:
                    if (call := request.tool_execution) and approves(toolbox, str(call.tool_name), call.tool_args):
                        request.confirm()  # type: ignore[no-untyped-call]
                    else:
                        request.reject("The guest said no.")
                run = agent.continue_run(run, user_id=guest)
            print(run.content, file=sys.stderr if run.status == RunStatus.error else sys.stdout)
            if run.status == RunStatus.completed and not run.tools:  # A model may make up hotels, or a booking.
                print("(No tool was called: nothing was looked up or changed for this answer.)")


def approves(toolbox: MCPToolbox, tool: str, arguments: dict[str, Any] | None) -> bool:
    """Agno pauses for every call of a tool that may need approval, so a short stay is waved through here."""
    if not toolbox.functions[tool].needs_confirmation(arguments or {}):
        return True
    return input(f"Run {tool} {json.dumps(arguments)}? [y/N] ").strip().lower() in ("y", "yes")
