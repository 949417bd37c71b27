"""A toolkit as LangChain tools."""

import logging
from collections import OrderedDict
from collections.abc import Coroutine, Iterator, Mapping
from copy import deepcopy
from itertools import takewhile
from typing import Annotated, Any, Literal

from pydantic import BaseModel

from ._core.adapting import CUT_SHORT, Answer, Attachment, answer, connected_tools, needs_extra, remember
from ._core.loops import run_sync
from ._core.tool import Position, Tool
from ._core.toolkit import Toolkit

with needs_extra("langchain"):
    from langchain.messages import AIMessage, HumanMessage
    from langchain.tools import BaseTool, InjectedToolArg, ToolException, ToolRuntime
    from langgraph.runtime import get_runtime
    from langgraph.types import interrupt

__all__ = ["as_tools"]

logger = logging.getLogger("toolcrib")

# How each provider says why a message ended, and the values that mean that the model had not finished.
_ENDING_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_EARLY_ENDINGS = {"length", "max_tokens", "model_length", "model_context_window_exceeded", "content_filter", "refusal"}
_EARLY_ENDINGS |= {"incomplete", "in_progress", "failed", "error"}

_first_turns: OrderedDict[int, list[str]] = OrderedDict()

Blocks = list[dict[str, str]]
Output = tuple[str | Blocks, Blocks | None]
# The first mark has `ToolNode` supply it. The second keeps it, and the user's tokens in it, out of traces.
Injected = Annotated[Any, ToolRuntime, InjectedToolArg]


def as_tools(toolkit: Toolkit) -> list[BaseTool]:
    """Return the toolkit's present tools, for `create_agent` or `ToolNode`. Providers get each call's `ToolRuntime`.

    Raises:
        ConnectError: The toolkit is not connected.
    """
    return [
        ToolcribTool(
            tool,
            name=tool.name,
            description=tool.description,
            args_schema=deepcopy(tool.parameters),
            response_format="content_and_artifact",
            handle_tool_error=True,  # An error that escaped would end the run, or have middleware repeat a write.
        )
        for tool in connected_tools(toolkit)
    ]


class _Input(BaseModel):
    toolcrib_runtime: Injected = None


class Decision(BaseModel):
    """A person's answer, in the form that LangChain's own human-in-the-loop middleware takes for one call."""

    type: Literal["approve", "reject"]
    message: str | None = None


class ToolcribTool(BaseTool):
    """Not a `StructuredTool`, which takes arguments named `self`, `config` and `run_manager` for its own."""

    _tool: Tool

    def __init__(self, tool: Tool, **fields: Any) -> None:
        super().__init__(**fields)
        self._tool = tool

    def get_input_schema(self, config: Any = None) -> type[BaseModel]:
        # This is where `ToolNode` looks for what to inject. A model is shown `args_schema`.
        return _Input

    def _run(self, /, toolcrib_runtime: Injected = None, **arguments: Any) -> Output:
        return _output(run_sync(self._answer(arguments, toolcrib_runtime)))

    async def _arun(self, /, toolcrib_runtime: Injected = None, **arguments: Any) -> Output:
        return _output(await self._answer(arguments, toolcrib_runtime))

    def _answer(self, arguments: dict[str, Any], injected: object) -> Coroutine[Any, Any, Answer]:
        """Get approval in the caller's own thread, if the tool needs it, and return the call to await."""
        # Outside a `ToolNode` nothing overwrites this argument, so it could be a model's.
        runtime = injected if isinstance(injected, ToolRuntime) else None
        tool, context = self._tool, runtime or get_runtime()
        if runtime and _is_cut_short(runtime, writing=not tool.read_only):
            raise ToolException(f"Error: {CUT_SHORT}")
        if tool.requires_confirmation:
            _confirm(self.name, arguments, runtime)
        prompt = next((m for m in _messages(runtime) if isinstance(m, HumanMessage)), None) if runtime else None
        position = None if tool.read_only or context is None else _position(context, prompt, arguments)
        return answer(tool, arguments, context=context, run_id=prompt.id if prompt else None, position=position)


def _position(runtime: Any, prompt: HumanMessage | None, arguments: dict[str, Any]) -> Position | None:
    if (task := runtime.execution_info) is None:
        return None
    asking = _asking(runtime) if isinstance(runtime, ToolRuntime) else None
    if not (prompt and asking and asking.id and asking.response_metadata):
        # No model asked, so nothing could ask again if it were held. A retry or a resume runs its node again.
        scope: object = task.thread_id, task.checkpoint_ns, arguments
        attempt = repr((task.node_first_attempt_time, task.node_attempt))
        return Position(repr(scope), attempt, getattr(runtime, "tool_call_id", None))
    turns = [str(m.id) for m in takewhile(lambda m: m is not prompt, _messages(runtime)) if isinstance(m, AIMessage)]
    if nodes := [part for part in task.checkpoint_ns.split("|")[:-1] if ":" in part]:  # A graph inside a node.
        # A retry of that node has new tool tasks, in which it runs the same sub-agents.
        scope = nodes[0], [node for node in nodes[1:] if not node.startswith("tools:")], prompt.text
    else:  # With no thread nothing resumes, and a message that is sent again begins another run.
        scope = task.thread_id or turns[-1:], prompt.id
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
        raise ToolException("Error: This call needs a person's approval, and nobody can be asked. Nothing was changed.")
    # Resuming runs the whole node again: its other calls would repeat, and could take this call's answer.
    if not _has_node_to_itself(runtime):
        raise ToolException(
            "Error: This call needs a person's approval, so it did not run. Make it again as the only call of a turn."
        )
    request = {
        "type": "tool_approval",
        "tool_call_id": runtime.tool_call_id,
        "name": name,
        "args": arguments,
        "description": f"{name} needs approval.",
    }
    decision = interrupt(request, response_schema=Decision)
    if decision.type != "approve":
        raise ToolException(f"The user rejected this call, so it did not run. {decision.message or ''}".rstrip())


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
    return [{"type": "text", "text": text}, *_blocks(images)] if images else text, _blocks(others) or None


def _blocks(attachments: list[Attachment]) -> Blocks:
    kinds = {"image": "image", "audio": "audio"}
    return [
        {"type": kinds.get(mime_type.partition("/")[0], "file"), "base64": data, "mime_type": mime_type}
        for mime_type, data, _ in attachments
    ]
