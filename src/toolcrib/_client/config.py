"""The MCP config files of Claude Desktop, Cursor, VS Code and their like, as toolkits.

Whatever is not understood is refused: a key or value that was skipped might have been meant to narrow the tools.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from io import StringIO
from pathlib import Path
from typing import Any

import msgspec
from dotenv.parser import parse_stream

from .._core.errors import suggest
from .._core.given import is_blank, read_text
from .._core.names import Names, names
from .._mcp.selection import Narrowing
from .._mcp.toolkit import MCPTools
from .._wire.settings import Limits
lazy from .._toolbox.toolkit import MCPToolbox

_SCALAR = str | bool | int | float
_SELECTION = {"toolsets": Names, "tool_name": str, **Narrowing.__annotations__, "secure_params": dict[str, Any]}
_SELECTION |= {"require_confirmation": bool | Names | dict[str, bool], "lock": str, "hide_columns": Names}
_KEYS: dict[str, Any] = {
    **Limits.__annotations__,
    **_SELECTION,
    "type": str,
    "url": str,
    "headers": dict[str, _SCALAR],
    "command": str,
    "args": list[_SCALAR],
    "env": dict[str, _SCALAR],
    "envFile": str,
    "cwd": str,
    "disabled": bool,
    "enabled": bool,
    "sandboxEnabled": bool,
    "auth_token_getters": dict[str, str],
    "append_mcp_to_url": bool,
    "tool_name_prefix": str,
    "refresh_connection": bool,
    "explore": bool,
    "journal": str,
    "journal_ttl_seconds": float,
}
_TOOLBOX_ONLY = {"toolsets", "tool_name", "auth_token_getters", "secure_params", "append_mcp_to_url"}
_ALIASES = {
    **dict.fromkeys(["transport", "transportType"], "type"),
    **dict.fromkeys(["serverUrl", "httpUrl"], "url"),
    **dict.fromkeys(["tools", "includeTools"], "include_tools"),
    **dict.fromkeys(["disabledTools", "excludeTools"], "exclude_tools"),
}
_NARROWING = [*_SELECTION, "disabled", *(alias for alias, key in _ALIASES.items() if key in _SELECTION)]
# Other programs' keys that narrow nothing. Their `timeout` is seconds in some and milliseconds in others.
_IGNORED = {"alwaysAllow", "auth", "autoApprove", "dev", "gallery", "icon", "oauth", "timeout", "trust", "version"}
_IGNORED |= {"name", "description", "comment", "_comment", "$comment", "//"}
_TYPES = {
    **dict.fromkeys(["stdio", "local"], "stdio"),
    **dict.fromkeys(["http", "streamable-http", "streamableHttp", "streamable_http"], "streamable-http"),
    "sse": "sse",
}
_VARIABLE = re.compile(r"\$\$\{|\$\{([^{}]*)\}|\$\{")
_BARE_VARIABLE = re.compile(r"^(Bearer )?\$([A-Z_][A-Z0-9_]+)$")
# Each pattern matches strings too, in its first group, so that what is inside them is passed over.
_STRING = r'("(?:[^"\\]++|\\.)*+"?)'
_COMMENT = re.compile(rf"{_STRING}|//.*|/\*(?s:.*?)(?:\*/|\Z)")
_LAST_COMMA = re.compile(rf"{_STRING}|,(?=\s*+[]}}])")
_SETTINGS_FOLDERS = (".cursor", ".gemini", ".roo", ".vscode")
_TWICE = sentinel("_TWICE")

Locks = list[Path] | None


class _Mistake(ValueError):
    """Gathers its place on the way out. It never quotes a value, which may be a secret."""

    place = ""


class _Switches(msgspec.Struct):
    allowed: list[str] | None = None
    excluded: list[str] = []

    def allow(self, name: str) -> bool:
        return name not in self.excluded and (self.allowed is None or name in self.allowed)


@contextmanager
def _at(key: object) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        mistake = error if isinstance(error, _Mistake) else _Mistake(str(error))
        mistake.place = (f"[{key}]" if isinstance(key, int) else f".{key}") + mistake.place
        raise mistake from None


def read_servers(
    config: str | os.PathLike[str] | Mapping[str, Any],
    only: Names | None,
    inputs: Mapping[str, str],
    locks: Locks = None,
) -> dict[str, MCPTools]:
    """Return a toolkit for each enabled entry, or those in `only`.

    With `locks`, each entry's lock file is added to that list, and is not applied.
    """
    label = "The config" if isinstance(config, Mapping) else os.fspath(config)
    if label.lstrip().startswith("{"):
        raise ValueError("The config must be a path or a mapping, not JSON text.")
    try:
        if isinstance(config, Mapping):
            return _servers(config, Path.cwd(), only, inputs, locks)
        path = Path(config).expanduser().absolute()
        folder = path.parent.parent if path.parent.name in _SETTINGS_FOLDERS else path.parent
        text = read_text(path, "The file")
        if path.parent.name == ".gemini":  # Only there is $NAME a variable wherever it stands.
            text = re.sub(r'\$([A-Za-z_]\w*+)(?!"\s*:)', r"${\1}", text)
        return _servers(_parse(text), folder, only, inputs, locks)
    except RecursionError:
        problem = f"{label} is nested too deeply."
    except ValueError as error:
        place = f", at {error.place[1:]}" if isinstance(error, _Mistake) else ""
        problem = f"{label}{place}: {error}"
    raise ValueError(problem)


def expand(text: str, known: Mapping[str, str]) -> str:
    """Fill in `${NAME}`, `${env:NAME}` and `${NAME:-default}` from `known` and the environment."""

    def value(match: re.Match[str]) -> str:
        if match[0] == "$${":
            return "${"
        name, has_default, default = (match[1] or "").partition(":-")
        if not re.fullmatch(r"(env:)?\w+|input:.+|/", name):
            raise ValueError("A variable must look like ${NAME}, ${env:NAME} or ${input:id}. For a plain ${ write $${.")
        found = known.get(name, os.environ.get(name.removeprefix("env:")))
        # Even inside a URL an empty value widens: /mcp/${TOOLSET} would serve every tool.
        if found is not None and not is_blank(found):
            return found
        if has_default:
            return default
        advice = " Give it in inputs." if name.startswith("input:") else ""
        raise ValueError(f"${{{name}}} is {'not set' if found is None else 'empty'}.{advice}")

    return _VARIABLE.sub(value, text)


def _parse(text: str) -> Any:
    def table(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            found[key] = _TWICE if key in found else value
        return found

    def blank(found: re.Match[str]) -> str:
        return found[1] or re.sub(".", " ", found[0])  # Spaces keep the lines and columns of what follows.

    try:
        return json.loads(_LAST_COMMA.sub(blank, _COMMENT.sub(blank, text)), object_pairs_hook=table, strict=False)
    except json.JSONDecodeError as error:
        advice = r" Write each \ as \\." if "escape" in error.msg else ""
        column = error.colno + bool(advice)  # That of the letter after the backslash.
        raise ValueError(f"The JSON is broken at line {error.lineno}, column {column}.{advice}") from None


def _object(value: Any) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError("It is given twice." if value is _TWICE else "It must be a JSON object.")
    return value


def _refuse_strays(table: Any, *, exactly: bool = False) -> None:
    """Refuse a narrowing option that a misplaced brace has left where nothing reads it."""
    for key, value in table.items() if isinstance(table, Mapping) else ():
        near = key in _NARROWING or (not exactly and get_close_matches(str(key).lower(), _NARROWING, cutoff=0.85))
        # An object under any other such name is a server, or another program's settings.
        if near and (not isinstance(value, Mapping) or re.search("param|confirm|overrides", key.lower())):
            raise ValueError(f"{key!r} belongs directly inside a server's entry.")


def _servers(
    document: Any, folder: Path, only: Names | None, inputs: Mapping[str, str], locks: Locks
) -> dict[str, MCPTools]:
    _refuse_strays(_object(document))
    sections = [key for key in ("mcpServers", "servers") if key in document]
    if not sections and "mcp" in document:  # VS Code's settings.json
        with _at("mcp"):
            return _servers(document["mcp"], folder, only, inputs, locks)
    if (
        not sections
        and document
        and all(isinstance(e, Mapping) and e.keys() & {"command", "url"} for e in document.values())
    ):
        return _servers({"mcpServers": document}, folder, only, inputs, locks)  # A plugin's .mcp.json
    if len(sections) != 1:
        raise ValueError(f"It must have either 'mcpServers' or 'servers', and has {'both' if sections else 'neither'}.")
    known = {"workspaceFolder": str(folder), "workspaceFolderBasename": folder.name, "userHome": str(Path.home())}
    known |= {"pathSeparator": os.sep, "/": os.sep}
    with _at("inputs"):
        for declared in msgspec.convert(document.get("inputs", []), list[dict[str, Any]]):
            if isinstance(declared.get("default"), str):
                known[f"input:{declared.get('id')}"] = declared["default"]
    known |= {f"input:{name}": str(value) for name, value in inputs.items() if value is not None}
    with _at("mcp"):  # Gemini's settings switch servers off here.
        switches = msgspec.convert(document.get("mcp", {}), _Switches)
    toolkits = {}
    with _at(sections[0]):
        entries = _object(document[sections[0]])
        _refuse_strays(entries)
        for name in entries if only is None else names("servers", only):
            if name not in entries:
                raise ValueError(f"There is no server {name!r}.{suggest(name, entries)}")
            with _at(name):
                entry = _object(entries[name])
                if switches.allow(name) and entry.get("disabled") is not True and entry.get("enabled") is not False:
                    options = _options(entry, known)
                    if sections == ["servers"] and (path := options.get("env", {}).get("PATH")):  # As VS Code does.
                        options["env"]["PATH"] = os.pathsep.join([*os.get_exec_path(), str(path)])
                    if "lock" in options:
                        options["lock"] = folder / Path(options["lock"]).expanduser()
                        if locks is not None:
                            locks.append(options.pop("lock"))
                    toolkits[name] = _toolkit(options, folder)
                elif only is not None:
                    raise ValueError("It is disabled.")
        if not toolkits:
            raise ValueError("No server is enabled.")
    return toolkits


def _options(entry: Mapping[str, Any], known: Mapping[str, str]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    env = entry["env"] if isinstance(entry.get("env"), Mapping) else {}
    for given, value in entry.items():
        if given in ("env", "headers", *_IGNORED):
            with _at(given):
                _refuse_strays(value, exactly=True)  # READ_ONLY is a fair name for a variable.
        if given in _IGNORED:
            continue
        if (key := _ALIASES.get(given, given)) not in _KEYS:
            hint = suggest(given, [*_KEYS, *_ALIASES])
            raise ValueError(f"{given!r} is not a known key.{hint if hint.endswith('?') else ' Remove it.'}")
        with _at(given):
            if key in options:
                raise ValueError(f"Another key has already given {key}.")
            scope = known
            if key == "env" and env:  # In VS Code, null leaves a variable out.
                value = {name: text for name, text in env.items() if text is not None}
            elif key == "args":  # Programs such as mcp-remote fill in their own `env`, which keeps it out of `ps`.
                scope = {name: f"${{{name}}}" for name in env if name not in os.environ} | dict(known)
            if key in ("env", "headers") and isinstance(value, Mapping):
                value = {k: _BARE_VARIABLE.sub(r"\1${\2}", v) if isinstance(v, str) else v for k, v in value.items()}
            if not (value is None and key == "max_result_chars"):
                value = msgspec.convert(_expanded(value, scope), _KEYS[key])
            if key in ("bound_params", "secure_params") and (empty := [k for k in value if is_blank(value[k])]):
                raise ValueError(f"{empty[0]!r} is empty.")
            options[key] = value
    if entry.get("tools") in ("*", ["*"]):
        del options["include_tools"]
    return options


def _expanded(value: Any, known: Mapping[str, str]) -> Any:
    if value is None or value is _TWICE:
        raise ValueError("It is null. Give a value, or leave it out." if value is None else "It is given twice.")
    if isinstance(value, str | os.PathLike):
        return expand(os.fspath(value), known)
    if not isinstance(value, Mapping | list | tuple):
        return value
    items = {}
    for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
        with _at(key):
            items[key] = _expanded(item, known)
    return items if isinstance(value, Mapping) else list(items.values())


def _toolkit(options: dict[str, Any], folder: Path) -> MCPTools:
    if options.get("sandboxEnabled"):
        raise ValueError("toolcrib has no sandbox, so it won't start a server that has sandboxEnabled.")
    for key in ("disabled", "enabled", "sandboxEnabled"):
        options.pop(key, None)
    if ("command" in options) == ("url" in options):
        raise ValueError("It must have either a command or a url.")
    if (kind := options.pop("type", None)) is not None:
        if kind not in _TYPES:
            raise ValueError("Its type must be 'stdio', 'http' or 'sse'.")
        if (_TYPES[kind] == "stdio") != ("command" in options):
            raise ValueError(f"The type {kind!r} does not go with a {'url' if 'url' in options else 'command'}.")
        if kind != "http":  # VS Code's "http" covers SSE too, which then shows in the URL.
            options["transport"] = _TYPES[kind]
    args, env, env_file = options.pop("args", []), options.pop("env", {}), options.pop("envFile", None)
    args = [str(Path.home()) + arg[1:] if isinstance(arg, str) and re.match("~(/|$)", arg) else arg for arg in args]
    if "command" in options:
        cwd = options["cwd"] = folder / Path(options.get("cwd", "")).expanduser()
        command = os.path.expanduser(options["command"])  # noqa: PTH111, since Path would drop a leading "./"
        # Cursor takes a whole command line here, while to the others a space is part of a path.
        whole = not args and not os.path.isfile(cwd / command)  # noqa: PTH113, since Path raises for a long one
        options["command"] = command if whole else [command, *map(_text, args)]
        with _at("envFile"):
            from_file = {} if env_file is None else _dotenv(folder / Path(env_file).expanduser())
        options["env"] = from_file | {name: _text(value) for name, value in env.items()}
    elif args:
        raise ValueError("args need a command, not a url.")
    if "headers" in options:
        options["headers"] = {name: _text(value) for name, value in options["headers"].items()}
    if _TOOLBOX_ONLY.isdisjoint(options):
        return MCPTools(**options)
    return MCPToolbox(**options)


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _dotenv(path: Path) -> dict[str, str]:
    # `dotenv_values` would skip a missing file or a broken line, and with it a setting such as READ_ONLY.
    lines = list(parse_stream(StringIO(read_text(path, "The file"))))
    for line in lines:
        if line.error or (line.key and line.value is None):
            raise ValueError(f"Line {line.original.line} of {path.name} is not NAME=value.")
    return {line.key: line.value or "" for line in lines if line.key}
