"""The `hide_columns` option: what is left of a result or an error without some keys."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec

from .cells import decode_cells, encoder
from .names import Names, names

WITHHELD = "[Left out, because it may show a hidden column.]"

_encode = encoder.encode
_decode_any = msgspec.json.Decoder(dict[str, msgspec.Raw] | list[msgspec.Raw] | str).decode
_MAY_BE_JSON = re.compile(r"\s*[{\[]")
_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_QUOTED = re.compile(
    r"""(\b(?:constraint|column|relation|table|key|parameter|value for) )?("(?:[^"\\]|\\.)*"|(?<!\w)'[^']*')"""
)


def column_names(option: Names | None) -> frozenset[str]:
    for name in (given := names("hide_columns", option)):
        if not name.strip("-_ \t") or "," in name or "*" in name:  # It would hide nothing, and nobody would notice.
            raise ValueError(f"hide_columns takes a list of whole names, and {name!r} is not one.")
    return frozenset(name.rpartition(".")[2] or name for name in given)  # A result has no table's name.


class Hider:
    """A name matches in any letter case, with or without `_` and `-`, and with the number that a repeat gets."""

    def __init__(self, columns: Iterable[str]) -> None:
        spellings = ("[-_ ]?".join(map(re.escape, re.sub(r"[-_\s]", "", name).casefold())) for name in columns)
        pattern = "|".join(spellings)
        self._mention = re.compile(rf"(?<![^\W_])(?:{pattern})(?![^\W\d_])").search
        self._as_key = re.compile(rf"""["'](?:{pattern})\\*["']\s*:""").search
        whole = re.compile(rf"(?:.*\.)?[-_\s]*(?:{pattern})(?:_\d+)?\s*").fullmatch
        self._hides = lru_cache(4096)(lambda key: whole(key.casefold()) is not None)

    def text(self, text: str, values: Iterable[str] = ()) -> str:
        """Return JSON without those keys. Other text goes whole, if it names one or has one of these values."""
        with suppress(ValueError, RecursionError):
            if text.startswith("{") and text.count("{") == 1 and "[" not in text and "\\" not in text:  # The usual row.
                cells = decode_cells(text)
                return _encode({key: cell for key, cell in cells.items() if not self._hides(key)}).decode()
            if _MAY_BE_JSON.match(text) or text.startswith(('"{', '"[')):
                return _encode(self._without(text.encode())).decode()
        return WITHHELD if self._mention(text.casefold()) or any(value in text for value in values) else text

    def data(self, data: Any) -> Any:
        if isinstance(data, dict) and data.keys() == {"result"} and isinstance(data["result"], str):
            return {"result": self.text(data["result"])}  # How the SDK's servers repeat a text.
        return msgspec.json.decode(_encode(self._without(_encode(data))))

    def error(self, text: str) -> str:
        """A database also quotes a value without naming its column, so only the names of its objects stay quoted."""
        try:
            msgspec.json.decode(shown := self.text(text), type=dict | list)
        except ValueError, RecursionError:
            return _QUOTED.sub(lambda found: found[0] if found[1] else '"***"', shown)
        return _STRING.sub(lambda found: _encode(self.error(msgspec.json.decode(found[0]))).decode(), shown)

    def values(self, data: Any, hidden: bool = False) -> Iterator[str]:
        """Yield what the hidden keys hold."""
        if isinstance(data, dict):
            for key, item in data.items():
                yield from self.values(item, hidden or self._hides(key))
        elif isinstance(data, list):
            for item in data:
                yield from self.values(item, hidden)
        elif hidden and data not in (None, ""):
            yield str(data)

    def _without(self, data: bytes | msgspec.Raw) -> Any:
        if bytes(data).lstrip()[:1] not in b'{["':
            return msgspec.Raw(data)
        value = _decode_any(data)
        if isinstance(value, dict):
            return self._without_positions({key: self._without(v) for key, v in value.items() if not self._hides(key)})
        if isinstance(value, list):
            return list(map(self._without, value))
        if _MAY_BE_JSON.match(value) and (self._mention(value.casefold()) or "\\u" in value):
            return self.text(value)
        return WITHHELD if self._as_key(value.casefold()) else value

    def _without_positions(self, data: dict[str, Any]) -> dict[str, Any]:
        """Some servers give a list of column names beside rows that are lists."""
        tables = [key for key, rows in data.items() if type(rows) is list and rows and type(rows[0]) is list]
        for key, header in list(data.items()) if tables else ():
            gone = [type(name) is str and self._hides(name) for name in header] if type(header) is list else []
            if any(gone):
                data[key] = [name for name, hidden in zip(header, gone, strict=True) if not hidden]
                for rows in (data[table] for table in tables):
                    rows[:] = [
                        [c for c, hidden in zip(row, gone, strict=False) if not hidden]
                        for row in rows
                        if type(row) is list
                    ]
        return data


hider = lru_cache(maxsize=256)(Hider)
