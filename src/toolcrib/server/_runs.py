"""Agents, teams and workflows as functions. Agno's are known by their shape, so it is never imported."""

import logging
from collections.abc import Iterator
from typing import Any
from uuid import uuid4

from ._functions import Context, Function
from ._replies import failure

logger = logging.getLogger("toolcrib")


def as_function(kind: str, name: str, runner: Any, description: str | None) -> Function:
    if not hasattr(runner, "arun"):
        if not callable(runner):
            raise ValueError(f"The {kind} {name!r} must be Agno's, or a function. Wrap any other in an async function.")
        return Function(name, runner, description)

    async def run(input: Any, context: Context) -> Any:
        # Without an id, Agno keeps one session for all runs, and each caller would get the last one's history.
        output = await runner.arun(input, stream=False, session_id=str(uuid4()), user_id=context.user_id)
        for ending, detail in _setbacks(output):
            logger.warning("The %s %r %s: %s", kind, name, ending, detail)
            return failure(f"The {kind} {ending}. It may have done part of its work.", unknown=True)
        return getattr(output, "content", output)

    schema = getattr(runner, "input_schema", None)
    run.__annotations__["input"] = schema if isinstance(schema, type) else str
    return Function(name, run, description or getattr(runner, "description", None) or f"Run the {name} {kind}.")


def _setbacks(output: Any) -> Iterator[tuple[str, Any]]:
    """Yield how a run or its parts fell short. Agno returns these, with the exception's text as the answer."""
    if isinstance(output, list):
        for part in output:
            yield from _setbacks(part)
        return
    status = getattr(output, "status", "COMPLETED")
    if status == "PAUSED":
        yield "paused for a person's approval or input, which it can't get here", "the run was left paused"
    elif status != "COMPLETED" or getattr(output, "success", True) is False:
        detail = getattr(output, "error", None) or getattr(output, "content", None)
        yield "was cancelled" if status == "CANCELLED" else "failed", detail
    # A workflow goes on past a step that failed, as a team does past a member, and then calls itself completed.
    for parts in ("step_results", "steps"):
        yield from _setbacks(getattr(output, parts, None) or [])
    # Only the members of a step's runs, since these include attempts that a retry made good.
    for run in (output, *(getattr(output, "step_executor_runs", None) or ())):
        yield from _setbacks(getattr(run, "member_responses", None) or [])
