"""The values that selection works with: a listed tool, the options that narrow a listing, and a tool's bindings."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Literal, Self

from .errors import SelectionError, suggest
from .identity import Bindings
from .schema import Schema

Names = str | Iterable[str]
Confirmation = bool | Literal["writes"] | Names


@dataclass(slots=True)
class Listed:
    """A tool as its server lists it.

    Attributes:
        toolset: The Toolbox toolset whose endpoint its calls go to.
        tokens: One entry for each token it needs: the auth services that can issue that token.
        in_headers: The auth services whose token the toolkit's headers already carry.
        claimed: The parameters that the server fills from a token.
        secure: Its secure parameters, and whether each is required.
    """

    name: str
    description: str
    schema: Schema
    annotations: Mapping[str, Any]
    toolset: str | None = None
    tokens: tuple[tuple[str, ...], ...] = ()
    in_headers: Collection[str] = ()
    claimed: Collection[str] = ()
    secure: Mapping[str, bool] = field(default_factory=dict)

    @classmethod
    def of(cls, tool: Mapping[str, Any], toolset: str | None = None) -> Self:
        description = (tool.get("description") or "").strip() or tool.get("title") or tool["name"]
        return cls(tool["name"], description, tool.get("inputSchema") or {}, tool.get("annotations") or {}, toolset)

    @property
    def read_only(self) -> bool:
        return self.annotations.get("readOnlyHint") is True

    @property
    def properties(self) -> Mapping[str, Any]:
        return self.schema.get("properties") or {}

    @property
    def parameters(self) -> Collection[str]:
        """The parameters that a client can set."""
        return self.properties.keys() - self.claimed

    @property
    def services(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(chain.from_iterable(self.tokens)))


class Route:
    """A listed tool with just the providers that it needs.

    Attributes:
        toolset: The toolset that it was loaded from, whose endpoint takes the place of the listing's.
        lack: The options that must be added before it can run.
    """

    def __init__(self, listed: Listed, bindings: Bindings, toolset: str | None = None) -> None:
        self.listed = listed
        self.bindings = bindings
        self.toolset = toolset
        # A secure value's name is not the model's to set in a tool that takes it as an ordinary parameter, either.
        fixed = (*bindings.secure_params.items(), *bindings.bound_params.items())
        self.bound = {k: v for k, v in fixed if k in listed.properties and k not in listed.claimed}
        self.tokens = {k: v for k, v in bindings.auth_token_getters.items() if k in listed.services}
        self.secure = {k: v for k, v in bindings.secure_params.items() if k in listed.secure}
        self.hidden = {*self.bound, *listed.claimed, *listed.secure}
        self.visible = listed.properties.keys() - self.hidden
        self.lack = [
            f"auth_token_getters={{{services[0]!r}: ...}}"
            for services in dict.fromkeys(listed.tokens)
            if not any(service in self.tokens or service in listed.in_headers for service in services)
        ] + [
            f"secure_params={{{name!r}: ...}}"
            for name, required in listed.secure.items()
            if required and name not in self.secure
        ]

    def lack_on(self, server: str) -> str:
        return f"{self.listed.name!r} on {server} needs {' and '.join(self.lack)}."


def names(option: str, given: Names) -> tuple[str, ...]:
    """Return the distinct names in an option. A bare string is one name, not its letters."""
    listed = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(name, str) for name in listed):
        raise ValueError(f"{option} must be a name or a list of names.")
    return tuple(dict.fromkeys(listed))


def check_names(server: str, option: str, kind: str, given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            raise SelectionError(
                f"{option} names {name!r}, but the selection on {server} has no such {kind}.{suggest(name, known)}"
            )


class ConfirmationRule:
    """The `require_confirmation` option."""

    def __init__(self, option: Confirmation) -> None:
        self._all = option is True
        given = () if isinstance(option, bool) else names("require_confirmation", option)
        self._writes = "writes" in given
        self.names = tuple(name for name in given if name != "writes")

    def covers(self, name: str, read_only: bool) -> bool:
        return self._all or (self._writes and not read_only) or name in self.names


class Filters:
    """The options that narrow a listing."""

    def __init__(self, include: Names | None, exclude: Names | None, read_only: bool) -> None:
        self._include = None if include is None else frozenset(names("include_tools", include))
        self._exclude = frozenset(() if exclude is None else names("exclude_tools", exclude))
        self._read_only = read_only

    def check(self, server: str, listing: Collection[str]) -> None:
        check_names(server, "include_tools", "tool", sorted(self._include or ()), listing)
        check_names(server, "exclude_tools", "tool", sorted(self._exclude), listing)

    def keeps(self, tool: Listed) -> bool:
        return (
            (self._include is None or tool.name in self._include)
            and tool.name not in self._exclude
            and (tool.read_only or not self._read_only)
        )


def check_bindings(server: str, bindings: Bindings, tools: Collection[Listed]) -> None:
    """Refuse a binding that no tool uses: a misspelt one would leave the real parameter to the model."""
    if given := bindings.bound_params:
        check_names(server, "bound_params", "parameter", given, {n for t in tools for n in t.parameters})
    if given := bindings.auth_token_getters:
        check_names(server, "auth_token_getters", "auth service", given, {n for t in tools for n in t.services})
    if given := bindings.secure_params:
        check_names(server, "secure_params", "secure parameter", given, {n for t in tools for n in t.secure})


def check_still_bound(server: str, bound: Collection[str], tool: Listed) -> None:
    """A refresh forgives a tool that has gone, but not a bound parameter: renamed, it would be the model's to set."""
    if bound:
        check_names(server, "A binding", f"parameter in {tool.name!r}", bound, [*tool.properties, *tool.secure])
