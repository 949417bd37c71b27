"""From what was typed to a toolkit and its arguments. No message quotes a value, which may be a secret."""

import json
import re
from collections.abc import Iterable
from decimal import Decimal
from functools import partial
from typing import Any

from .._client.client import MCPClient
from .._client.config import Locks, expand, read_servers
from .._core.given import is_blank
from .._core.schema import kinds
from .._toolbox.toolkit import MCPToolbox
from ..middleware import audit
from . import Options

_TYPES: dict[str, tuple[tuple[type, ...], str]] = {
    "integer": ((int,), "an integer"),
    "number": ((int, Decimal), "a number such as 12.5"),
    "boolean": ((bool,), "true or false"),
    "array": ((list,), 'a JSON array such as [1,2] or ["a","b"]'),
    "object": ((dict,), 'a JSON object such as {"a":1}'),
    "null": ((type(None),), "null"),
}
_FOR_URL = (
    "toolset",
    "tool",
    "read_only",
    "bind",
    "header",
    "token",
    "secure",
    "timeout",
    "bind_claim",
    "lock",
    "unbound",
)
_FOR_CONFIG = ("server", "input", "allow_partial")
_LOGIN = {"the server a token_verifier": "--issuer and --audience", "login_in_front=True": "--login-in-front"}
_FLAGS = {
    r"auth_token_getters=\{'([^']*)': \.\.\.\}\.?": r"--token \1=...",
    r"secure_params=\{'([^']*)': \.\.\.\}\.?": r"--secure \1=...",
    r"^auth_token_getters\b": "--token",
    r"^secure_params\b": "--secure",
    r"^bound_params\b": "--bind",
    r"^journal\b": "--journal",
    r"\bidempotency_key\b": "--idempotency-key",
    r"^include_tools\b": "--tool",
    r"\bunbound_params\b": "--unbound",
    r"^hide_columns\b": "--hide-column",
    r"raise timeout_seconds\.$": "raise --timeout.",
}


async def chosen_toolkit(given: Options, locks: Locks = None) -> MCPToolbox | MCPClient:
    """Return the toolkit, not yet connected."""
    if (given.url is None) == (given.config is None):
        raise ValueError("Give either a URL or --config FILE.")
    # To ignore one would offer more than was asked for.
    for option in _FOR_URL if given.url is None else _FOR_CONFIG:
        if getattr(given, option):
            flag = "--" + option.replace("_", "-")
            advice = "a URL. With --config, set it in the server's entry" if given.url is None else "--config"
            raise ValueError(f"{flag} goes with {advice}.")
    options: dict[str, Any] = {
        "require_confirmation": "writes" if given.confirm_writes else False,
        "journal": None if given.journal is None else expand(given.journal, {}),
        "explore": given.explore,
        "hide_columns": given.hide_column,
        "middleware": [audit()] if given.audit else None,
    }
    if given.config is not None:
        servers = read_servers(given.config, given.server or None, _values("--input", given.input), locks)
        return MCPClient(servers, allow_partial=given.allow_partial, **options)
    options |= {
        "toolsets": given.toolset or None,
        "include_tools": given.tool or None,
        "read_only": given.read_only,
        "lock": given.lock,
        "unbound_params": given.unbound,
        "headers": _values("--header", given.header, ":"),
        "auth_token_getters": _values("--token", given.token),
        "secure_params": dict(typed(*pair, {}) for pair in _values("--secure", given.secure).items()),
    }
    if given.timeout is not None:
        options["timeout_seconds"] = given.timeout
    if bound := _values("--bind", given.bind):
        # A value's type comes from the schemas, which no longer show a parameter once it is bound.
        async with MCPToolbox(given.url, **options) as unbound:
            schemas = [tool.parameters for tool in unbound._selected]
        options["bound_params"] = dict(_bound(name, text, schemas) for name, text in bound.items())
    for name, claim in _values("--bind-claim", given.bind_claim).items():
        if name in bound:
            raise ValueError(f"{name!r} is in both --bind and --bind-claim.")
        options.setdefault("bound_params", {})[name] = partial(_claim, claim)
    return MCPToolbox(given.url, **options)


async def _claim(name: str, context: Any) -> Any:
    value = context.user.claims[name]
    return None if is_blank(value) else value


def reworded(given: Options, message: str) -> str:
    """Put flags in place of the Python options that a message names. A config file uses Python's."""
    for option, flag in (_LOGIN | (_FLAGS if given.config is None else {r"in inputs\.$": "with --input."})).items():
        message = re.sub(option, flag, message)
    return message


def _values(flag: str, words: list[str] | None, separator: str = "=") -> dict[str, str]:
    values = {name: expand(text, {}) for name, text in pairs(flag, words or (), separator).items()}
    for name, text in values.items():
        if is_blank(text):
            raise ValueError(f"{flag} gives {name!r} no value.")
    return values


def _bound(name: str, text: str, schemas: list[dict[str, Any]]) -> tuple[str, Any]:
    readings = [typed(name, text, schema) for schema in schemas if name in schema["properties"]]
    if any(reading != readings[0] for reading in readings):
        raise ValueError(f"--bind can't fix {name!r}, because the tools give it different types. Select fewer.")
    return readings[0] if readings else typed(name, text, {})


def pairs(what: str, words: Iterable[str], separator: str = "=") -> dict[str, str]:
    """Split each word. The name of a `name:=value` keeps its colon, for `typed` to see."""
    found: dict[str, str] = {}
    for word in words:
        name, has_value, value = word.partition(separator)
        # A token with no name may end in base64's padding, and must not be echoed as a name.
        if (
            not (bare := name.removesuffix(":"))
            or not has_value
            or (what == "--token" and not value.strip("=") and len(name) > 20)
        ):
            raise ValueError(f"Each {what} must look like NAME{separator}VALUE.")
        if bare in found or f"{bare}:" in found:
            raise ValueError(f"The {what} {bare!r} is given twice.")
        found[name] = value
    return found


def typed(name: str, text: str, schema: Any) -> tuple[str, Any]:
    """Return a parameter's name and value. Text stays text wherever the schema allows it."""
    explicit, name = name.endswith(":"), name.removesuffix(":")
    allowed = [] if explicit else kinds(schema, name)
    if not explicit and (not allowed or not set(allowed) <= _TYPES.keys()):
        return name, text
    try:
        value = json.loads(text, parse_float=Decimal, parse_constant=int)  # `int` refuses NaN.
        if explicit or any(type(value) in _TYPES[kind][0] for kind in allowed):
            return name, value
    except ValueError:
        pass
    raise ValueError(f"{name!r} must be {' or '.join(_TYPES[kind][1] for kind in allowed) or 'JSON'}.")
