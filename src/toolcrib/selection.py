"""Selection, as pure functions of a server's listing. They run on every listing, so no tool escapes them."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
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
        claimed: The parameters that the server fills from a token.
        secure: Its secure parameters, and whether each is required.
    """

    name: str
    description: str
    schema: Schema
    annotations: Mapping[str, Any]
    toolset: str | None = None
    tokens: tuple[tuple[str, ...], ...] = ()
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
    def parameters(self) -> list[str]:
        return [name for name in self.schema.get("properties") or () if name not in self.claimed]

    @property
    def services(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(service for services in self.tokens for service in services))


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
        self._writes = option == "writes"
        self.names = () if isinstance(option, bool) or self._writes else names("require_confirmation", option)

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
