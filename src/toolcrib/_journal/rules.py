"""Whether to send a write, as a pure function of what its log holds.

A log has the writes that one identity made with one tool in one scope. It only grows, so a store need do no more than
let one of two racing workers append.
"""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

import msgspec

# A write is `sending`, and then `done`, `unknown` or, if it surely changed nothing, `void`. A `repeat` or a `held` one
# was not sent. The last two are the gateway's approvals.
State = Literal["sending", "done", "unknown", "void", "repeat", "held", "asked", "answered"]


class Entry(msgspec.Struct, gc=False):
    """One call in a log. Its attempt, call, arguments and credentials are digests.

    Attributes:
        deadline: When its sender gives up. If it is still `sending` after that, its worker has died.
        summary: The start of its arguments, for telling a model what was done.
        repeats: The number of the entry whose outcome it got.
    """

    state: State
    expires: float
    attempt: str = ""
    call: str = ""
    arguments: str = ""
    credentials: str = ""
    deadline: float = 0
    summary: str = ""
    repeats: int | None = None
    number: int = 0


class Verdict(NamedTuple):
    """What becomes of a write.

    Attributes:
        new: The entry to append.
        source: The earlier write whose outcome to return.
        others: The earlier writes to tell the model of, while this one is held.
    """

    new: Entry | None = None
    source: Entry | None = None
    others: Sequence[Entry] = ()

    @property
    def sends(self) -> bool:
        return self.new is not None and self.new.state == "sending"


LOOK_FIRST = Verdict()


class Write(NamedTuple):
    """A write that is asked for.

    Attributes:
        entry: What to record if it is sent.
        lineage: The attempts whose calls its model has seen, its own among them.
        sure: Whether any other attempt is surely a retry, and not more work that looks like one.
        keyed: Whether code gave it an idempotency key.
        repeatable: Whether sending it twice does no harm.
        in_doubt: Whether the same write's outcome is unknown in this run, and nothing has been read since.
    """

    entry: Entry
    now: float
    lineage: Collection[str]
    sure: bool
    keyed: bool
    repeatable: bool
    in_doubt: bool

    def decide(self, log: Sequence[Entry]) -> Verdict:
        number = log[-1].number + 1 if log else 0
        # Mostly the log has only other calls that this model has seen, and they decide nothing.
        if [each for each in log if each.attempt not in self.lineage or each.call == self.entry.call]:
            live = [each for each in log if each.expires > self.now]
            made = {each.number: each for each in live if self._counts(each)}
            mine = [each for each in live if each.attempt in self.lineage]
            matched = {each.repeats for each in mine}
            unseen = [each for each in made.values() if each.attempt not in self.lineage and each.number not in matched]
            asked = [each for each in mine if self.keyed or each.arguments == self.entry.arguments]
            if verdict := self._as_before(asked, made, unseen) or self._in_retry(asked, unseen, number):
                return verdict
        return LOOK_FIRST if self.in_doubt else Verdict(self._as("sending", number))

    def _as_before(self, asked: list[Entry], made: dict[int, Entry], unseen: list[Entry]) -> Verdict | None:
        """This very call, when it is run again, gets what it got the first time."""
        for first in (each for each in asked if each.call == self.entry.call):
            if source := made.get(first.number if first.repeats is None else first.repeats):
                return Verdict(source=source)
            if first.state == "held" and unseen:
                return Verdict(others=unseen)
        return None

    def _in_retry(self, asked: list[Entry], unseen: list[Entry], number: int) -> Verdict | None:
        """While there are writes that its model has not seen, it either repeats one of them or is held once."""
        twin = next((each for each in unseen if each.arguments == self.entry.arguments), None)
        if twin and self.sure:
            return Verdict(self._as("repeat", number, twin.number), source=twin)
        if unseen and not any(each.state == "held" for each in asked):
            return Verdict(self._as("held", number), others=unseen)
        return None

    def _counts(self, entry: Entry) -> bool:
        """Whether it may have changed something, so that it must not be sent again."""
        if entry.state == "sending":
            return not self.repeatable or entry.deadline > self.now
        return entry.state == "done" or (entry.state == "unknown" and not self.repeatable)

    def _as(self, state: State, number: int, repeats: int | None = None) -> Entry:
        return msgspec.structs.replace(self.entry, state=state, number=number, repeats=repeats)
