"""A request's HTTP headers."""

import re
from collections.abc import Mapping
from typing import Any

from .._core.errors import AuthError
from .providers import Provider, Values

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class Headers:
    """The `headers` and `header_provider` options. Names are lower-cased, so that a later one wins."""

    def __init__(self, server: str, headers: Mapping[str, Any], header_provider: Any) -> None:
        try:
            self.fixed = dict(header("headers", k, v) for k, v in headers.items() if not callable(v))
        except AuthError as error:
            raise ValueError(*error.args) from None
        # Each with the one header that it gives, or `None` if it gives a mapping.
        self.providers: dict[Provider, str | None] = {
            Provider(f"headers[{name!r}] for {server}", value): name
            for name, value in headers.items()
            if callable(value)
        }
        if header_provider is not None:
            self.providers[Provider(f"header_provider for {server}", header_provider)] = None

    def filled(self, values: Values, *, optional: bool = False) -> dict[str, str]:
        """Return one request's headers. Only outside a call may a provider have none to give."""
        headers = dict(self.fixed)
        for provider, name in self.providers.items():
            given = values[provider] if name is None else {name: values[provider]}
            if not isinstance(given, Mapping | None):
                raise AuthError(f"{provider.label} must give a mapping of header names to values.")
            pairs = (given or {}).items()
            headers.update(header(provider.label, k, v) for k, v in pairs if v is not None or not optional)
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


def bare(token: str) -> str:
    return token[7:].lstrip() if token[:7].lower() == "bearer " else token
