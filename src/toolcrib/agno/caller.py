"""Whether a run of Agno's is calling, or a program.

A run drives a toolkit through the same methods as a program does, but needs other answers. It turns their
errors into warnings, leaves out a toolkit that is not `initialized`, and closes one that other runs still use.
It passes nothing that tells it apart, so this looks at the stack.
"""

import inspect
import sys
from types import FrameType

_RUN_MODULES = ("agno.agent.", "agno.team.")


def _in_run(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith(_RUN_MODULES)


def by_run() -> bool:
    """Whether the function that asks was called by an agent's or a team's run."""
    return _in_run(sys._getframe(2))


def to_connect() -> bool:
    """Whether that run is deciding what to connect, as opposed to what to offer its model."""
    return "connect" in sys._getframe(2).f_code.co_name


def by_async_run() -> bool:
    """Whether that run is async. A running loop does not show it: a notebook makes sync runs inside one."""
    frame: FrameType | None = sys._getframe(2)
    while frame and _in_run(frame):
        if frame.f_code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
            return True
        frame = frame.f_back
    return False
