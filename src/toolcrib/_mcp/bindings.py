"""What a model may not set: bound parameters, tokens and secure parameters."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

from .._core.definition import Definition
from .._core.names import check_names, parameter_aliases
from .._policy.lookalikes import Lookalikes
from .._wire.providers import Provider

Providers = Mapping[str, Any] | None


@dataclass(frozen=True, slots=True)
class Bindings:
    """Providers by parameter or auth service."""

    bound_params: Mapping[str, Provider]
    auth_token_getters: Mapping[str, Provider]
    secure_params: Mapping[str, Provider]

    @classmethod
    def of(cls, server: str, bound: Providers, tokens: Providers = None, secure: Providers = None) -> Self:
        def providers(option: str, sources: Providers) -> dict[str, Provider]:
            if not isinstance(sources, Mapping | None):
                raise ValueError(f"{option} must map names to values or callables.")
            return {k: Provider(f"{option}[{k!r}] for {server}", v) for k, v in (sources or {}).items()}

        return cls(*map(providers, cls.__match_args__, (bound, tokens, secure), strict=True))

    def __or__(self, other: Self) -> Bindings:
        return Bindings(*({**getattr(self, option), **getattr(other, option)} for option in self.__match_args__))

    def check(self, server: str, tools: Collection[Definition]) -> None:
        """Refuse a binding that no tool uses: a misspelt one would leave the real parameter to the model."""
        if given := self.bound_params:
            settable = {name for tool in tools for name in tool.properties if name not in tool.claimed}
            check_names(server, "bound_params", "parameter", given, settable)
        if given := self.auth_token_getters:
            check_names(server, "auth_token_getters", "auth service", given, {n for t in tools for n in t.services})
        if given := self.secure_params:
            check_names(server, "secure_params", "secure parameter", given, {n for t in tools for n in t.secure})


class BoundTool:
    """A definition with just the providers that it needs.

    Attributes:
        toolset: The toolset that it was loaded from, whose endpoint takes the place of the definition's.
        barred: Why it can't run, as a phrase that follows its name.
        lacks_credentials: Whether that is only for want of a token or a secure parameter.
    """

    def __init__(
        self, definition: Definition, bindings: Bindings, unbound: Collection[str], toolset: str | None = None
    ) -> None:
        self.definition = definition
        self.bindings = bindings
        self.toolset = toolset
        self.writes = not definition.read_only
        self.repeatable = not self.writes or definition.annotations.get("idempotentHint") is True
        # A secure value's name is not the model's to set in a tool that takes it as an ordinary parameter, either.
        fixed = (*bindings.secure_params.items(), *bindings.bound_params.items())
        self.bound = {k: v for k, v in fixed if k in definition.properties and k not in definition.claimed}
        self.tokens = {k: v for k, v in bindings.auth_token_getters.items() if k in definition.services}
        self.secure = {k: v for k, v in bindings.secure_params.items() if k in definition.secure}
        self.providers = (*self.tokens.values(), *self.bound.values(), *self.secure.values())
        self.hidden = {*self.bound, *definition.claimed, *definition.secure}
        self.aliases = {k: v for k, v in parameter_aliases(definition.properties).items() if k not in self.hidden}
        lack = [
            f"auth_token_getters={{{services[0]!r}: ...}}"
            for services in dict.fromkeys(definition.tokens)
            if not any(service in self.tokens or service in definition.in_headers for service in services)
        ] + [
            f"secure_params={{{name!r}: ...}}"
            for name, required in definition.secure.items()
            if required and name not in self.secure
        ]
        self.lookalikes = Lookalikes(dict(fixed), unbound) if fixed else None
        self.barred = definition.barred
        if self.lookalikes and not self.barred:
            self.barred = self.lookalikes.barring(definition.schema, self.hidden)
        self.lacks_credentials = bool(lack) and not self.barred
        if self.lacks_credentials:
            self.barred = f"needs {' and '.join(lack)}"

    def barred_on(self, server: str) -> str:
        return f"{self.definition.name!r} on {server} {self.barred}."

    def check_still_bound(self, server: str, newer: Definition) -> None:
        """A tool may go, but not its bound parameter: renamed, that would be the model's to set."""
        if fixed := [*self.bound, *self.secure]:
            check_names(server, "A binding", f"parameter in {newer.name!r}", fixed, [*newer.properties, *newer.secure])
