"""Who a call runs as: its HTTP headers, and the values that are bound for it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from .errors import AuthError
from .providers import Provider

Providers = Mapping[str, Any] | None

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


@dataclass(frozen=True, slots=True)
class Bindings:
    """Providers for what a model may not set, by parameter or auth service."""

    bound_params: Mapping[str, Provider]
    auth_token_getters: Mapping[str, Provider]
    secure_params: Mapping[str, Provider]

    @classmethod
    def of(
        cls,
        server: str,
        bound_params: Providers = None,
        auth_token_getters: Providers = None,
        secure_params: Providers = None,
    ) -> Self:
        def providers(option: str, sources: Providers) -> dict[str, Provider]:
            if not isinstance(sources, Mapping | None):
                raise ValueError(f"{option} must map names to values or callables.")
            return {k: Provider(f"{option}[{k!r}] for {server}", v) for k, v in (sources or {}).items()}

        return cls(
            providers("bound_params", bound_params),
            providers("auth_token_getters", auth_token_getters),
            providers("secure_params", secure_params),
        )

    def __or__(self, other: Self) -> "Bindings":
        return Bindings(
            {**self.bound_params, **other.bound_params},
            {**self.auth_token_getters, **other.auth_token_getters},
            {**self.secure_params, **other.secure_params},
        )


class Headers:
    """The `headers` and `header_provider` options. Names are lower-cased, so that a later one wins."""

    def __init__(self, server: str, headers: Mapping[str, Any], header_provider: Any) -> None:
        self._single = {
            name: Provider(f"headers[{name!r}] for {server}", value)
            for name, value in headers.items()
            if callable(value)
        }
        try:
            self._fixed = dict(header("headers", k, v) for k, v in headers.items() if not callable(v))
        except AuthError as error:
            raise ValueError(*error.args) from None
        label = f"header_provider for {server}"
        self._provider = None if header_provider is None else Provider(label, header_provider)

    async def resolve(self, context: Any = None, *, calling: bool = False) -> dict[str, str]:
        """Return one request's headers. Only outside a call may a provider have none to give."""
        headers = dict(self._fixed)
        for name, provider in self._single.items():
            if (value := await provider.get(context, optional=not calling)) is not None:
                headers.update([header(provider.label, name, value)])
        if provider_ := self._provider:
            given = await provider_.get(context, optional=not calling)
            if not isinstance(given, Mapping | None):
                raise AuthError(f"{provider_.label} must give a mapping of header names to values.")
            for name, value in (given or {}).items():
                if calling or value is not None:
                    headers.update([header(provider_.label, name, value)])
        return headers


def header(source: str, name: Any, value: Any) -> tuple[str, str]:
    """Return a header that is safe to send. A token read from a file loses its final newline."""
    if not isinstance(name, str) or not _HEADER_NAME.fullmatch(name):
        raise AuthError(f"{source} gave an illegal header name, so nothing was sent.")
    if hasattr(value, "get_secret_value"):
        value = value.get_secret_value()
    text = (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()
    if value is None or not text.isprintable():
        problem = "None" if value is None else "a line break or control character"
        raise AuthError(f"{source} gave {problem} for the header {name!r}, so nothing was sent.")
    return name.lower(), text
