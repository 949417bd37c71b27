"""One `Tool` as an Agno `Function`."""

import logging
from base64 import b64decode
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial, wraps
from inspect import signature
from typing import Any

from agno.agent import Agent
from agno.exceptions import AgentRunException
from agno.media import Audio, File, Image
from agno.run import RunContext
from agno.team import Team
from agno.tools.function import Function, FunctionCall
from agno.tools.function import ToolResult as AgnoResult
from pydantic import Field

from .._core.adapting import Answer, answer, refuse
from .._core.carrying import carrying
from .._core.errors import RefusedError, ToolcribError
from .._core.loops import run_sync, running_loop
from .._core.records import name_of
from .._core.schema import copied
from .._core.tool import CallOptions, Tool
from .._core.toolkit import Toolkit
from ._messages import asked_for, for_approver, respelt
from ._runs import Run, note_pause

logger = logging.getLogger("toolcrib")

# The agent and the team that are making the current call.
callers: ContextVar[tuple[Any, Any]] = ContextVar("callers", default=(None, None))
_awaited: ContextVar[bool] = ContextVar("awaited", default=False)


class ToolFunction(Function):
    """A live tool. Agno's own `Registry` restores a saved one as a plain `Function`, which refuses to run.

    Attributes:
        bare: Whether it reaches a run without its toolkit, which would have picked the entrypoint for that run.
        outer: For a sub-agent's tool, the id of the calling run and the position of its query.
    """

    bare: bool = Field(default=False, exclude=True, repr=False)
    outer: Any = Field(default=None, exclude=True, repr=False)

    def process_entrypoint(self, strict: bool = False) -> None:
        # Each run does this to a copy of its own. An async hook keeps an async run's call on that run's loop, while
        # a sync run inside a loop, as in a notebook, skips it.
        if self.bare and not self.tool_hooks and running_loop():
            self.tool_hooks = [_on_the_loop]
        if self.requires_confirmation and getattr(self, "prepare_confirmation", False) is None:  # From Agno 3.3.
            self.prepare_confirmation = partial(_before_pause, self)
        super().process_entrypoint(strict)

    def parameters_with_nullable_optionals(self) -> dict[str, Any]:
        # Agno reads the entrypoint's type hints to find them, for each tool of each run. Ours name no parameter.
        return copied(self.parameters)


async def _before_pause(function: Function, arguments: dict[str, Any], context: RunContext | None) -> dict[str, Any]:
    if context is None:
        return arguments
    note_pause(context)
    return for_approver(function, arguments, context)


async def _on_the_loop(function_call: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    token = _awaited.set(True)
    try:
        work = await function_call(**arguments)
    finally:
        _awaited.reset(token)
    return await work


class Runner:
    """A tool's entrypoints. Agno fills `fc` by its name and the `toolcrib_` parameters by their types."""

    def __init__(self, toolkit: Toolkit, tool: Tool) -> None:
        self.tool = tool
        self._toolkit = toolkit

    async def call(
        self,
        /,
        fc: Any = None,
        toolcrib_context: RunContext | None = None,
        toolcrib_agent: Agent | None = None,
        toolcrib_team: Team | None = None,
        **arguments: Any,
    ) -> AgnoResult:
        context, owners = toolcrib_context, (toolcrib_agent, toolcrib_team)
        options: CallOptions = {"context": context, "run_id": context.run_id if context else None}
        given: dict[str, Any] | str = arguments
        if isinstance(fc, FunctionCall):
            try:
                _check_live(fc.function)
                given = await self._place(fc, arguments, options, *owners)
            except ToolcribError as error:
                raise AgentRunException((await refuse(self.tool, arguments, error, **options)).text) from None
        if isinstance(given, dict) and "fc_" in given and "fc" in self.tool.parameters["properties"]:
            given["fc"] = given.pop("fc_")
        token = callers.set(owners)
        try:
            async with self._toolkit._life.run:
                said = await answer(self.tool, given, **options)
        finally:
            callers.reset(token)
        if said.failed:
            raise AgentRunException(said.text)  # Agno marks the call as failed, shows the model this and goes on.
        return _for_agno(said)

    async def _place(self, fc: Any, arguments: dict[str, Any], options: CallOptions, agent: Any, team: Any) -> Any:
        """Add the call's place in its run to `options`, and return its arguments as the model wrote them."""
        function, context = fc.function, options["context"]
        if context is None:
            return respelt(function, arguments, None)
        run = await Run.of(context, team)
        if function.requires_confirmation or function.requires_user_input:
            asked = await run.resume(fc, context, agent, team)
        else:
            asked = next(asked_for(function.name, fc.call_id, context.messages), None)
        if self.tool._personal:
            run.check_user(context)
        options["run_id"], outer = function.outer or (run.ids[-1], None)
        if not self.tool.read_only:
            options["position"] = outer._replace(call=name_of(fc)) if outer else run.position(fc, context, agent, team)
        return "" if asked and asked.text == "" and not arguments else respelt(function, arguments, asked)

    vars(call)["__signature__"] = signature(call)  # Agno asks for it again for each tool of each run.

    @wraps(call)
    def call_sync(self, /, **arguments: Any) -> Any:
        work = self.call(**arguments)
        return work if _awaited.get() else run_sync(work)

    def __deepcopy__(self, memo: object) -> Runner:
        return self


def as_function(toolkit: Toolkit, tool: Tool, **settings: Any) -> ToolFunction:
    parameters = tool.parameters
    if "fc" in parameters["properties"]:  # Agno keeps this name for itself.
        properties = {"fc_" if name == "fc" else name: schema for name, schema in parameters["properties"].items()}
        required = ["fc_" if name == "fc" else name for name in parameters.get("required", ())]
        parameters = parameters | {"properties": properties, "required": required}
    return ToolFunction(
        name=tool.name,
        description=tool.description,
        parameters=parameters,
        entrypoint=Runner(toolkit, tool).call_sync,
        skip_entrypoint_processing=True,
        # Otherwise an `output_schema` makes every optional parameter required, and closes every map.
        strict=False,
        **settings,
    )


def runner_of(function: Function) -> Runner | None:
    return runner if isinstance(runner := getattr(function.entrypoint, "__self__", None), Runner) else None


def for_async_run(function: Function) -> Function:
    if runner := runner_of(function):
        function = function.model_copy()
        function.entrypoint = runner.call
    return function


def _check_live(function: Function) -> None:
    if not isinstance(function, ToolFunction):
        problem = (
            f"{function.name!r} did not run. Agno's own Registry restored it, and that may take it from another "
            "toolkit or drop its approval. Load the agent with toolcrib.agno.Registry."
        )
        logger.error("%s", problem)
        raise RefusedError(problem)


def _for_agno(said: Answer) -> AgnoResult:
    audios, files = [], []
    text, pictures, others = said.for_chat()
    images = [Image(content=b64decode(encoded), mime_type=mime_type) for mime_type, encoded, _ in pictures]
    for mime_type, encoded, uri in others:
        content = b64decode(encoded)
        if uri is None and mime_type.startswith("audio/"):
            kind = mime_type.partition("/")[2].removeprefix("x-").replace("mpeg", "mp3")
            audios.append(Audio(content=content, mime_type=mime_type, format=kind))
        elif content and not mime_type.startswith("image/"):
            known = mime_type if mime_type in File.valid_mime_types() else None
            files.append(File(content=content, mime_type=known, name=uri))
    text = (
        said.text if len(others) == len(audios) + len(files) else text
    )  # It names the media only if some is left out.
    result = AgnoResult(content=text, images=images or None, audios=audios or None, files=files or None)
    data = said.result.structured_content if said.result else None
    result.metadata = carrying({} if data is None else {"structured_content": data}, said.result)
    return result
