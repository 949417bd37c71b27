"""Providers: values that are looked up anew for each call."""

import asyncio
import dis
import inspect
import logging
import operator
import os
import sys
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from pathlib import Path
from typing import Any

from .errors import AuthError

logger = logging.getLogger("toolcrib")


class Provider:
    """A plain value, or a sync or async callable that takes nothing or the call's context.

    A sync callable runs in a worker thread, where it can't hold up other users' calls. The hop costs a fifth of a
    whole call, so one that only reads data (`lambda context: context.user_id`) runs in place after its first call.
    """

    def __init__(self, label: str, source: Any) -> None:
        self.label = label
        self._source = source
        self._callable = callable(source)
        self._takes_context = self._callable and _takes_context(label, source)
        self._async = inspect.iscoroutinefunction(source)
        self._plain = self._callable and _calls_nothing(source)
        self._in_place: dict[type, bool] = {}  # By the type of the context.

    async def get(self, context: Any, *, optional: bool = False) -> Any:
        """Return the value for one call.

        Raises:
            AuthError: The provider raised, or gave `None`, which must never mean "no filter".
        """
        value, problem = self._source, "gave None"
        if self._callable:
            arguments = (context,) if self._takes_context else ()
            try:
                if self._async or self._in_place.get(type(context)):
                    value = value(*arguments)
                else:
                    job = _workers(os.getpid()).submit(copy_context().run, self._in_thread, type(context), arguments)
                    value = await asyncio.wrap_future(job)
                if type(value) is not str and inspect.isawaitable(value):
                    value = await value
            except Exception as error:
                value, problem, optional = None, _describe(error), False
                logger.warning("%s %s", self.label, problem)
        if value is None and not optional:
            hint = " Its context was None." if context is None and self._takes_context else ""
            raise AuthError(f"{self.label} {problem}, so nothing was sent.{hint}")
        return value

    def _in_thread(self, kind: type, arguments: tuple[Any, ...]) -> Any:
        # What looks like an attribute may be a property that sometimes blocks, which only running it shows.
        entered: list[object] = []
        profiler = sys.getprofile()
        if watching := self._plain and kind not in self._in_place:
            sys.setprofile(lambda frame, event, _: entered.append(frame.f_code) if event == "call" else None)
        try:
            value = self._source(*arguments)
        except StopIteration as error:  # A future can't hold this one, and would never finish.
            raise RuntimeError from error
        finally:
            if watching:
                sys.setprofile(profiler)
        if watching:
            self._in_place[kind] = set(entered) <= {getattr(self._source, "__code__", None)}
        return value


@cache
def _workers(process: int) -> ThreadPoolExecutor:
    # The loop's own executor has so few threads that a handful of slow providers would fill it.
    return ThreadPoolExecutor(256, thread_name_prefix="toolcrib-provider")


def _takes_context(label: str, source: Callable[..., Any]) -> bool:
    if isinstance(source, operator.attrgetter | operator.itemgetter | operator.methodcaller):
        return True
    try:
        signature = inspect.signature(source)
    except ValueError:  # A built-in such as `ContextVar.get`.
        return False
    first = next(iter(signature.parameters.values()), None)
    takes = False
    if first is not None and first.kind <= first.VAR_POSITIONAL:
        # In `lambda name=name: name` and in `datetime.now(tz=None)`, the parameter is not for the context.
        takes = first.default is first.empty or (first.default is None and not inspect.isbuiltin(source))
    try:
        signature.bind(*[None][:takes])
    except TypeError:
        raise ValueError(f"{label} must take no argument, or one: the call's context.") from None
    return takes


def _calls_nothing(source: Callable[..., Any]) -> bool:
    if not inspect.isfunction(source):
        return isinstance(source, operator.attrgetter | operator.itemgetter)
    slow = ("CALL", "IMPORT", "BACKWARD", "WITH")
    return not any(word in step.opname for step in dis.get_instructions(source) for word in slow)


def _describe(error: Exception) -> str:
    """Name an exception and its place, but not its message, which may quote a token."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"raised {type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
