"""Records a write before it is sent and its outcome after, and answers a repeat from that record."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from secrets import token_hex
from time import time
from typing import Any, NamedTuple, TypedDict

from .._core.errors import (
    ArgumentError,
    ConnectError,
    OutcomeUnknownError,
    RefusedError,
    ToolcribError,
    ToolError,
)
from .._core.given import positive
from .._core.records import remember
from .._core.result import ToolResult
from .._core.tool import Call, Position
from .._wire.settings import Deadline
from .identity import Identity
from .results import pack, unpack
from .rules import Entry, State, Verdict, Write
from .store import MEMORY, Log, Store, canonical
lazy from .sql import store_at

DAY = 86_400
LONGEST_KEY = 255
LONGEST_SUMMARY = 300

# By run: the writes whose outcome is unknown, until the run has read something.
_doubts: OrderedDict[str, set[int]] = OrderedDict()


class JournalOptions(TypedDict, total=False):
    journal: Any
    journal_ttl_seconds: float


class Outgoing(NamedTuple):
    """A write that is ready to go.

    Attributes:
        server: Tells one server's idempotency keys from another's.
        arguments: The caller's own, as they will be sent.
        left: Whether it may have reached the server, once `send` has been cancelled.
        may_read: Whether it counts as a read too, because its server marks no tool as one.
    """

    server: str
    arguments: dict[str, Any]
    identity: Identity
    deadline: Deadline
    send: Callable[[], Awaitable[ToolResult]]
    left: Callable[[], bool] = lambda: True
    repeatable: bool = False
    may_read: bool = False


@dataclass(frozen=True)
class Journal:
    store: Store = MEMORY
    ttl: float = DAY

    @classmethod
    def of(cls, options: JournalOptions) -> Journal:
        given, ttl = options.get("journal"), positive(options, "journal_ttl_seconds", DAY)
        if given is None:
            return cls(MEMORY, ttl)
        return cls(store_at(given), ttl)

    async def write(self, call: Call, outgoing: Outgoing) -> ToolResult:
        """Send a write that has a position or an idempotency key, unless it has been sent before."""
        log, write, doubt = self._describe(call, outgoing)
        verdict = await self._claim(call, log, write, outgoing.deadline)
        sent = verdict.new if verdict.sends else None
        try:
            if sent is None:
                return await self._recall(call, log, write, verdict, outgoing.deadline)
            sending = self._send(log, sent, outgoing)
            return await (reading(call, sending) if outgoing.may_read else sending)
        except ToolError:
            sent = None  # Its model reads the failure, and may choose to try again.
            raise
        finally:
            ended = sent or verdict.source
            if ended and ended.state in ("sending", "unknown") and call.run_id and not outgoing.repeatable:
                remember(_doubts, call.run_id, set()).add(doubt)

    def _describe(self, call: Call, outgoing: Outgoing) -> tuple[Log, Write, int]:
        key, position, (sure, unsure, tokens) = call.idempotency_key, call.position, outgoing.identity
        if position is None or key is not None:
            if not (isinstance(key, str) and key.strip() and len(key) <= LONGEST_KEY):
                raise ArgumentError(f"idempotency_key must be a string of 1 to {LONGEST_KEY} characters.")
            position = Position(key, "key", "key")
        log = Log(call.tool.original_name, position.scope, key and outgoing.server, sure)
        arguments, now = canonical(outgoing.arguments), time()
        credentials = log.digest(canonical(unsure)) if unsure else ""
        if key and tokens:  # A key can be guessed, and a replay never reaches the server that would spot a forgery.
            credentials += f".{log.digest(canonical(tokens))}"
        entry = Entry(
            state="sending",
            expires=now + self.ttl,
            attempt=log.digest(position.attempt.encode()),
            call=log.digest(position.call.encode()) if position.call else token_hex(16),
            arguments=log.digest(arguments),
            credentials=credentials,
            deadline=now + outgoing.deadline.left,
            summary=arguments[:LONGEST_SUMMARY].decode(errors="ignore") + "..." * (len(arguments) > LONGEST_SUMMARY),
        )
        lineage = {entry.attempt, *(log.digest(earlier.encode()) for earlier in position.earlier)}
        doubt = hash((log.tool, outgoing.server, arguments, canonical(sure)))
        in_doubt = key is None and doubt in _doubts.get(call.run_id or "", ())
        keyed, repeatable = key is not None, outgoing.repeatable
        return log, Write(entry, now, lineage, position.sure, keyed, repeatable, in_doubt), doubt

    async def _claim(self, call: Call, log: Log, write: Write, deadline: Deadline) -> Verdict:
        """Get a verdict, after waiting for an earlier write that is still in flight."""
        pause = 0.005
        while True:
            try:
                verdict = await self.store.claim(log, write.decide, deadline)
            except ConnectError as error:
                unrecorded = ConnectError(f"{call.tool.name!r} was not sent, since it can't be recorded. {error}")
                raise unrecorded._advising("This call was not sent, because it could not be recorded.") from None
            source = verdict.source
            if not (source and source.state == "sending" and source.deadline > write.now and deadline.left > 2 * pause):
                return verdict
            await asyncio.sleep(pause)
            pause, write = min(2 * pause, 0.1), write._replace(now=time())

    async def _send(self, log: Log, entry: Entry, outgoing: Outgoing) -> ToolResult:
        state: State = "unknown"
        packed = None
        try:
            result = await outgoing.send()
            state, packed = "done", pack(result)
            return result
        except ToolcribError as error:
            if not error._unverified:
                state = "done" if error._may_have_written else "void"
            raise
        except asyncio.CancelledError:
            state = "unknown" if outgoing.left() else "void"
            raise
        finally:
            await self.store.settle(log, entry, state, packed)

    async def _recall(self, call: Call, log: Log, write: Write, verdict: Verdict, deadline: Deadline) -> ToolResult:
        """Return or raise what a write that is not sent comes to."""
        name, source, asked = repr(call.tool.name), verdict.source, write.entry
        if source is None:
            raise RefusedError(_held(write, verdict) if verdict.others else _LOOK_FIRST)
        if source.arguments != asked.arguments:
            raise ArgumentError(f"This idempotency_key was used with other arguments for {name}. Nothing was sent.")
        (first, first_tokens), (now, tokens) = (each.credentials.partition(".")[::2] for each in (source, asked))
        if write.keyed and first != now:
            raise RefusedError(
                f"This idempotency_key was used for {name} with another opaque token or header, which may be another "
                "user's. Nothing was sent."
            )
        if source.state != "done":
            unknown = (
                f"{name} was not sent again. It was sent earlier and may have been applied. Check before repeating it."
            )
            raise OutcomeUnknownError(unknown)._advising(f"{_NOT_SENT} {OutcomeUnknownError._advice}")
        is_theirs = first == now and first_tokens in ("", tokens)
        return unpack(await self.store.result(log, source, deadline) if is_theirs else None, call.tool._style)


async def reading(call: Call, read: Awaitable[ToolResult]) -> ToolResult:
    """Make a read, after which its run may repeat the writes that were in doubt when it began."""
    doubts = _doubts.get(call.run_id or "", set())
    settled = set(doubts)
    result = await read
    doubts -= settled
    return result


_NOT_SENT = "This call was not sent, because the same one was sent earlier."
_LOOK_FIRST = f"{_NOT_SENT} Its outcome is unknown, so read the current state first. If it is missing, call again."


def _held(write: Write, verdict: Verdict) -> str:
    def line(entry: Entry) -> str:
        shown = entry.summary if entry.credentials == write.entry.credentials else "(arguments not shown)"
        return f"\n- {shown}: {'done' if entry.state == 'done' else 'may have been applied'}"

    return (
        f"This call was not sent yet. This {'is' if write.sure else 'may be'} a retry, and this tool has already been "
        f"called with:{''.join(map(line, verdict.others[:10]))}\n"
        "If that covers the request, do not call again. If this is a further change, repeat this exact call."
    )
