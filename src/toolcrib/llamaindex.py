"""A toolkit as tools for LlamaIndex's agents."""

import asyncio
from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from inspect import isawaitable
from secrets import token_hex
from typing import Any

from ._core.adapting import (
    CUT_SHORT,
    NEEDS_APPROVAL,
    NO_ARGUMENTS,
    NOBODY_TO_ASK,
    REJECTED,
    Answer,
    answer,
    connected_tools,
    never_began,
    offered,
    parse_arguments,
    ready_for,
    refuse,
    refuse_options,
)
from ._core.carrying import carrying
from ._core.errors import ArgumentError, RefusedError, needs_extra
from ._core.loops import run_sync
from ._core.names import digest
from ._core.records import attached
from ._core.schema import Schema, copied
from ._core.tool import Position, Tool
from ._core.toolkit import Derived, Toolkit

with needs_extra("llamaindex"):
    from llama_index.core.base.llms.types import ImageBlock, TextBlock, ToolCallBlock
    from llama_index.core.objects import ObjectRetriever
    from llama_index.core.tools import AsyncBaseTool, ToolMetadata, ToolOutput
    from llama_index.core.workflow import Context, HumanResponseEvent, InputRequiredEvent, WorkflowRuntimeError
    from llama_index_instrumentation.dispatcher import active_instrument_tags
    from workflows.runtime.types.results import WaitingForEvent

__all__ = ["as_retriever", "as_tools"]

Reader = Callable[[Context], Any]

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
        if workflow is None or not (written := await _written(workflow, tool.name)):
            # Code made this call. A pause would run its step again, with every call before this one.
            if tool.needs_confirmation(arguments, context=context, run_id=_stretch()):
                return await refuse(tool, arguments, RefusedError(NOBODY_TO_ASK), context=context, run_id=_stretch())
            position = None
            if workflow is not None:
                position = Position(repr((_stretch(), arguments)), str(workflow.retry_info().retry_number))
            return await answer(tool, arguments, context=context, run_id=_stretch(), position=position)
        if tool.parameters["properties"] and not any(_is_whole(each, tool, arguments) for each in written):
            error = ArgumentError(CUT_SHORT if arguments else NO_ARGUMENTS)
            return await refuse(tool, arguments, error, context=context, run_id=_stretch())
        async with attached(workflow.store, asyncio.Lock):
            run = await _Run.of(workflow)
            try:
                approved = await run.approves(workflow, tool, arguments, context)
            finally:
                await workflow.store.set(_KEY, vars(run))
        if not approved:
            return Answer(REJECTED)
        position = Position(run.stretches[0], run.stretches[-1], earlier=run.stretches)
        return await answer(tool, arguments, context=context, run_id=run.stretches[0], position=position)


@dataclass
class _Run:
    """What is kept in an agent's store, and so outlasts a pause.

    Attributes:
        stretches: LlamaIndex's id for the run's start, and for each resume from a stored context.
        turn: Tells the model's turn that has the `questions` from that of a later message.
        questions: The open ones by id, each with its waiter's id and the stretch that last asked it.
    """

    stretches: list[str] = field(default_factory=list)
    turn: str = ""
    questions: dict[str, dict[str, str]] = field(default_factory=dict)

    @classmethod
    async def of(cls, workflow: Context) -> _Run:
        run, stretch = cls(**await workflow.store.get(_KEY, default={})), _stretch() or ""
        turn = digest(repr([await workflow.store.get(key, default=None) for key in ("user_msg_str", "num_iterations")]))
        if stretch not in run.stretches:
            resumed = run.questions and run.turn == turn
            run = replace(run, stretches=[*run.stretches, stretch]) if resumed else cls([stretch])
        run.turn = turn
        return run

    async def approves(self, workflow: Context, tool: Tool, arguments: dict[str, Any], context: Any) -> bool:
        """Return whether a call may run, or pause its step, which starts again when there is an answer.

        A tool is told no call id, so a step can't find its own question. Among identical calls, any answer will do.
        """
        stretch, call = self.stretches[-1], digest(repr((tool.name, arguments)))
        asked = [question for question in self.questions if question.startswith(call)]
        for question in asked:
            with suppress(WaitingForEvent):
                reply = await self._wait(workflow, question)
                if reply.get("id") == question:
                    del self.questions[question]
                    return reply.get("approved") is True
                # Just after a restore, LlamaIndex hands one answer to every waiter. So this is asked again.
                self.questions[question] = {"waiter": token_hex(8), "stretch": ""}
        if not (asked or tool.needs_confirmation(arguments, context=context, run_id=self.stretches[0])):
            return True
        question = next((q for q in asked if self.questions[q]["stretch"] != stretch), f"{call}-{token_hex(8)}")
        self.questions.setdefault(question, {"waiter": question})["stretch"] = stretch
        details: Any = {
            "id": question,
            "name": tool.name,
            "args": arguments,
            "prefix": NEEDS_APPROVAL.format(tool.name),
        }
        await self._wait(workflow, question, InputRequiredEvent(**details))
        raise AssertionError("A question that has just been asked has no answer.")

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
    context = read(workflow) if read else workflow
    return workflow, await context if isawaitable(context) else context


async def _written(workflow: Context, name: str) -> list[Any]:
    """Return the arguments of each call to this tool in the model's last turn, as the model wrote them."""
    for turn in (await workflow.store.get("scratchpad", default=[]))[-1:]:
        return [b.tool_kwargs for b in turn.blocks if isinstance(b, ToolCallBlock) and b.tool_name == name]
    steps = await workflow.store.get("current_reasoning", default=[])  # A `ReActAgent`'s.
    return [step.action_input for step in steps[-1:] if getattr(step, "action", None) == name]


def _is_whole(written: Any, tool: Tool, arguments: dict[str, Any]) -> bool:
    """LlamaIndex completes broken JSON, or reads it as no arguments."""
    with suppress(ArgumentError):
        return not never_began(tool, written) and (
            not isinstance(written, str) or parse_arguments(written) == arguments
        )
    return False
