"""Tool names that every model provider accepts."""

import re
from hashlib import sha256

_LEGAL = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")


def digest(text: str) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()[:8]


def exposed_name(*parts: str | None) -> str:
    """Join prefixes and a name with `_`. An illegal result gets an alias that depends on it alone."""
    name = "_".join(filter(None, parts))
    if _LEGAL.fullmatch(name):
        return name
    stem = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if not stem[:1].isalpha():
        stem = f"tool_{stem}"
    return f"{stem[:55]}_{digest(name)}"
