"""One `Tool` as an Agno `Function`."""

import json
from base64 import b64decode
from contextvars import ContextVar
from hashlib import sha256
from typing import Any
from uuid import uuid4

from agno.exceptions import AgentRunException
from agno.media import Audio, File, Image
from agno.tools.function import Function
from agno.tools.function import ToolResult as AgnoResult
from pydantic import Field, PrivateAttr

from ..adapting import attachments, tell_model
from ..errors import ToolcribError
from ..lifecycle import Toolkit
from ..loops import run_sync
from ..result import ToolResult
from ..tool import Tool
from .caller import by_async_run

# The agent and the team that are making the current call.
callers: ContextVar[tuple[Any, Any]] = ContextVar("callers", default=(None, None))


class Runner:
    """A tool's entrypoints. Agno fills the `_agno_` parameters, and any other name is free for the tool's own."""

    def __init__(self, toolkit: Toolkit, tool: Tool) -> None:
        self._toolkit = toolkit
        self._tool = tool

    async def call(
        self, /, _agno_run_context: Any = None, _agno_agent: Any = None, _agno_team: Any = None, **arguments: Any
    ) -> AgnoResult:
        token = callers.set((_agno_agent, _agno_team))
        try:
            # Nothing else holds the toolkit of a function that was loaded or restored.
            async with self._toolkit:
                return _for_agno(await self._tool.call(arguments, context=_agno_run_context))
        except ToolcribError as error:
            # Agno marks the call as failed, does not cache it, shows the model this text and goes on.
            raise AgentRunException(tell_model(self._tool, error)) from None
        finally:
            callers.reset(token)

    def call_sync(
        self, /, _agno_run_context: Any = None, _agno_agent: Any = None, _agno_team: Any = None, **arguments: Any
    ) -> AgnoResult:
        return run_sync(self.call(_agno_run_context, _agno_agent, _agno_team, **arguments))


class ToolFunction(Function):
    """Serves sync and async runs alike, so that a change to it, such as `requires_confirmation`, reaches both.

    Attributes:
        cache_scope: Keeps its cache entries from a namesake with another server or other bindings.
        personal: Whether a provider may decide who a call runs as.
        writes: Whether a call may change something.
    """

    cache_scope: str = Field(default="", repr=False)
    personal: bool = Field(default=True, repr=False)
    writes: bool = Field(default=True, repr=False)
    _copy: object = PrivateAttr(default=None)  # Tells one run's copy from another's, without keeping the run alive.

    def process_entrypoint(self, strict: bool = False) -> None:
        # Each run does this to a copy of its own.
        self._copy = object()
        if isinstance(runner := getattr(self.entrypoint, "__self__", None), Runner):
            self.entrypoint = runner.call if by_async_run() else runner.call_sync
        super().process_entrypoint(strict)

    def _get_cache_key(self, entrypoint_args: dict[str, Any], call_args: dict[str, Any] | None = None) -> str:
        context = entrypoint_args.get("_agno_run_context")
        # A provider may read anything, such as a context variable, so only one run is surely one caller.
        fields = ("user_id", "session_id", "run_id") if self.personal else ("user_id", "session_id")
        caller = [getattr(context, field) for field in fields] if context else uuid4().hex
        key = json.dumps([self.cache_scope, self.name, caller, call_args], sort_keys=True, default=repr)
        return sha256(key.encode()).hexdigest()


def as_function(toolkit: Toolkit, tool: Tool, **settings: Any) -> Function:
    return ToolFunction(
        name=tool.name,
        description=tool.description,
        parameters=tool.parameters,
        entrypoint=Runner(toolkit, tool).call_sync,
        skip_entrypoint_processing=True,
        # Otherwise an `output_schema` makes every optional parameter required, and closes every map.
        strict=False,
        writes=not tool.read_only,
        **settings,
    )


def _for_agno(result: ToolResult) -> AgnoResult:
    images, audios, files = [], [], []
    for block, (mime_type, encoded) in attachments(result):
        content = b64decode(encoded)
        if block.type == "audio":
            kind = mime_type.partition("/")[2].removeprefix("x-").replace("mpeg", "mp3")
            audios.append(Audio(content=content, mime_type=mime_type, format=kind))
        elif block.type != "resource" or mime_type.startswith("image/"):
            images.append(Image(content=content, mime_type=mime_type))
        elif content:
            known = mime_type if mime_type in File.valid_mime_types() else None
            files.append(File(content=content, mime_type=known, name=str(block.resource.uri)))
    data = result.structured_content
    return AgnoResult(
        content=result.text,
        metadata=None if data is None else {"structured_content": data},
        images=images or None,
        audios=audios or None,
        files=files or None,
    )
