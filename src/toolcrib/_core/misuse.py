"""Agno passes over a tool that it does not recognise, so a toolkit without its adapter must object."""

import sys
from typing import TYPE_CHECKING, NoReturn


class NeedsAdapter:
    """Fails the run of an Agno agent or team that was given a framework-neutral toolkit.

    Being callable, it is taken for a function. Agno then finds no `__name__`, and formats the tool for a warning
    that it would go on after. That is the one moment at which an error reaches the run.
    """

    if not TYPE_CHECKING:  # So that calling a toolkit stays a type error.

        def __call__(self, *arguments: object, **options: object) -> NoReturn:
            self._object()

    def __format__(self, specification: str) -> str:
        error = sys.exception()
        if isinstance(error, AttributeError) and error.obj is self and error.name == "__name__":
            self._object()
        return super().__format__(specification)

    def _object(self) -> NoReturn:
        kind = type(self).__qualname__
        swap = f"use `from toolcrib.agno import {kind}`, or " if kind in ("MCPTools", "MCPToolbox") else ""
        raise TypeError(
            f"A toolcrib.{kind} needs its framework's adapter. For Agno, {swap}wrap it with `toolcrib.agno.as_toolkit`."
        ) from None
