"""What the adapters share."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from .errors import ArgumentError, ToolcribError, ToolError
from .tool import Tool

logger = logging.getLogger("toolcrib")


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap an adapter's framework imports, so that a missing one names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ImportError(f"This adapter needs {error.name!r}. Install toolcrib with its [{extra}] extra.") from error


def tell_model(tool: Tool, error: ToolcribError) -> str:
    """Return what a model reads about a failed call, and log the cause where the model is not told it."""
    if not isinstance(error, ArgumentError | ToolError):
        logger.warning("%s: %s: %s", tool.name, type(error).__name__, error)
    return error.for_model
