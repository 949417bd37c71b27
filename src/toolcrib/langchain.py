"""A toolkit as LangChain tools."""

import logging
from collections.abc import Coroutine, Iterator, Mapping
from copy import deepcopy
from typing import Annotated, Any, Literal

from pydantic import BaseModel

from ._core.adapting import Answer, Attachment, answer, connected_tools, needs_extra
from ._core.loops import run_sync
from ._core.tool import Tool
from ._core.toolkit import Toolkit

with needs_extra("langchain"):
    from langchain.messages import AIMessage, HumanMessage
    from langchain.tools import BaseTool, InjectedToolArg, ToolException, ToolRuntime
    from langgraph.runtime import get_runtime
    from langgraph.types import interrupt

__all__ = ["as_tools"]

logger = logging.getLogger("toolcrib")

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
        if self._tool.requires_confirmation:
            _confirm(self.name, arguments, runtime)
        run_id = next((m.id for m in _messages(runtime) if isinstance(m, HumanMessage)), None) if runtime else None
        return answer(self._tool, arguments, context=runtime or get_runtime(), run_id=run_id)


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
    for message in _messages(runtime):
        if isinstance(message, AIMessage) and any(call["id"] == runtime.tool_call_id for call in message.tool_calls):
            return len(message.tool_calls) == 1
    return False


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
