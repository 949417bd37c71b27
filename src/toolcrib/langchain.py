"""A toolkit as LangChain tools."""

import logging
from collections import OrderedDict
from collections.abc import Callable, Coroutine, Iterator, Mapping
from itertools import takewhile
from secrets import token_hex
from typing import Annotated, Any, Literal, NotRequired

from pydantic import BaseModel

from ._core.adapting import (
    CUT_SHORT,
    NEEDS_APPROVAL,
    NOBODY_TO_ASK,
    REJECTED,
    Answer,
    Attachment,
    answer,
    check_toolkit,
    connected_tools,
    offered,
    refuse,
    refuse_options,
)
from ._core.carrying import carrying
from ._core.errors import ArgumentError, RefusedError, SelectionError, ToolcribError, needs_extra
from ._core.loops import run_sync
from ._core.names import digest
from ._core.records import remember
from ._core.schema import copied
from ._core.tool import Position, Tool
from ._core.toolkit import Derived, Toolkit

with needs_extra("langchain"):
    from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ToolCallRequest
    from langchain.agents.middleware.types import OmitFromSchema
    from langchain.messages import AIMessage, HumanMessage
    from langchain.tools import BaseTool, InjectedToolArg, ToolException, ToolRuntime
    from langgraph.func import task
    from langgraph.runtime import get_runtime
    from langgraph.types import interrupt

__all__ = ["as_middleware", "as_tools"]

logger = logging.getLogger("toolcrib")

# How each provider says why a message ended, and the values that mean that the model had not finished.
_ENDING_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_EARLY_ENDINGS = {"length", "max_tokens", "model_length", "model_context_window_exceeded", "content_filter", "refusal"}
_EARLY_ENDINGS |= {"incomplete", "in_progress", "failed", "error"}

_first_turns: OrderedDict[int, list[str]] = OrderedDict()
_last_runs: OrderedDict[str, str] = OrderedDict()  # By thread.

Blocks = list[dict[str, str]]
Output = tuple[str | Blocks, Blocks | None]
# The first mark has `ToolNode` supply it. The second keeps it, and the user's tokens in it, out of traces.
Injected = Annotated[Any, ToolRuntime, InjectedToolArg]


def as_tools(toolkit: Toolkit) -> list[BaseTool]:
    """Return the toolkit's present tools, for `create_agent` or `ToolNode`. Providers get each call's `ToolRuntime`.

    Raises:
        ConnectError: The toolkit is not connected.
        ValueError: It has `visible` or `refresh_connection`, which need `as_middleware`.
    """
    advice = "Use create_agent(middleware=[as_middleware(toolkit)])."
    refuse_options(toolkit, "as_tools()", visible=advice, refresh_connection=advice)
    return list(map(ToolcribTool, connected_tools(toolkit)))


def as_middleware(toolkit: Toolkit) -> AgentMiddleware[Any, Any]:
    """Return a middleware for `create_agent`, which gives each model request the tools that its user has just then."""
    check_toolkit(toolkit)
    return ToolcribMiddleware(toolkit)


class _State(AgentState[Any]):
    toolcrib_run: NotRequired[Annotated[str, OmitFromSchema(input=True, output=True)]]


class ToolcribMiddleware(AgentMiddleware[Any, Any]):
    state_schema = _State

    def __init__(self, toolkit: Toolkit) -> None:
        self._toolkit = toolkit
        self._tools = Derived.for_each_tool(toolkit, ToolcribTool)

    def __reduce__(self) -> Any:
        return as_middleware, (self._toolkit,)

    @property
    def name(self) -> str:
        return f"toolcrib-{digest(self._toolkit.name)}"  # It names a node, so each worker must find the same.

    def before_agent(self, state: Any, runtime: Any) -> dict[str, Any]:
        return run_sync(self.abefore_agent(state, runtime))

    async def abefore_agent(self, state: Any, runtime: Any) -> dict[str, Any]:
        await self._toolkit.before_run()
        return {"toolcrib_run": token_hex(16)}

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[Any], Any]) -> Any:
        run_sync(self._ready())
        return handler(self._with_tools(request))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Callable[[Any], Any]) -> Any:
        await self._ready()
        return await handler(self._with_tools(request))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[Any], Any]) -> Any:
        run_sync(self._ready())
        return handler(self._with_tool(request))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[[Any], Any]) -> Any:
        await self._ready()
        return await handler(self._with_tool(request))

    async def _ready(self) -> None:
        if not self._toolkit.initialized:  # A resumed run skips `before_agent`, and may be in another process.
            await self._toolkit.before_run()

    def _with_tools(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        tools = self._tools.get()
        for taken in (each.name for each in request.tools if isinstance(each, BaseTool) and each.name in tools):
            raise SelectionError(f"The agent has another tool named {taken!r}. Give {self._toolkit.name} a prefix.")
        mine = [tools[name] for name, tool in offered(self._toolkit).items() if tool.visible_to(request.runtime)]
        return request.override(tools=[*request.tools, *mine])

    def _with_tool(self, request: ToolCallRequest) -> ToolCallRequest:
        tool = self._tools.get().get(request.tool_call["name"])
        return request.override(tool=tool) if tool and request.tool is None else request


class _Input(BaseModel):
    toolcrib_runtime: Injected = None


class Decision(BaseModel):
    """A person's answer, in the form that LangChain's own human-in-the-loop middleware takes for one call."""

    type: Literal["approve", "reject"]
    message: str | None = None


class ToolcribTool(BaseTool):
    """Not a `StructuredTool`, which takes arguments named `self`, `config` and `run_manager` for its own."""

    _tool: Tool

    def __init__(self, tool: Tool) -> None:
        super().__init__(
            name=tool.name,
            description=tool.description,
            args_schema=copied(tool.parameters),
            response_format="content_and_artifact",
            handle_tool_error=True,  # An error that escaped would end the run, or have middleware repeat a write.
        )
        self._tool = tool

    def get_input_schema(self, config: Any = None) -> type[BaseModel]:
        # This is where `ToolNode` looks for what to inject. A model is shown `args_schema`.
        return _Input

    def _run(self, /, toolcrib_runtime: Injected = None, **arguments: Any) -> Output:
        asks = self._asks(arguments, toolcrib_runtime)
        return _output(
            run_sync(self._answer(arguments, toolcrib_runtime, asks if type(asks) is bool else asks.result()))
        )

    async def _arun(self, /, toolcrib_runtime: Injected = None, **arguments: Any) -> Output:
        asks = self._asks(arguments, toolcrib_runtime)
        return _output(await self._answer(arguments, toolcrib_runtime, asks if type(asks) is bool else await asks))

    def _asks(self, arguments: dict[str, Any], injected: object) -> Any:
        """Return whether the call needs approval, or the future of a task that decides it."""
        tool, (runtime, context) = self._tool, _runtimes(injected)
        if tool._always_asks or not tool.requires_confirmation:
            return tool.requires_confirmation

        def needs_confirmation() -> bool:
            return tool.needs_confirmation(arguments, context=context, run_id=_run_id(runtime))

        # A task's result is kept through a resume. Asked again, a predicate might let a rejected call through.
        return task(needs_confirmation)() if runtime else needs_confirmation()

    def _answer(self, arguments: dict[str, Any], injected: object, asks: bool) -> Coroutine[Any, Any, Answer]:
        """Get approval in the caller's own thread, if the call needs it, and return the call to await."""
        tool, (runtime, context) = self._tool, _runtimes(injected)
        run_id = _run_id(runtime)
        try:
            if runtime and _is_cut_short(runtime, writing=not tool.read_only):
                raise ArgumentError(CUT_SHORT)
            if asks:
                _confirm(self.name, arguments, runtime)
        except ToolcribError as error:
            return refuse(tool, arguments, error, context=context, run_id=run_id)
        position = None if tool.read_only or context is None else _position(context, _prompt(runtime), arguments)
        return answer(tool, arguments, context=context, run_id=run_id, position=position)


def _runtimes(injected: object) -> tuple[ToolRuntime[Any, Any] | None, Any]:
    """Return a `ToolNode`'s runtime, and the context for providers."""
    # Outside a `ToolNode` nothing overwrites this argument, so it could be a model's.
    return (injected, injected) if isinstance(injected, ToolRuntime) else (None, get_runtime())


def _prompt(runtime: ToolRuntime[Any, Any] | None) -> HumanMessage | None:
    return next((each for each in _messages(runtime) if isinstance(each, HumanMessage)), None) if runtime else None


def _run_id(runtime: ToolRuntime[Any, Any] | None) -> str | None:
    if runtime is None:
        return None
    if isinstance(runtime.state, Mapping) and (run_id := runtime.state.get("toolcrib_run")):
        return str(run_id)
    thread, prompt = runtime.execution_info and runtime.execution_info.thread_id, _prompt(runtime)
    if thread and prompt and prompt.additional_kwargs.get("lc_source") == "summarization":  # It replaced the prompt.
        return remember(_last_runs, thread, f"{thread} {prompt.id}")
    first = prompt or next(reversed([each for each in _messages(runtime) if isinstance(each, AIMessage)]), None)
    if not (thread and first):
        return first.id if first else None
    _last_runs.pop(thread, None)
    return remember(_last_runs, thread, f"{thread} {first.id}")


def _position(runtime: Any, prompt: HumanMessage | None, arguments: dict[str, Any]) -> Position | None:
    if (step := runtime.execution_info) is None:
        return None
    asking = _asking(runtime) if isinstance(runtime, ToolRuntime) else None
    if not (prompt and asking and asking.id and asking.response_metadata):
        # No model asked, so nothing could ask again if it were held. A retry or a resume runs its node again.
        scope: object = step.thread_id, step.checkpoint_ns, arguments
        attempt = repr((step.node_first_attempt_time, step.node_attempt))
        return Position(repr(scope), attempt, getattr(runtime, "tool_call_id", None))
    turns = [str(m.id) for m in takewhile(lambda m: m is not prompt, _messages(runtime)) if isinstance(m, AIMessage)]
    if nodes := [part for part in step.checkpoint_ns.split("|")[:-1] if ":" in part]:  # A graph inside a node.
        # A retry of that node has new tool tasks, in which it runs the same sub-agents.
        scope = nodes[0], [node for node in nodes[1:] if not node.startswith("tools:")], prompt.text
    else:  # With no thread nothing resumes, and a message that is sent again begins another run.
        scope = step.thread_id or turns[-1:], prompt.id
    # If its first turn is another, it may be more work, or the same run with its history trimmed.
    sure = remember(_first_turns, hash(repr(scope)), turns[-1:]) == turns[-1:]
    return Position(repr(scope), asking.id, f"{asking.id} {runtime.tool_call_id}", earlier=turns, sure=sure)


def _asking(runtime: ToolRuntime[Any, Any]) -> AIMessage | None:
    turns = (message for message in _messages(runtime) if isinstance(message, AIMessage))
    return next((turn for turn in turns if any(call["id"] == runtime.tool_call_id for call in turn.tool_calls)), None)


def _is_cut_short(runtime: ToolRuntime[Any, Any], *, writing: bool) -> bool:
    """LangChain completes the JSON of a stream that stops early. Only how the message ended shows that it did."""
    turn = _asking(runtime)
    if turn is None or turn.tool_calls[-1]["id"] != runtime.tool_call_id:
        return False
    endings = {str(value).lower() for key in _ENDING_KEYS if (value := turn.response_metadata.get(key))}
    return bool(endings & _EARLY_ENDINGS) or (writing and not endings and "model_provider" in turn.response_metadata)


def _confirm(name: str, arguments: dict[str, Any], runtime: ToolRuntime[Any, Any] | None) -> None:
    if runtime is None:
        logger.warning("%s needs confirmation, so it runs only under create_agent or a ToolNode.", name)
        raise RefusedError(NOBODY_TO_ASK)
    # Resuming runs the whole node again: its other calls would repeat, and could take this call's answer.
    if not _has_node_to_itself(runtime):
        raise RefusedError(
            "This call needs a person's approval, so it did not run. Make it again as the only call of a turn."
        )
    request = {
        "type": "tool_approval",
        "tool_call_id": runtime.tool_call_id,
        "name": name,
        "args": arguments,
        "description": NEEDS_APPROVAL.format(name),
    }
    decision = interrupt(request, response_schema=Decision)
    if decision.type != "approve":
        raise ToolException(f"{REJECTED} {decision.message or ''}".rstrip())


def _has_node_to_itself(runtime: ToolRuntime[Any, Any]) -> bool:
    """`create_agent` sends each call to a task of its own. A plain `ToolNode` runs all of a message's calls in one."""
    metadata = runtime.config.get("metadata", {})
    sent = "__pregel_push" in metadata.get("langgraph_path", ())
    if sent and metadata.get("ls_integration") == "langchain_create_agent":
        return True
    return (turn := _asking(runtime)) is not None and len(turn.tool_calls) == 1


def _messages(runtime: ToolRuntime[Any, Any]) -> Iterator[Any]:
    """Yield what the lists in a graph's state hold, newest first. Its messages can be under any key."""
    state = runtime.state
    for field in (
        [state] if isinstance(state, list) else (state if isinstance(state, Mapping) else vars(state)).values()
    ):
        yield from reversed(field) if isinstance(field, list) else ()


def _output(said: Answer) -> Output:
    if said.failed:
        raise ToolException(said.text)
    text, images, others = said.for_chat()
    return [{"type": "text", "text": text}, *_blocks(images)] if images else text, carrying(
        _blocks(others), said.result
    )


def _blocks(attachments: list[Attachment]) -> Blocks:
    kinds = {"image": "image", "audio": "audio"}
    return [
        {"type": kinds.get(mime_type.partition("/")[0], "file"), "base64": data, "mime_type": mime_type}
        for mime_type, data, _ in attachments
    ]
