"""A tool, as a model sees it and as code calls it."""

from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from typing import Any

from .loops import run_sync
from .result import ToolResult

Arguments = Mapping[str, Any]


@dataclass(frozen=True, slots=True, eq=False)
class Tool:
    """One selected tool, with its bindings applied.

    Attributes:
        name: The name to offer a model: prefixed, and legal for every model provider.
        original_name: The server's own name for it.
        parameters: The JSON Schema of its arguments, without those that a model may not set.
        annotations: The server's hints, under their MCP names (`readOnlyHint`, ...).
        requires_confirmation: Whether a person must approve each call that a model asks for.
        auth_services: The Toolbox auth services whose tokens it uses.
        secure_parameters: The names of its Toolbox secure parameters.
    """

    name: str
    original_name: str = field(repr=False)
    description: str
    parameters: dict[str, Any] = field(repr=False)
    annotations: Mapping[str, Any] = field(repr=False)
    requires_confirmation: bool
    auth_services: tuple[str, ...] = field(repr=False)
    secure_parameters: tuple[str, ...] = field(repr=False)
    _invoke: Callable[["Tool", Arguments | None, Any], Coroutine[Any, Any, ToolResult]] = field(repr=False)

    @property
    def read_only(self) -> bool:
        """Whether the server says that it changes nothing."""
        return self.annotations.get("readOnlyHint") is True

    async def call(self, arguments: Arguments | None = None, *, context: Any = None) -> ToolResult:
        """Run the tool. Providers receive `context`. Asking for confirmation is the caller's job."""
        return await self._invoke(self, arguments, context)

    def call_sync(self, arguments: Arguments | None = None, *, context: Any = None) -> ToolResult:
        """Run the tool and block until it answers."""
        return run_sync(self._invoke(self, arguments, context))

    def __deepcopy__(self, memo: object) -> "Tool":
        # Frameworks copy their tools for each run, and a connection can't be copied.
        return self
