"""The lock file: the tools as someone reviewed them. It is a stored format."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import msgspec

from .._core.definition import Definition
from .._core.given import read_text

VERSION = 1

_CONFLICT = re.compile(r"^(?:<{7}|={7}|>{7})", re.MULTILINE)


class Credentials(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    tokens: list[list[str]] = []
    claimed: list[str] = []
    secure: dict[str, bool] = {}


class Locked(msgspec.Struct, forbid_unknown_fields=True):
    description: str
    parameters: dict[str, Any]
    annotations: dict[str, Any]
    credentials: Credentials

    @classmethod
    def of(cls, tool: Definition) -> Self:
        credentials = Credentials(sorted(map(sorted, set(tool.tokens))), sorted(tool.claimed), dict(tool.secure))
        # The order of `required` means nothing, and nor does an empty one.
        schema = {**tool.schema, "properties": tool.properties, "required": sorted(tool.schema.get("required") or ())}
        return cls(tool.description, schema, dict(tool.annotations), credentials)

    def definition(self, name: str, toolset: str | None = None) -> Definition:
        needs = self.credentials
        details = name, self.description, self.parameters, self.annotations, toolset, tuple(map(tuple, needs.tokens))
        return Definition(*details, claimed=needs.claimed, secure=needs.secure)


class Lock(msgspec.Struct, forbid_unknown_fields=True):
    version: int
    tools: dict[str, Locked]
    toolsets: dict[str, list[str]] = {}

    @classmethod
    def of(cls, tools: Iterable[Definition]) -> Self:
        lock = cls(VERSION, {})
        for tool in sorted(tools, key=lambda tool: tool.name):
            lock.tools[tool.name] = Locked.of(tool)
            if tool.toolset and tool.name not in (members := lock.toolsets.setdefault(tool.toolset, [])):
                members.append(tool.name)
        return lock

    @classmethod
    def read(cls, path: str | os.PathLike[str] | Self) -> Self:
        """Raises `ValueError` for a file that can't be trusted."""
        if isinstance(path, cls):  # That of a toolkit which is being copied.
            return path
        if not isinstance(path, str | os.PathLike):
            raise ValueError("lock must be the path of a file that `toolcrib lock` wrote.")
        label, remedy = f"The lock file {os.fspath(path)}", "Write it again with `toolcrib lock`."
        text = read_text(Path(path).expanduser(), label, " `toolcrib lock` writes one.")
        try:
            if mark := _CONFLICT.search(text):
                line = text.count("\n", 0, mark.start()) + 1
                problem = f"has a merge conflict at line {line}. {remedy}"
            elif (version := msgspec.json.decode(text, type=_Versioned).version) > VERSION:
                problem = f"has format {version}, and this toolcrib knows only {VERSION}. Upgrade toolcrib."
            else:
                lock = msgspec.json.decode(text, type=cls)
                lock.tools = {name: Locked.of(tool.definition(name)) for name, tool in lock.tools.items()}
                return lock
        except (ValueError, TypeError, RecursionError) as error:
            problem = f"is damaged ({error}). {remedy}"
        raise ValueError(f"{label} {problem}")

    def text(self) -> str:
        return json.dumps(msgspec.to_builtins(self), indent=2, sort_keys=True) + "\n"

    def applied(self, tool: Definition) -> Definition:
        """Return it, barred unless it is as it was locked."""
        locked, now = self.tools.get(tool.name), Locked.of(tool)
        if locked is None:
            problem = "is not in the lock file"
        elif changed := [part for part in Locked.__struct_fields__ if getattr(now, part) != getattr(locked, part)]:
            problem = f"differs from the lock file in its {' and '.join(changed)}"
        elif tool.toolset and self.toolsets and tool.name not in self.toolsets.get(tool.toolset, ()):
            problem = f"is not in the toolset {tool.toolset!r} in the lock file"
        else:
            return tool
        return replace(tool, barred=f"{problem}. Review the change, and run `toolcrib lock`")

    def differences(self, newer: Lock) -> Iterator[str]:
        for name in sorted(self.tools.keys() | newer.tools.keys()):
            if name not in self.tools or name not in newer.tools:
                yield f"{name}: {'new' if name in newer.tools else 'gone'}"
            else:
                yield from _changes(name, *(msgspec.to_builtins(lock.tools[name]) for lock in (self, newer)))
        for name in sorted(self.toolsets.keys() | newer.toolsets.keys()):
            yield from _changes(f"toolset {name}", *(sorted(lock.toolsets.get(name, ())) for lock in (self, newer)))


class _Versioned(msgspec.Struct):
    version: int


def _changes(place: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in sorted(old.keys() | new.keys()):
            yield from _changes(f"{place}.{key}", old.get(key), new.get(key))
    elif old != new:
        yield f"{place}: {json.dumps(old, ensure_ascii=False)} -> {json.dumps(new, ensure_ascii=False)}"
