"""From a server's listing to `Tool` values. Every listing passes through here, so no tool escapes the selection."""

import logging
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypedDict

from .._core.definition import Definition
from .._core.errors import AuthError, SelectionError
from .._core.names import Names, check_names, collisions, exposed_name, names, tool_aliases
from .._core.result import ToolResult
from .._core.schema import for_model
from .._core.tool import Call, Middleware, Tool, Visible
from .._journal.journal import Journal
from .._policy.confirmation import Confirmation, ConfirmationRule
from .._policy.lock import Lock
from .._policy.lookalikes import parameter_names
from .._policy.overrides import read_overrides
from .._wire.settings import Settings
from .bindings import Bindings, BoundTool

logger = logging.getLogger("toolcrib")


class Narrowing(TypedDict, total=False):
    """The options that decide what a model is offered."""

    include_tools: Names | None
    exclude_tools: Names | None
    read_only: bool
    require_confirmation: Confirmation
    bound_params: Mapping[str, Any] | None
    unbound_params: Names | None
    overrides: Mapping[str, Mapping[str, Any]] | None
    lock: str | os.PathLike[str] | None
    tool_name_aliases: Mapping[str, str] | None


class Catalog(NamedTuple):
    """One listing after selection: `selected` by the server's names, the tools by the names they are offered as."""

    selected: Mapping[str, Definition]
    offered: Mapping[str, Tool]
    withheld: Mapping[str, Tool]


class Selection:
    """A toolkit's options for choosing, naming and binding tools, and what its listings have shown so far.

    Attributes:
        must_run: Whether a tool that can't run is an error at first, and not just withheld.
    """

    def __init__(
        self,
        settings: Settings,
        options: Narrowing,
        prefix: str | None,
        middleware: tuple[Middleware, ...],
        visible: Visible | None,
        journal: Journal,
        invoke: Callable[[BoundTool, Call], Awaitable[ToolResult]],
        identify: Callable[[BoundTool, Any], Awaitable[object]],
    ) -> None:
        self.bindings = Bindings.of(settings.label, options.get("bound_params"))
        self.must_run = self.has_reads = False
        self.catalog: Catalog | None = None
        self.selected: Mapping[str, Definition] = {}  # From the newest listing, even one that was refused.
        include = options.get("include_tools")
        self._include = None if include is None else frozenset(names("include_tools", include))
        self._exclude = frozenset(names("exclude_tools", options.get("exclude_tools")))
        self._read_only = options.get("read_only")
        self._confirmation = ConfirmationRule(options.get("require_confirmation", False))
        self._unbound = names("unbound_params", options.get("unbound_params"))
        self._overrides = read_overrides(options.get("overrides"))
        self._aliases = tool_aliases(options.get("tool_name_aliases"))
        self.lock = None if (path := options.get("lock")) is None else Lock.read(path)
        self._visible, self._identify = visible, identify
        self._settings, self._server = settings, settings.label
        self._prefix, self._middleware, self._journal, self._invoke = prefix, middleware, journal, invoke
        self._ever_bound: dict[str, BoundTool] = {}  # Even a tool that has since gone, in case it comes back.

    def update(self, discovered: Iterable[Definition]) -> Catalog:
        """Select from a new listing. The first must have every name that the options give."""
        server, previous = self._server, self.catalog
        listing: dict[str, Definition] = {}
        for definition in discovered:
            listing.setdefault(definition.name, definition)
        named = (self._amended(definition) for name, definition in listing.items() if self._is_named(name))
        selected = {each.name: each for each in named if each.read_only or not self._read_only}
        if previous and list(selected.values()) == list(previous.selected.values()):
            self.selected = previous.selected
            return previous
        self.selected = selected
        if previous is None:
            check_names(server, "include_tools", "tool", sorted(self._include or ()), listing)
            check_names(server, "exclude_tools", "tool", sorted(self._exclude), listing)
            check_names(server, "require_confirmation", "tool", self._confirmation.names, [*listing, "writes"])
            check_names(server, "overrides", "tool", self._overrides, listing)
            check_names(server, "tool_name_aliases", "tool", self._aliases, listing)
            if self._unbound:
                parameters = {name for each in listing.values() for name in parameter_names(each.schema)}
                check_names(server, "unbound_params", "parameter", self._unbound, parameters)
            self.bindings.check(server, selected.values())
        tools = {bound: self.tool(bound) for bound in (self.bind(each, self.bindings) for each in selected.values())}
        for error in collisions((tool.name, f"{tool.original_name!r} on {server}") for tool in tools.values()).values():
            raise error
        for bound, tool in tools.items():
            if bound.barred and self.must_run and previous is None:
                raise SelectionError(bound.barred_on(server))
            if bound.barred and not (previous and tool.name in previous.withheld):
                logger.warning("%s Until then it is not offered.", bound.barred_on(server))
        self._ever_bound |= {bound.definition.name: bound for bound in tools if bound.bound or bound.secure}
        offered = {tool.name: tool for bound, tool in tools.items() if not bound.barred}
        withheld = {tool.name: tool for bound, tool in tools.items() if bound.barred}
        self.has_reads = any(tool.read_only for tool in offered.values())
        self.catalog = Catalog(selected, frozendict(offered), frozendict(withheld))
        return self.catalog

    def bind(self, definition: Definition, bindings: Bindings, toolset: str | None = None) -> BoundTool:
        return BoundTool(definition, bindings, self._unbound, toolset)

    def tool(self, bound: BoundTool) -> Tool:
        definition = bound.definition
        if earlier := self._ever_bound.get(definition.name):
            earlier.check_still_bound(self._server, definition)
        return Tool(
            exposed_name(self._prefix, self._aliases.get(definition.name, definition.name)),
            definition.name,
            definition.description,
            for_model(definition.schema, bound.hidden, bound.aliases),
            frozendict(definition.annotations),
            self._confirmation.of(definition.name, read_only=definition.read_only),
            partial(self._invoke, bound),
            definition.services,
            tuple(definition.secure),
            self._middleware,
            self._settings.style,
            self._settings.personal or any(provider.varies for provider in bound.providers),
            self._journal,
            bound.aliases,
            self._visible,
            bound.barred and f"It {bound.barred}.",
            partial(self._identify, bound),
        )

    def current(self, bound: BoundTool) -> BoundTool:
        """Return a tool as the server now defines it, which for one from before a refresh may be another way.

        Raises:
            SelectionError: It may not run.
            AuthError: It lacks a credential.
        """
        name, server = bound.definition.name, self._server
        if self.selected.get(name) is not bound.definition:
            newest = self.definition(name)
            if bound.definition.read_only and not newest.read_only:
                raise SelectionError(f"{name!r} on {server} is no longer read-only. Get it from `functions` again.")
            bound.check_still_bound(server, newest)
            bound = self.bind(newest, bound.bindings, bound.toolset)
        if bound.barred:
            raise (AuthError if bound.lacks_credentials else SelectionError)(bound.barred_on(server))
        return bound

    def definition(self, name: str) -> Definition:
        if (definition := self.selected.get(name)) is None:
            raise SelectionError(f"{name!r} is no longer among the tools selected from {self._server}.")
        return definition

    def _is_named(self, name: str) -> bool:
        return (self._include is None or name in self._include) and name not in self._exclude

    def _amended(self, tool: Definition) -> Definition:
        tool = self.lock.applied(tool) if self.lock else tool
        override = self._overrides.get(tool.name)
        return override.applied(self._server, tool) if override and not tool.barred else tool
