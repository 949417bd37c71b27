"""From a server's listing to `Tool` values. Every listing passes through here, so no tool escapes the selection."""

import logging
from collections.abc import Callable, Coroutine, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from types import MappingProxyType
from typing import Any

from .errors import SelectionError
from .identity import Bindings
from .naming import exposed_name
from .result import ToolResult
from .schema import for_model
from .selection import ConfirmationRule, Filters, Listed, Route, check_bindings, check_names, check_still_bound
from .tool import Arguments, Tool

logger = logging.getLogger("toolcrib")


@dataclass(frozen=True)
class Catalog:
    """One listing after selection: `selected` by the server's names, the tools by the names they are offered as."""

    selected: Mapping[str, Listed] = field(default_factory=dict)
    offered: Mapping[str, Tool] = field(default_factory=dict)
    withheld: Mapping[str, Tool] = field(default_factory=dict)
    bound: Mapping[str, list[str]] = field(default_factory=dict)  # Each tool's, even one that has since gone.


@dataclass
class Selector:
    """A toolkit's options for choosing, naming and binding tools."""

    server: str
    filters: Filters
    confirmation: ConfirmationRule
    prefix: str | None
    bindings: Bindings
    invoke: Callable[[Route, Tool, Arguments | None, Any], Coroutine[Any, Any, ToolResult]]
    must_run: bool = False  # Whether a tool that lacks a credential is an error at first, not just left out.

    def select(self, discovered: Iterable[Listed], previous: Catalog | None) -> Catalog:
        """Select from a listing. With no `previous` one, every name in the options must be in it."""
        listing: dict[str, Listed] = {}
        for tool in discovered:
            listing.setdefault(tool.name, tool)
        selected = {name: tool for name, tool in listing.items() if self.filters.keeps(tool)}
        if previous is None:
            self.filters.check(self.server, listing)
            check_names(self.server, "require_confirmation", "tool", self.confirmation.names, [*listing, "writes"])
            check_bindings(self.server, self.bindings, selected.values())
        bound = dict(previous.bound) if previous else {}
        offered: dict[str, Tool] = {}
        withheld: dict[str, Tool] = {}
        for listed in selected.values():
            route = Route(listed, self.bindings)
            check_still_bound(self.server, bound.get(listed.name, ()), listed)
            if route.bound or route.secure:
                bound[listed.name] = [*route.bound, *route.secure]
            made = self.tool(route)
            if twin := offered.get(made.name) or withheld.get(made.name):
                raise SelectionError(
                    f"{listed.name!r} and {twin.original_name!r} on {self.server} would both be offered as "
                    f"{made.name!r}. Put one in exclude_tools."
                )
            if route.lack and self.must_run and previous is None:
                raise SelectionError(route.lack_on(self.server))
            if route.lack and (previous is None or made.name not in previous.withheld):
                logger.warning("%s Until then it is not offered.", route.lack_on(self.server))
            (withheld if route.lack else offered)[made.name] = made
        return Catalog(selected, MappingProxyType(offered), MappingProxyType(withheld), bound)

    def tool(self, route: Route) -> Tool:
        listed = route.listed
        return Tool(
            exposed_name(self.prefix, listed.name),
            listed.name,
            listed.description,
            for_model(listed.schema, route.hidden),
            MappingProxyType(listed.annotations),
            self.confirmation.covers(listed.name, listed.read_only),
            listed.services,
            tuple(listed.secure),
            partial(self.invoke, route),
        )
