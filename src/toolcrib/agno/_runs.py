"""Where a call stands in an Agno run, so that the journal can tell a retry from more work."""

from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Any

from agno.run import RunContext, cancel
from agno.tools.function import FunctionCall

from .._core.errors import RefusedError
from .._core.records import attached, name_of, remember
from .._core.tool import Position
from ._messages import Asked, asked_for

_paused_for: OrderedDict[str, str | None] = OrderedDict()  # Each paused run's user.
_continued: OrderedDict[str, list[str]] = OrderedDict()  # Each session's runs that went on from an approval.


@dataclass
class Attempt:
    """One conversation with the model, on a context that may have several.

    Attributes:
        messages: Agno's own list, which goes on growing.
        work: The prompt of the first attempt at the same work.
        turns: The ids of the model's messages, with any that Agno has since compacted away.
    """

    holder: str | None
    prompt: str
    messages: list[Any]
    work: str
    sure: bool
    turns: set[str] = field(default_factory=set)

    @property
    def finished(self) -> bool:
        return self.messages[-1].role == "assistant" and not self.messages[-1].tool_calls


@dataclass
class Run:
    """What is known of one `RunContext`. An agent's retries share one, and so do those of a workflow's step.

    Attributes:
        ids: Its run's id, then that of each run which delegated to it, up to the one that the user started.
        resumed_at: The approved call that it went on from. Every continue of that pause has the same.
        paused_for: The user whose run that was.
        shared: Whether a program has handed it to runs that overlap.
    """

    ids: list[str]
    resumed_at: str | None = None
    paused_for: str | None = None
    shared: bool = False
    attempts: list[Attempt] = field(default_factory=list)

    @staticmethod
    async def of(context: RunContext, team: Any) -> Run:
        run = attached(context, lambda: Run([]))
        if not run.ids:
            run.ids = await _delegators(context.run_id) if team else [context.run_id]
        return run

    async def resume(self, fc: FunctionCall, context: RunContext, *owners: Any) -> Asked | None:
        """Note that an approved call is about to run, and return the message that asked for it."""
        name, messages, stored = fc.function.name, context.messages, None
        remember(_continued, context.session_id, []).append(context.run_id)
        if messages is None or context.run_id not in _paused_for:
            for owner in (owner for owner in owners if owner and owner.db):
                stored = stored or await owner.aget_run_output(context.run_id, context.session_id)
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
        copy, call = name_of(fc.function), name_of(fc)  # Each attempt has its own copy of every function.
        if self.resumed_at:
            return Position(self.resumed_at, copy, call)
        holder, resumed = agent or team, _continued.get(context.session_id, [])
        if agent and team and len(self.ids) == 1:  # Agno forgets a run's members when the first of two continues ends.
            self.ids += resumed[-1:]
        top = self.ids[-1]
        # A team that is retried or continued twice delegates again, just as one does that has more for this member.
        delegated, continued = team and len(self.ids) > 1, top in resumed
        if delegated and (team.retries or team.workflow_id or team.parent_team_id or continued):
            attempt = copy if team.retries or holder.retries or continued else self.ids[1]
            return Position(repr((top, holder.id)), attempt, call, sure=False)
        if not (context.messages and holder):
            return Position(name_of(context), copy, call)
        asked = next(asked_for(fc.function.name, fc.call_id, context.messages), None)
        self.shared |= asked is None
        this = self._attempt(holder.id, context.messages)
        this.turns.update(m.id for m in context.messages if m.role == "assistant" and not m.from_history)
        # All of a workflow's steps and loop turns have one run id. Any other run keeps its own through a pause.
        run = name_of(context) if context.workflow_id else (context.session_id, context.run_id)
        turn, earlier = (asked.message_id, this.turns) if asked else (copy, ())
        return Position(repr((run, holder.id, this.work)), turn, call, earlier, this.sure and not self.shared)

    def _attempt(self, holder: str | None, messages: list[Any]) -> Attempt:
        """Tell a retry from the next run that a program gives this context, by its prompt and how the last ended."""
        earlier = [each for each in reversed(self.attempts) if each.holder == holder]
        for each in earlier:
            if each.messages is messages:
                return each
        prompt = repr([m.content for m in messages if m.role == "user" and not m.from_history])
        if same := next((each for each in earlier if each.prompt == prompt), None):
            work, sure = same.work, not same.finished
        elif earlier and not earlier[0].finished:  # Agno may have added other knowledge to the same prompt.
            work, sure = earlier[0].work, False
        else:
            work, sure = prompt, True
        self.attempts.append(Attempt(holder, prompt, messages, work, sure))
        return self.attempts[-1]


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
