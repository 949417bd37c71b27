"""Keeps credentials out of the error text that a server sends back."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

# A short header or variable, such as "en", is no secret, and blanking it would garble the message.
_SHORTEST_CREDENTIAL = 8


def redact(text: str, suspects: Iterable[Any], secrets: Iterable[Any] = ()) -> str:
    """Blank every secret in `text`, and every suspect that is long enough to be one."""
    values = {value for value in _texts(suspects) if len(value) >= _SHORTEST_CREDENTIAL}
    values |= {value.partition(" ")[2] for value in values if re.match(r"(?i)(bearer|basic) ", value)}
    values.update(_texts(secrets))
    for value in sorted(filter(None, values), key=len, reverse=True):
        for form in (value, json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1]):
            pattern = re.escape(form)
            text = re.sub(pattern if len(form) >= _SHORTEST_CREDENTIAL else rf"(?<!\w){pattern}(?!\w)", "***", text)
    return text


def _texts(values: Iterable[Any]) -> Iterator[str]:
    for value in values:
        if isinstance(value, Mapping | list):
            yield from _texts(value.values() if isinstance(value, Mapping) else value)
        else:
            yield value if isinstance(value, str) else json.dumps(value)
