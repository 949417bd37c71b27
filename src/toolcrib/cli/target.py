"""From the options that say which tools are meant to a toolkit."""

import re
from dataclasses import dataclass
from typing import Any

from ..client import MCPClient
from ..config import expand
from ..toolbox import MCPToolbox
from .values import pairs, typed

_FOR_URL = ("toolset", "tool", "read_only", "bind", "header", "token", "secure", "timeout")
_FOR_CONFIG = ("server", "inputs", "allow_partial")
_FLAGS = {
    r"auth_token_getters=\{'([^']*)': \.\.\.\}": r"--token \1=...",
    r"secure_params=\{'([^']*)': \.\.\.\}": r"--secure \1=...",
    r"^auth_token_getters\b": "--token",
    r"^secure_params\b": "--secure",
    r"^bound_params\b": "--bind",
    r"^include_tools\b": "--tool",
    r"raise timeout_seconds\.$": "raise --timeout.",
}


@dataclass(repr=False)
class Target:
    """The options, under the names that the commands declare."""

    url: str | None
    config: str | None
    toolset: list[str] | None = None
    tool: list[str] | None = None
    read_only: bool = False
    bind: list[str] | None = None
    header: list[str] | None = None
    token: list[str] | None = None
    secure: list[str] | None = None
    timeout: float | None = None
    confirm_writes: bool = False
    server: list[str] | None = None
    inputs: list[str] | None = None
    allow_partial: bool = False

    async def toolkit(self) -> MCPToolbox | MCPClient:
        """Return the toolkit, not yet connected."""
        if (self.url is None) == (self.config is None):
            raise ValueError("Give either a URL or --config FILE.")
        # To ignore one would offer more than was asked for.
        for option in _FOR_URL if self.url is None else _FOR_CONFIG:
            if getattr(self, option):
                flag = "--" + option.replace("_", "-").removesuffix("s")
                advice = "a URL. With --config, set it in the server's entry" if self.url is None else "--config"
                raise ValueError(f"{flag} goes with {advice}.")
        confirmation = "writes" if self.confirm_writes else False
        if self.config is not None:
            return MCPClient.from_config(
                self.config,
                servers=self.server or None,
                inputs=_values("--input", self.inputs),
                allow_partial=self.allow_partial,
                require_confirmation=confirmation,
            )
        options: dict[str, Any] = {
            "toolsets": self.toolset or None,
            "include_tools": self.tool or None,
            "read_only": self.read_only,
            "require_confirmation": confirmation,
            "headers": _values("--header", self.header, ":"),
            "auth_token_getters": _values("--token", self.token),
            "secure_params": dict(typed(*pair, {}) for pair in _values("--secure", self.secure).items()),
        }
        if self.timeout is not None:
            options["timeout_seconds"] = self.timeout
        if bound := _values("--bind", self.bind):
            # A value's type comes from the schemas, which no longer show a parameter once it is bound.
            async with MCPToolbox(self.url, **options) as unbound:
                schemas = [tool.parameters for tool in (*unbound.functions.values(), *unbound.withheld.values())]
            options["bound_params"] = dict(_bound(name, text, schemas) for name, text in bound.items())
        return MCPToolbox(self.url, **options)

    def reworded(self, message: str) -> str:
        """Put flags in place of the Python options that a message names. A config file uses Python's."""
        for option, flag in _FLAGS.items() if self.config is None else [(r"in inputs\.$", "with --input.")]:
            message = re.sub(option, flag, message)
        return message


def _values(flag: str, words: list[str] | None, separator: str = "=") -> dict[str, str]:
    values = {name: expand(text, {}) for name, text in pairs(flag, words or (), separator).items()}
    for name, text in values.items():
        if not text.strip():  # Most likely an unset shell variable, and to many queries "" means "everyone".
            raise ValueError(f"{flag} gives {name!r} no value.")
    return values


def _bound(name: str, text: str, schemas: list[dict[str, Any]]) -> tuple[str, Any]:
    readings = [typed(name, text, schema) for schema in schemas if name in schema["properties"]]
    if any(reading != readings[0] for reading in readings):
        raise ValueError(f"--bind can't fix {name!r}, because the tools give it different types. Select fewer.")
    return readings[0] if readings else typed(name, text, {})
