"""A tool as the server offers it: its listing, the check of its arguments and the form of its result."""

import logging
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any, Self

import mcp_types as types
from jsonschema.validators import Draft202012Validator, validator_for  # type: ignore[import-untyped]
from pydantic_core import to_json
from referencing import Registry

from ..adapting import tell_model
from ..errors import ArgumentError, ToolcribError, suggest
from ..result import ToolResult
from ..schema import allows_null, takes_any_name
from ..tool import Tool
from .context import Context

logger = logging.getLogger("toolcrib")

MOST_PROBLEMS = 5


@dataclass(frozen=True)
class Offer:
    name: str
    description: str
    parameters: dict[str, Any]
    run: Callable[[dict[str, Any], Context], Awaitable[types.CallToolResult]]
    requires_confirmation: bool = False
    annotations: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, tool: Tool) -> Self:
        async def run(arguments: dict[str, Any], context: Context) -> types.CallToolResult:
            try:
                return success(await tool.call(arguments, context=context))
            except ToolcribError as error:
                return failure(tell_model(tool, error))

        return cls(tool.name, tool.description, tool.parameters, run, tool.requires_confirmation, tool.annotations)

    @cached_property
    def listing(self) -> types.Tool:
        hints = types.ToolAnnotations.model_validate(dict(self.annotations)) if self.annotations else None
        return types.Tool(name=self.name, description=self.description, input_schema=self.parameters, annotations=hints)

    def checked(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Return the arguments as they will be used, which is without a null that stands for "left out".

        Raises:
            ArgumentError: They don't fit the schema.
        """
        properties = self.parameters["properties"]
        for name in arguments:
            if name not in properties and not takes_any_name(self.parameters):
                shown = _brief(name)
                raise ArgumentError(f"{self.name!r} has no parameter {shown!r}.{suggest(shown, properties)}")
        given = {k: v for k, v in arguments.items() if v is not None or allows_null(properties.get(k, True))}
        try:
            errors = list(islice(self._validator.iter_errors(given), MOST_PROBLEMS))
        except Exception as error:
            # Such as a pattern in JavaScript's dialect. The tool's own server still has the last word.
            logger.warning("The schema of %r can't be checked here: %s", self.name, type(error).__name__)
            return given
        if errors:
            raise invalid(self.name, [(error.absolute_path, error.message) for error in errors])
        return given

    @cached_property
    def _validator(self) -> Any:
        # The default registry would download whatever URL a `$ref` in another server's schema names.
        return validator_for(self.parameters, Draft202012Validator)(self.parameters, registry=Registry())


def invalid(name: str, problems: list[tuple[Any, str]]) -> ArgumentError:
    """Return the error for these pairs of a path into the arguments and what is wrong there."""
    lines = (f"{'.'.join(map(str, path))}: {message}" if path else message for path, message in problems)
    return ArgumentError(f"Invalid arguments for {name!r}: {'; '.join(map(_brief, islice(lines, MOST_PROBLEMS)))}.")


def _brief(text: str) -> str:
    # A validator quotes the whole value, and gives its reason last.
    return text if len(text) <= 400 else f"{text[:100]} ... {text[-295:]}"


def success(value: Any) -> types.CallToolResult:
    """Return the reply that carries a toolkit's result or a function's return value."""
    if isinstance(value, ToolResult):
        return types.CallToolResult(content=[types.TextContent(text=value.text), *value.media])
    if isinstance(value, types.CallToolResult):
        return value
    items = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(item, types.ContentBlock) for item in items):
        return types.CallToolResult(content=[as_block(item) for item in items])
    if value is None or (isinstance(value, str) and not value):
        value = "Success. The tool returned no text."
    return types.CallToolResult(content=[as_block(value)])


def as_block(value: Any) -> types.ContentBlock:
    if isinstance(value, types.ContentBlock):
        return value
    # Encoding finds a lone surrogate here, where it fails one call and not the transport.
    data = value.encode() if isinstance(value, str) else to_json(value, inf_nan_mode="strings")
    return types.TextContent(text=data.decode())


def failure(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True)
