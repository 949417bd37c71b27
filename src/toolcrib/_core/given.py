"""Checks on what users give us, in options and in files."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any


def is_blank(value: object) -> bool:
    """Most likely it is a variable that was not set, and to many queries "" means everyone."""
    return isinstance(value, str) and not value.strip()


def positive(options: Mapping[str, Any], name: str, default: float, *, whole: bool = False) -> Any:
    value = default if options.get(name) is None else options[name]
    if not (isinstance(value, int | float) and value > 0) or (whole and value % 1):
        raise ValueError(f"{name} must be a {'whole ' * whole}number above 0.")
    return int(value) if whole else value


def read_text(path: Path, label: str, if_missing: str = "") -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        problem = f"can't be read ({error.strerror}).{if_missing}"
    except UnicodeDecodeError:
        problem = "is not UTF-8. Save it in that encoding."
    raise ValueError(f"{label} {problem}")


def signature_of(source: Callable[..., Any]) -> inspect.Signature:
    """Its annotations are left unread, since they may name types that only a type checker imports."""
    return inspect.signature(source, annotation_format=Format.STRING)


def accepts(source: Any, *arguments: object) -> bool:
    """Whether it can be called with these arguments."""
    try:
        signature_of(source).bind(*arguments)
    except TypeError, ValueError:
        return False
    return True
