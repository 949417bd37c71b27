"""A tool as its server defines it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields
from itertools import chain
from typing import Any, Self

from .schema import Schema


@dataclass(slots=True)
class Definition:
    """One entry of a listing.

    Attributes:
        toolset: The Toolbox toolset whose endpoint its calls go to.
        tokens: One entry for each token it needs: the auth services that can issue that token.
        in_headers: The auth services whose token the toolkit's headers already carry.
        claimed: The parameters that the server fills from a token.
        secure: Its secure parameters, and whether each is required.
        barred: Why it must not run, if there is a reason.
        timeout_seconds: Its own deadline, if it has one.
        check: Raises `ArgumentError` for arguments that break a rule of the user's own.
    """

    name: str
    description: str
    schema: Schema
    annotations: Mapping[str, Any]
    toolset: str | None = None
    tokens: tuple[tuple[str, ...], ...] = ()
    in_headers: Collection[str] = ()
    claimed: Collection[str] = ()
    secure: Mapping[str, bool] = field(default_factory=dict)
    barred: str | None = None
    timeout_seconds: float | None = None
    check: Callable[[Mapping[str, Any]], None] | None = field(default=None, compare=False)

    @classmethod
    def of(cls, tool: Mapping[str, Any], toolset: str | None = None) -> Self:
        description = (tool.get("description") or "").strip() or tool.get("title") or tool["name"]
        schema = dict(tool.get("inputSchema") or {})
        return cls(tool["name"], description, schema, tool.get("annotations") or {}, toolset)

    def __reduce__(self) -> Any:
        """Without `check`, which the listing of a rebuilt toolkit makes again."""
        return type(self), tuple(getattr(self, each.name) for each in fields(self) if each.compare)

    @property
    def read_only(self) -> bool:
        return says_read_only(self.annotations)

    @property
    def properties(self) -> Mapping[str, Any]:
        return self.schema.get("properties") or {}

    @property
    def services(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(chain.from_iterable(self.tokens)))


def says_read_only(annotations: Mapping[str, Any]) -> bool:
    return annotations.get("readOnlyHint") is True
