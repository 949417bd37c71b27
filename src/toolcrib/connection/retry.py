"""The one retry policy, under one deadline, and the errors that its outcomes become."""

import asyncio
import random
from typing import Any

from ..address import Stdio
from ..errors import (
    AuthError,
    CallTimeoutError,
    ConnectError,
    OutcomeUnknownError,
    ResponseTooLargeError,
    ToolcribError,
    ToolError,
)
from .base import Connection, Denied, Fault, NoAnswer, NotRun, Rejected, Request, TooLarge

ATTEMPTS = 5
FIRST_PAUSE_SECONDS = 0.05


class _Late(Fault):
    pass


async def deliver(connection: Connection, request: Request, seconds: float, attempts: int = ATTEMPTS) -> Any:
    """Prepare a request and send it until it is answered, repeating it only where that is safe.

    Raises:
        Rejected: The server answered with a JSON-RPC error, whose meaning depends on the method.
        ToolcribError: Anything else went wrong.
    """
    loop = asyncio.get_running_loop()
    deadline = loop.time() + seconds
    fault: Fault = Denied(f"a provider took more than {seconds:g} s")
    may_have_run = prepared = False
    try:
        async with asyncio.timeout_at(deadline):
            await request.prepare()
            prepared = True
            for attempt in range(1, attempts + 1):
                try:
                    return request.accept(await connection.send(request))
                except Fault as caught:
                    fault, request.sent = caught, False
                except ToolError:
                    if not (request.writes and may_have_run):
                        raise
                    break  # The repeat may have failed just because the first attempt worked.
                may_have_run |= isinstance(fault, NoAnswer)
                safe = isinstance(fault, NotRun) or (isinstance(fault, NoAnswer) and request.repeatable)
                pause = max(fault.retry_after, FIRST_PAUSE_SECONDS * 2 ** (attempt - 1) * random.uniform(0.5, 1.5))
                if not safe or attempt == attempts or loop.time() + pause >= deadline:
                    break
                await asyncio.sleep(pause)
    except TimeoutError:
        # In this order: another thread may be about to send, and it checks `abandoned` after it sets `sent`.
        request.abandoned = True
        may_have_run |= request.sent
        if prepared:
            fault = _Late(f"did not answer within {seconds:g} s")
    # Raised here, outside any `except`, so that no library's exception becomes its context.
    raise _error(request, fault, may_have_run)


def _error(request: Request, fault: Fault, may_have_run: bool) -> Exception:
    server, subject, reason = request.server.label, request.subject, request.redact(str(fault))
    if isinstance(fault, TooLarge):
        return ResponseTooLargeError(
            f"{server} ran {subject}, but its reply is over {request.server.max_response_bytes:,} bytes. "
            "Ask for less, or raise max_response_bytes."
        )
    if request.writes and may_have_run:
        return OutcomeUnknownError(
            f"{subject} may have been applied: it was sent, and then {server} {reason}. Check before repeating it."
        )
    if isinstance(fault, Rejected):
        return Rejected(fault.code, reason)
    if isinstance(fault, Denied):
        return AuthError(f"{subject} was not authorised on {server} ({reason}). Check the headers and tokens.")
    if isinstance(fault, NoAnswer) and isinstance(fault.error, ToolcribError):
        return fault.error
    if isinstance(fault, _Late) and request.method == "tools/call" and not request.writes:
        return CallTimeoutError(
            f"{server} {reason}, so {subject} was cancelled. Ask for less, or raise timeout_seconds."
        )
    reason, _, detail = reason.partition("\n")
    local = isinstance(request.server.address, Stdio)
    advice = "Check the command." if local else "Check the address, and that the server is running."
    return ConnectError(f"{server} {reason}. Nothing was changed. {advice} {detail}".rstrip())
