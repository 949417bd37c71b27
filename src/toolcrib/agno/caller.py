"""Whether a run of Agno's is calling, or a program. A run passes nothing that says so, so this looks at the stack."""

import inspect
import sys
from collections.abc import Iterator
from types import FrameType


def run_frames(frame: FrameType | None) -> Iterator[FrameType]:
    """Yield this frame and its callers, for as long as they are an agent's or a team's."""
    while frame and str(frame.f_globals.get("__name__")).startswith(("agno.agent.", "agno.team.")):
        yield frame
        frame = frame.f_back


def is_async(frame: FrameType) -> bool:
    return bool(frame.f_code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR))


def by_run() -> bool:
    """Whether the function that asks was called by an agent's or a team's run."""
    return any(run_frames(sys._getframe(2)))


def by_async_run() -> bool:
    """Whether that run is async. A running loop does not show it: a notebook makes sync runs inside one."""
    return any(map(is_async, run_frames(sys._getframe(2))))
