"""Where a call stands in an Agno run, so that the journal can tell a retry from more work."""

from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

from agno.run import RunContext, cancel
from agno.tools.function import FunctionCall

from .._core.adapting import attached, name_of, remember
from .._core.errors import RefusedError
from .._core.tool import Position
from ._messages import Asked, asked_for

_paused_for: OrderedDict[str, str | None] = OrderedDict()  # Each paused run's user.


@dataclass
class Run:
    """What is known of one `RunContext`. An agent's retries share one, and so do those of a workflow's step.

    Attributes:
        ids: Its run's id, then that of each run which delegated to it, up to the one that the user started.
        resumed_at: The approved call that it went on from. Every continue of that pause has the same.
        paused_for: The user whose run that was.
    """

    ids: list[str]
    resumed_at: str | None = None
    paused_for: str | None = None

    @staticmethod
    async def of(context: RunContext, team: Any) -> "Run":
        run = attached(context, lambda: Run([]))
        if not run.ids:
            run.ids = await _delegators(context.run_id) if team else [context.run_id]
        return run

    async def resume(self, fc: FunctionCall, context: RunContext, *owners: Any) -> Asked | None:
        """Note that an approved call is about to run, and return the message that asked for it."""
        name, messages, stored = fc.function.name, context.messages, None
        for owner in owners if messages is None or context.run_id not in _paused_for else ():
            if owner and owner.db and (stored := await owner.aget_run_output(context.run_id, context.session_id)):
                break
        self.paused_for = _paused_for.get(context.run_id) or (stored.user_id if stored else None)
        if messages is not None:
            asked = next(asked_for(name, fc.call_id, messages), None)
        else:  # Agno 3.0's `acontinue_run`. Another continue may have taken the stored run past this call.
            found = list(asked_for(name, fc.call_id, stored and stored.messages))
            asked = next((each for each in found if each.gave(fc.arguments or {})), next(iter(found), None))
        self.resumed_at = repr((asked.message_id if asked else (context.run_id, fc.arguments), fc.call_id))
        return asked

    def check_user(self, context: RunContext) -> None:
        if self.paused_for and context.user_id not in (None, self.paused_for):
            raise RefusedError(
                "This run was paused for one user and continued as another, so the call did not run. "
                "It must be continued with the user_id that started it."
            )

    def position(self, fc: FunctionCall, context: RunContext, agent: Any, team: Any) -> Position:
        # Each attempt has its own copy of every function.
        attempt, call = name_of(fc.function), name_of(fc)
        if self.resumed_at:
            return Position(self.resumed_at, attempt, call)
        holder = agent or team
        if len(self.ids) > 1 and team and (team.retries or team.workflow_id):
            # A team that is retried delegates again, just as one does that has more work for this member.
            attempt = attempt if team.retries or holder.retries else self.ids[1]
            return Position(repr((self.ids[-1], holder.id)), attempt, call, sure=False)
        # A program may hand one context to several runs, which then differ in their agent or their prompt.
        prompt = next((m.content for m in context.messages or () if m.role == "user" and not m.from_history), None)
        return Position(repr((name_of(context), holder and holder.id, prompt)), attempt, call)


def note_pause(context: RunContext) -> None:
    remember(_paused_for, context.run_id, context.user_id)


async def _delegators(run_id: str) -> list[str]:
    """A member's context does not name its team's run, but Agno lists each run's members so as to cancel them."""
    parents: dict[str, str] = {}
    runs = list(await cancel.aget_active_runs())
    for run in runs:  # It grows, since a step's team is listed only as a member of its workflow.
        for member in await cancel.aget_member_run_ids(run) - parents.keys():
            parents[member] = run
            runs.append(member)
    ids = [run_id]
    while (parent := parents.get(ids[-1])) and parent not in ids:
        ids.append(parent)
    return ids
