"""A toolkit as tools for LlamaIndex's agents."""

import asyncio
from base64 import b64decode
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from secrets import token_hex
from typing import Any

from ._core.adapting import (
    CUT_SHORT,
    NO_ARGUMENTS,
    NOBODY_TO_ASK,
    REJECTED,
    Answer,
    answer,
    attached,
    connected_tools,
    offered,
    parse_arguments,
    ready_for,
    refuse_options,
)
from ._core.carrying import carrying
from ._core.errors import ArgumentError, needs_extra
from ._core.loops import run_sync
from ._core.names import digest
from ._core.schema import Schema, copied
from ._core.tool import Position, Tool
from ._core.toolkit import Derived, Toolkit

with needs_extra("llamaindex"):
    from llama_index.core.base.llms.types import ImageBlock, TextBlock, ToolCallBlock
    from llama_index.core.objects import ObjectRetriever
    from llama_index.core.tools import AsyncBaseTool, ToolMetadata, ToolOutput
    from llama_index.core.workflow import Context, HumanResponseEvent, InputRequiredEvent, WorkflowRuntimeError
    from llama_index_instrumentation.dispatcher import active_instrument_tags

__all__ = ["as_retriever", "as_tools"]

Reader = Callable[[Context], Awaitable[Any]]

_KEY = "toolcrib"


def as_retriever(toolkit: Toolkit, *, context: Reader | None = None) -> ObjectRetriever[Any]:
    """Return a value for `FunctionAgent(tool_retriever=...)`, which gives each run the tools that its user has.

    Args:
        context: Makes what providers and predicates get from the workflow's `Context`. By default they get that.
    """
    advice = "Give it context=, since a predicate can't await the workflow's store."
    refuse_options(toolkit, "as_retriever()", visible="" if context else advice)
    return ToolcribRetriever(toolkit, context)


def as_tools(toolkit: Toolkit, *, context: Reader | None = None) -> list[AsyncBaseTool]:
    """Return a connected toolkit's present tools. See `as_retriever`."""
    advice = "Use tool_retriever=as_retriever(toolkit)."
    refuse_options(toolkit, "as_tools()", visible=advice, refresh_connection=advice)
    return [ToolcribTool(tool, context) for tool in connected_tools(toolkit)]


class ToolcribRetriever(ObjectRetriever[Any]):
    def __init__(self, toolkit: Toolkit, read: Reader | None) -> None:
        super().__init__(None, None)  # type: ignore[arg-type]
        self._toolkit, self._read = toolkit, read
        self._tools = Derived.for_each_tool(toolkit, lambda tool: ToolcribTool(tool, read))

    def retrieve(self, str_or_query_bundle: Any) -> list[Any]:
        return run_sync(self.aretrieve(str_or_query_bundle))

    async def aretrieve(self, str_or_query_bundle: Any) -> list[Any]:
        await ready_for(self._toolkit, _stretch())
        offered(self._toolkit)
        _, context = await _contexts(self._read)
        return [tool for tool in self._tools.get().values() if tool.tool.visible_to(context)]

    def __reduce__(self) -> Any:
        return type(self), (self._toolkit, self._read)


@dataclass
class _Metadata(ToolMetadata):
    schema: Schema = field(default_factory=dict)

    def get_parameters_dict(self) -> Schema:
        return copied(self.schema)  # The OpenAI client edits it.


class ToolcribTool(AsyncBaseTool):
    def __init__(self, tool: Tool, read: Reader | None) -> None:
        self.tool, self._read = tool, read
        self._metadata = _Metadata(tool.description, tool.name, schema=tool.parameters)

    @property
    def metadata(self) -> ToolMetadata:
        return self._metadata

    def __call__(self, /, **arguments: Any) -> ToolOutput:  # type: ignore[override]
        return run_sync(self.acall(**arguments))

    call = __call__  # type: ignore[assignment]

    async def acall(self, /, **arguments: Any) -> ToolOutput:  # type: ignore[override]
        said = await self._answer(arguments, *await _contexts(self._read))
        text, images, _ = said.for_chat()
        pictures = [ImageBlock(image=b64decode(data), image_mimetype=kind) for kind, data, _ in images]
        details: Any = {"raw_input": arguments, "raw_output": carrying(text, said.result), "is_error": said.failed}
        return ToolOutput(self.tool.name, blocks=[TextBlock(text=text), *pictures], **details)

    async def _answer(self, arguments: dict[str, Any], workflow: Context | None, context: Any) -> Answer:
        tool = self.tool
        if workflow is None:
            asks = tool.needs_confirmation(arguments)
            return Answer(f"Error: {NOBODY_TO_ASK}") if asks else await answer(tool, arguments)
        if await _is_cut_short(workflow, tool, arguments):
            return Answer(f"Error: {CUT_SHORT if arguments else NO_ARGUMENTS}")
        async with attached(workflow.store, asyncio.Lock):
            run = _Run(**await workflow.store.get(_KEY, default={}))
            try:
                approved = await run.approves(workflow, tool, arguments, context)
            finally:
                await workflow.store.set(_KEY, vars(run))
        position = Position(run.id, run.stretches[-1], earlier=run.stretches)
        return (
            await answer(tool, arguments, context=context, run_id=run.id, position=position)
            if approved
            else Answer(REJECTED)
        )


@dataclass
class _Run:
    """What is kept in a workflow's store, and so outlasts a pause.

    Attributes:
        stretches: LlamaIndex's id for the run's start, and for each resume from a stored context.
        questions: The open ones by id, each with its waiter's id and the stretch that last asked it.
    """

    id: str = ""
    stretches: list[str] = field(default_factory=list)
    questions: dict[str, dict[str, str]] = field(default_factory=dict)

    async def approves(self, workflow: Context, tool: Tool, arguments: dict[str, Any], context: Any) -> bool:
        """Return whether a call may run, or pause its step, which starts again when there is an answer.

        A tool is told no call id, so a step can't find its own question. Among identical calls, any answer will do.
        """
        stretch, call = _stretch() or "", digest(repr((tool.name, arguments)))
        asked = [question for question in self.questions if question.startswith(call)]
        if stretch not in self.stretches:
            self.id, self.stretches = (self.id, [*self.stretches, stretch]) if self.questions else (stretch, [stretch])
        for question in asked:
            with suppress(Exception):  # It has no answer yet.
                reply = await self._wait(workflow, question)
                if reply.get("id") == question:
                    del self.questions[question]
                    return reply.get("approved") is True
                # Just after a restore, LlamaIndex hands one answer to every waiter. So this is asked again.
                self.questions[question] = {"waiter": token_hex(8), "stretch": ""}
        if not (asked or tool.needs_confirmation(arguments, context=context, run_id=self.id)):
            return True
        question = next((q for q in asked if self.questions[q]["stretch"] != stretch), f"{call}-{token_hex(8)}")
        self.questions.setdefault(question, {"waiter": question})["stretch"] = stretch
        details: Any = {"id": question, "name": tool.name, "args": arguments, "prefix": f"{tool.name} needs approval."}
        await self._wait(workflow, question, InputRequiredEvent(**details))
        return False  # Not reached, since waiting raises.

    async def _wait(self, workflow: Context, question: str, asking: InputRequiredEvent | None = None) -> Any:
        waiter = self.questions[question]["waiter"]
        return await workflow.wait_for_event(HumanResponseEvent, asking, waiter, {"id": question}, timeout=None)


def _stretch() -> str | None:
    return active_instrument_tags.get().get("llamaindex.run_id")


async def _contexts(read: Reader | None) -> tuple[Context | None, Any]:
    """Return the workflow's context, and the one for providers."""
    try:
        workflow = Context.get_step_context()
    except WorkflowRuntimeError:
        return None, None
    return workflow, await read(workflow) if read else workflow


async def _is_cut_short(workflow: Context, tool: Tool, arguments: dict[str, Any]) -> bool:
    """LlamaIndex completes broken JSON, or reads it as no arguments. The scratchpad has what the model wrote."""
    turns = await workflow.store.get("scratchpad", default=[])
    calls = [b for b in turns[-1].blocks if isinstance(b, ToolCallBlock) and b.tool_name == tool.name] if turns else []
    for written in (call.tool_kwargs for call in calls):
        with suppress(ArgumentError):
            if (written or tool.read_only) and (not isinstance(written, str) or parse_arguments(written) == arguments):
                return False
    return bool(calls and tool.parameters["properties"])
