"""A server's questions for the user (elicitation), put to the `elicitation_handler`."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from typing import Any

from mcp_types import ElicitResult

from ..._core.errors import describe
from ..._core.loops import run_on
from ..providers import call_handler

logger = logging.getLogger("toolcrib")


async def put(
    handler: Callable[..., Any], question: Any, context: Any, loop: asyncio.AbstractEventLoop
) -> ElicitResult:
    """Only `True`, the form's own fields or a result that says so is a yes."""
    try:
        said = await run_on(loop, call_handler(handler, question, context))
        fields = getattr(question, "requested_schema", {}).get("properties") or {}
        if said is True or (isinstance(said, Mapping) and said.keys() <= fields.keys()):
            return ElicitResult(action="accept", content={} if said is True else dict(said))
        return said if isinstance(said, ElicitResult) else ElicitResult(action="decline")
    except Exception as error:
        logger.warning("elicitation_handler %s, so the question was cancelled.", describe(error))
        return ElicitResult(action="cancel")
