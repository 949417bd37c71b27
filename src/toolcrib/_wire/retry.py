"""The one retry policy, under one deadline, and the errors that its outcomes become."""

import asyncio
import random
from collections.abc import Callable
from typing import Any

from .._core import errors
from .address import Stdio
from .faults import Denied, Fault, NoAnswer, NotRun, Rejected, TooLarge, Unusable
from .request import Connection, Request

ATTEMPTS = 5
FIRST_PAUSE_SECONDS = 0.05


class _Late(Fault):
    pass


async def deliver(
    connection: Connection,
    request: Request,
    read: Callable[[Request, Any], Any] = lambda request, answer: answer,
    attempts: int = ATTEMPTS,
) -> Any:
    """Send a request until it is answered, repeating it only where that is safe, and return what `read` makes of it.

    Raises:
        Rejected: The server answered with a JSON-RPC error, whose meaning depends on the method.
        ToolcribError: Anything else went wrong.
    """
    deadline, may_have_run = request.deadline, False
    try:
        async with asyncio.Timeout(deadline.at):
            for attempt in range(1, attempts + 1):
                try:
                    return read(request, await connection.send(request))
                except Fault as caught:
                    fault, request.sent = caught, False
                except errors.ToolError:
                    if not (request.writes and may_have_run):
                        raise
                    break  # The repeat may have failed just because the first attempt worked.
                may_have_run |= isinstance(fault, NoAnswer)
                safe = isinstance(fault, NotRun) or (isinstance(fault, NoAnswer) and request.repeatable)
                pause = max(fault.retry_after, FIRST_PAUSE_SECONDS * 2 ** (attempt - 1) * random.uniform(0.5, 1.5))
                if not safe or attempt == attempts or pause >= deadline.left:
                    break
                await asyncio.sleep(pause)
    except TimeoutError:
        may_have_run |= request.give_up()
        fault = _Late(f"did not answer within {deadline.seconds:g} s")
    # Raised here, outside any `except`, so that no library's exception becomes its context.
    raise _error(request, fault, may_have_run)


def _error(request: Request, fault: Fault, may_have_run: bool) -> Exception:
    server, subject, reason = request.settings.label, request.subject, request.redact(str(fault))
    stderr = f" Its stderr ends: {request.redact(fault.stderr)}" if fault.stderr else ""
    if isinstance(fault, TooLarge):
        return errors.ResponseTooLargeError(
            f"{server} ran {subject}, but its reply is over {request.settings.max_response_bytes:,} bytes. "
            "Ask for less, or raise max_response_bytes."
        )
    if request.writes and may_have_run:
        return errors.OutcomeUnknownError(
            f"{subject} may have been applied: it was sent, and then {server} {reason}. Check before repeating it."
            + stderr
        )
    if isinstance(fault, Rejected):
        return Rejected(fault.code, reason)
    if isinstance(fault, Denied):
        error = errors.AuthError(f"{subject} was not authorised on {server} ({reason}). Check the headers and tokens.")
        error._wants_bearer = fault.wants_bearer
        return error
    if isinstance(fault, NoAnswer) and fault.error:
        return fault.error
    if isinstance(fault, _Late) and request.method == "tools/call" and not request.writes:
        return errors.CallTimeoutError(
            f"{server} {reason}, so {subject} was given up. Ask for less, or raise timeout_seconds."
        )
    local = isinstance(request.settings.address, Stdio)
    advice = "Check the command." if local else "Check the address, and that the server is running."
    failure = errors.ConnectError(f"{server} {reason}. Nothing was changed. {advice}{stderr}")
    failure._definite = isinstance(fault, Unusable)
    return failure
