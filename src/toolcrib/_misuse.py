"""Agno passes over a tool that it does not recognise, so a toolkit without its adapter must object."""

from typing import TYPE_CHECKING, Any

# As a run starts, Agno asks every tool for the first, and anything named `MCPTools` for the second.
_AGNO_ASKS = ("requires_connect", "refresh_connection")


class NeedsAdapter:
    """Fails the run of an Agno agent or team that was given a framework-neutral toolkit."""

    # Properties would also trip `inspect.getmembers` and debuggers. Hidden, so that typos stay type errors.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name not in _AGNO_ASKS:
                return object.__getattribute__(self, name)
            kind = type(self).__name__
            swap = f"use `from toolcrib.agno import {kind}`, or " if kind in ("MCPTools", "MCPToolbox") else ""
            raise TypeError(
                f"Agno can't use a toolcrib.{kind} directly: {swap}wrap it with `toolcrib.agno.as_toolkit`."
            )
