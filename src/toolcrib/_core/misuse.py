"""Frameworks take any callable for a function, or pass over it, so a value in the wrong place must object."""

import sys
from abc import abstractmethod
from typing import TYPE_CHECKING, NoReturn


class NotATool:
    """Fails the run of an Agno agent or team that has this callable in its list of tools.

    Agno finds no `__name__`, and formats the tool for a warning that it would go on after. That is the one moment at
    which an error reaches the run.
    """

    def __format__(self, specification: str) -> str:
        error = sys.exception()
        if isinstance(error, AttributeError) and error.obj is self and error.name == "__name__":
            raise TypeError(self._remedy()) from None
        return super().__format__(specification)

    @abstractmethod
    def _remedy(self) -> str: ...


class NeedsAdapter(NotATool):
    """A toolkit. It is callable only so that a framework looks at it, and is told of its adapter."""

    if not TYPE_CHECKING:  # So that calling a toolkit, or misspelling its attribute, stays a type error.

        def __call__(self, *arguments: object, **options: object) -> NoReturn:
            raise TypeError(self._remedy())

        def __getattr__(self, name: str) -> object:
            if name == "__signature__":  # As ADK asks, to offer it as a function.
                raise TypeError(self._remedy())
            return object.__getattribute__(self, name)

    def _remedy(self) -> str:
        kind = type(self).__qualname__
        swap = f"use `from toolcrib.agno import {kind}`, or " if kind in ("MCPTools", "MCPToolbox") else ""
        return (
            f"A toolcrib.{kind} needs its framework's adapter, such as `toolcrib.adk.as_toolset`. "
            f"For Agno, {swap}wrap it with `toolcrib.agno.as_toolkit`."
        )
