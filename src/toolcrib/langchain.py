"""A toolkit as LangChain tools."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Annotated, Any, Literal

from pydantic import BaseModel

from .adapting import Attachment, connected_tools, needs_extra, split_media, tell_model
from .errors import ToolcribError
from .lifecycle import Toolkit
from .result import ToolResult
from .tool import Tool

with needs_extra("langchain"):
    from langchain.messages import AIMessage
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
        with self._calling(arguments, toolcrib_runtime) as context:
            return _output(self._tool.call_sync(arguments, context=context))

    async def _arun(self, /, toolcrib_runtime: Injected = None, **arguments: Any) -> Output:
        with self._calling(arguments, toolcrib_runtime) as context:
            return _output(await self._tool.call(arguments, context=context))

    @contextmanager
    def _calling(self, arguments: dict[str, Any], injected: object) -> Iterator[object]:
        """Get approval if the tool needs it, yield the providers' context, and word any failure for the model."""
        # Outside a `ToolNode` nothing overwrites this argument, so it could be a model's.
        runtime = injected if isinstance(injected, ToolRuntime) else None
        if self._tool.requires_confirmation:
            _confirm(self.name, arguments, runtime)
        try:
            yield runtime or get_runtime()
        except ToolcribError as error:
            raise ToolException(tell_model(self._tool, error)) from None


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
    state = runtime.state
    fields = [state] if isinstance(state, list) else (state if isinstance(state, Mapping) else vars(state)).values()
    for field in fields:
        for message in reversed(field) if isinstance(field, list) else ():
            if isinstance(message, AIMessage) and any(c["id"] == runtime.tool_call_id for c in message.tool_calls):
                return len(message.tool_calls) == 1
    return False


def _output(result: ToolResult) -> Output:
    text, images, others = split_media(result)
    return [{"type": "text", "text": text}, *_blocks(images)] if images else text, _blocks(others) or None


def _blocks(attachments: list[Attachment]) -> Blocks:
    kinds = {"image": "image", "audio": "audio"}
    return [
        {"type": kinds.get(mime_type.partition("/")[0], "file"), "base64": data, "mime_type": mime_type}
        for mime_type, data in attachments
    ]
