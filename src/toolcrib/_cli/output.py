"""What the commands print. A server's text is data: it is never read as markup, and can't steer the terminal."""

import os
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import chain
from typing import Any

from rich.cells import cell_len

from .._core.cells import encoder
from .._core.export import by_column, plain
from .._core.result import Row
from .._core.schema import kinds
from .._core.tool import Tool

# Control characters, line separators, and the marks that reorder text.
_BEYOND_JSON = r"\x7f-\x9f\u2028-\u202e\u2066-\u2069"
_UNSAFE = re.compile(rf"[\x00-\x1f{_BEYOND_JSON}]")
_UNSAFE_IN_JSON = re.compile(f"[{_BEYOND_JSON}]")
_encode = encoder.encode


def safe(text: str) -> str:
    return text if text.isprintable() else _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def show(lines: Iterable[str], encoding: str | None = None) -> None:
    _write("\n".join(chain(lines, [""])).encode(encoding or sys.stdout.encoding, "backslashreplace"))


def show_csv(text: str) -> None:
    """CSV has no escapes, so a file gets each character as it is, and a terminal does not."""
    return show(map(safe, text.split("\r\n")[:-1])) if sys.stdout.isatty() else _write(text.encode())


def _write(data: bytes) -> None:
    try:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    except BrokenPipeError:  # The reader has all it wants. Python flushes again at exit, so that needs a sink.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def show_json(value: Any) -> None:
    """An array gets a line for each item."""
    data = b"[\n" + b",\n".join(map(_encode, value)) + b"\n]" if value and isinstance(value, list) else _encode(value)
    show([_UNSAFE_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", data.decode())], "utf-8")


def tell(message: str) -> None:
    """Print one line on stderr."""
    print("toolcrib:", safe(" ".join(message.splitlines())), file=sys.stderr)


def width() -> int:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize


def table(rows: Sequence[Row]) -> Iterator[str]:
    """Lay out rows as columns, or one below another if the terminal is too narrow. Nothing is cut."""
    columns, numeric = [], []
    for name, values in by_column(rows, missing="").items():
        columns.append([safe(name), *map(cell, values)])
        numeric.append(set(map(type, values)) <= {int, Decimal, type(None)})
    sizes = [max(map(_size, column)) for column in columns]
    if sum(sizes) + 2 * len(sizes) - 2 > width():
        size = max(_size(column[0]) for column in columns)
        labels = [_padded(column[0], size, right=False) for column in columns]
        for number in range(1, len(rows) + 1):
            if number > 1:
                yield ""
            yield from (f"{label}  {column[number]}" for label, column in zip(labels, columns, strict=True))
        return
    for column, size, right in zip(columns, sizes, numeric, strict=True):
        column.insert(1, "-" * size)
        if right or column is not columns[-1]:
            column[:] = [_padded(text, size, right=right) for text in column]
    yield from map("  ".join, zip(*columns, strict=True))


def cell(value: Any) -> str:
    if type(value) is str:
        return safe(value)
    if type(value) is Decimal:
        return plain(value)
    return "NULL" if value is None else safe(_encode(value).decode())


def _size(text: str) -> int:
    return len(text) if text.isascii() else cell_len(text)


def _padded(text: str, size: int, *, right: bool) -> str:
    gap = " " * (size - _size(text))
    return gap + text if right else text + gap


def described(tool: Tool, reason: str) -> Iterator[str]:
    traits = ["read-only" if tool.read_only else "writes"]
    traits += ["needs confirmation"] * tool.requires_confirmation
    yield f"{tool.name}  ({', '.join(traits)})"
    yield from _wrapped("  ", tool.description)
    if tool.auth_services:
        yield from _wrapped("  Token from: ", ", ".join(tool.auth_services))
    if tool.secure_parameters:
        yield from _wrapped("  Secure parameters: ", ", ".join(tool.secure_parameters))
    if reason:
        yield from _wrapped("  Withheld: ", reason)
    schema = tool.parameters
    lines = []
    for name, details in schema["properties"].items():
        details = details if isinstance(details, dict) else {}
        notes = [str(details.get("description") or "")]
        if "enum" in details:
            notes.append(f"One of {', '.join(map(cell, details['enum']))}.")
        if details.get("default") is not None:
            notes.append(f"Default: {_encode(details['default']).decode()}.")
        elif name not in schema.get("required", ()):
            notes.append("Optional.")
        lines.append((safe(name), safe("|".join(kinds(schema, name)) or "any"), " ".join(notes)))
    sizes = [max((_size(line[index]) for line in lines), default=0) for index in (0, 1)]
    for name, kind, note in lines:
        yield from _wrapped(f"    {_padded(name, sizes[0], right=False)}  {kind:{sizes[1]}}  ", note)


def _wrapped(lead: str, text: str) -> list[str]:
    text, room = safe(" ".join(text.split())), max(width() - _size(lead), 20)
    first, *rest = [text] if len(text) <= room else textwrap.wrap(text, room, break_on_hyphens=False)
    return [(lead + first).rstrip(), *(" " * _size(lead) + line for line in rest)]
