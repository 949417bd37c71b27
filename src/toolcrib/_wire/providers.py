"""Providers: values that are looked up anew for each call."""

import asyncio
import inspect
import logging
import operator
from collections.abc import Callable, Collection
from concurrent.futures import Executor
from contextvars import copy_context
from functools import partial
from typing import Any

from .._core.errors import AuthError, describe
from .._core.given import accepts, signature_of

logger = logging.getLogger("toolcrib")

Values = dict["Provider", Any]


class Provider:
    """A plain value, or a sync or async callable that takes nothing or the call's context."""

    def __init__(self, label: str, source: Any, *, optional: bool = False) -> None:
        self.label, self.optional = label, optional
        self.source = source
        self.varies = callable(source)
        self.blocks = self.varies and not is_async(source)
        self._takes_context = self.varies and takes_context(label, source)

    def start(self, context: Any) -> Any:
        try:
            return self.source(context) if self._takes_context else self.source() if self.varies else self.source
        except Exception as error:
            problem = describe(error)
        raise self.failure(problem, context)

    def failure(self, problem: str, context: Any) -> AuthError:
        logger.warning("%s %s", self.label, problem)
        hint = " Its context was None: from code, pass context=." if context is None and self._takes_context else ""
        return AuthError(f"{self.label} {problem}, so nothing was sent.{hint}")


async def provide(
    providers: Collection[Provider], context: Any, threads: Callable[[], Executor], optional: bool
) -> Values:
    """Return each provider's value. The sync ones all run in one hop to a thread, and the others in place.

    Raises:
        AuthError: One raised, or gave `None`, which must never mean "no filter".
    """
    values: Values = {}
    if blocking := [provider for provider in providers if provider.blocks]:
        job = threads().submit(copy_context().run, lambda: {p: p.start(context) for p in blocking})
        values = await asyncio.wrap_future(job)
    for provider in providers:
        value, problem = values[provider] if provider.blocks else provider.start(context), None
        if provider.varies and type(value) is not str and inspect.isawaitable(value):
            try:
                value = await value
            except Exception as error:
                problem = describe(error)
        if problem or (value is None and not (optional or provider.optional)):
            raise provider.failure(problem or "gave None", context)
        values[provider] = value
    return values


async def call_handler(handler: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Call a user's function, in a thread unless it is async, and await what it returns if need be."""
    call = partial(handler, *arguments, **keywords)
    said = call() if is_async(handler) else await asyncio.to_thread(call)
    return await said if inspect.isawaitable(said) else said


def is_async(source: Any) -> bool:
    return inspect.iscoroutinefunction(source) or inspect.iscoroutinefunction(type(source).__call__)


def takes_context(label: str, source: Callable[..., Any]) -> bool:
    if isinstance(source, operator.attrgetter | operator.itemgetter | operator.methodcaller):
        return True
    try:
        signature = signature_of(source)
    except ValueError:  # A built-in such as `ContextVar.get`.
        return False
    first = next(iter(signature.parameters.values()), None)
    takes = False
    if first is not None and first.kind <= first.VAR_POSITIONAL:
        # In `lambda name=name: name` and in `datetime.now(tz=None)`, the parameter is not for the context.
        takes = first.default is first.empty or (first.default is None and not inspect.isbuiltin(source))
    if not accepts(source, *[None][:takes]):
        raise ValueError(f"{label} must take no argument, or one: the call's context.")
    return takes
