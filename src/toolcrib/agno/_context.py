"""`MCPContextProvider`: a server behind a sub-agent, offered as one `query_mcp_<name>` tool."""

import asyncio
import json
import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, cast

import agno.context.mcp
from agno.agent import Agent
from agno.context.mode import ContextMode
from agno.context.provider import Answer, Status
from agno.run import RunContext, RunStatus
from agno.run.agent import RunCancelledEvent, RunErrorEvent
from agno.tools import tool
from agno.tools.function import Function

from .._core.adapting import offered
from .._core.errors import ConnectError, SelectionError, ToolcribError
from .._core.lifecycle import Lease
from .._core.toolkit import Toolkit
from .._wire.address import Transport
from ._adapter import AgnoToolkit
from ._function import ToolFunction, for_async_run, runner_of
from ._runs import Run
from ._toolkits import MCPTools

logger = logging.getLogger("toolcrib")

_ADDRESS = ("command", "args", "url", "headers", "env", "mcp_kwargs")


class MCPContextProvider(agno.context.mcp.MCPContextProvider):
    """Agno's context provider, with all its options, on a toolkit of ours.

    Nobody can approve a sub-agent's call, so it is not given the tools that need confirmation or external
    execution. With `mode=ContextMode.tools` the calling agent gets them, and pauses as usual.

    Args:
        toolkit: Any toolkit, such as a filtered `MCPToolbox`, in place of `transport` and an address.
    """

    def __init__(
        self,
        server_name: str,
        *,
        transport: Transport | None = None,
        toolkit: Toolkit | AgnoToolkit | None = None,
        **options: Any,
    ) -> None:
        if toolkit is not None and (transport or any(options.get(name) for name in _ADDRESS)):
            raise ValueError(f"toolkit takes the place of transport, {', '.join(_ADDRESS)}. Give one or the other.")
        if toolkit is None and transport is None:
            raise ValueError("Give a toolkit, or a transport with its command or url.")
        if toolkit is not None:
            options["url"] = "unused"  # Agno insists on an address.
        super().__init__(server_name, transport=transport or "streamable-http", **options)
        if own := toolkit is None:
            http = {"url": self.url, "headers": self.headers}
            address = {"command": [self.command, *self.args], "env": self.env} if transport == "stdio" else http
            shared = {"transport": transport, "timeout_seconds": self.timeout_seconds}
            toolkit = MCPTools(**(shared | address | self.mcp_kwargs))
        self._adapter = toolkit if isinstance(toolkit, AgnoToolkit) else AgnoToolkit(toolkit)
        self._toolkit = self._adapter.toolkit
        self._lease = Lease(self._toolkit._life.owner if own else self._toolkit._life.keeper)

    def status(self) -> Status:
        """Report whether it is connected, without asking the server."""
        if not self._toolkit.initialized:
            return Status(ok=False, detail=f"mcp: {self.server_name} (not connected)")
        count = len(self._adapter.functions)
        return Status(ok=True, detail=f"mcp: {self.server_name} ({count} tool{'' if count == 1 else 's'})")

    async def astatus(self) -> Status:
        """Connect if need be, and ask the server."""
        try:
            await self._lease.take()
            if not await self._toolkit.is_alive():
                raise ConnectError(f"{self._toolkit.name} does not answer.")
            return self.status()
        except ToolcribError as error:
            return Status(ok=False, detail=f"mcp {self.server_name}: {type(error).__name__}: {error}")

    async def asetup(self) -> None:
        """Connect, or log why not. The next query tries again."""
        if not (status := await self.astatus()).ok:
            logger.warning("%s", status.detail)

    async def aclose(self) -> None:
        """Let go of the toolkit. It stays open if its owner has connected it too."""
        await self._lease.end()

    async def aquery(self, question: str, *, run_context: RunContext | None = None) -> Answer:
        return await self._query(await self._sub_agent(), question, run_context)

    async def _query(self, agent: Agent, question: str, context: RunContext | None) -> Answer:
        output = await agent.arun(question, stream=False, **_caller(context))
        if output.status != RunStatus.completed:  # Agno would pass off the error as the answer.
            raise self._failed(output.content)
        return Answer(text=output.get_content_as_string() or None)

    def get_tools(self) -> list[Any]:
        async def query(
            question: str, run_context: RunContext | None = None, fc: Any = None, agent: Any = None, team: Any = None
        ) -> AsyncGenerator[Any]:
            outer = None
            if run_context and fc:  # If the calling run is retried, so are the sub-agent's writes.
                run = await Run.of(run_context, team)
                outer = run.ids[-1], run.position(fc, run_context, agent, team)
            deadline = self.query_timeout and asyncio.get_running_loop().time() + self.query_timeout
            try:
                async with aclosing(self._chunks(question, run_context, outer)) as chunks:
                    while True:
                        async with asyncio.timeout_at(deadline):  # It must not span a `yield`.
                            chunk = await anext(chunks)
                        yield chunk
            except StopAsyncIteration:
                pass
            except TimeoutError:
                yield json.dumps({"error": self._caution(f"{self.name} timed out after {self.query_timeout}s")})
            except Exception as error:
                yield json.dumps({"error": f"{type(error).__name__}: {error}"})

        return [self._adapter if self.mode == ContextMode.tools else tool(name=self.query_tool_name)(query)]

    async def _chunks(self, question: str, context: RunContext | None, outer: object) -> AsyncGenerator[Any]:
        agent = await self._sub_agent(outer)
        if not self.stream_sub_agent_events:
            text = (await self._query(agent, question, context)).text
            yield json.dumps({"text": text} if text else {})
            return
        failure = None
        async for event in agent.arun(question, stream=True, stream_events=True, **_caller(context)):
            if isinstance(event, RunErrorEvent | RunCancelledEvent):  # Agno would give an empty answer.
                failure = self._failed(event.content or "It was cancelled.")
            else:
                event.parent_run_id = event.parent_run_id or (context.run_id if context else None)
                yield event
        if failure:
            raise failure

    async def _sub_agent(self, outer: object = None) -> Agent:
        # One for each query, since a refresh changes the tools and an agent remembers its first session.
        await self._lease.take()
        await self._toolkit.before_run()
        offered(self._toolkit)
        functions = self._adapter.functions.values()
        usable = [for_async_run(function) for function in functions if not _pauses(function)]
        for function in filter(runner_of, usable):
            cast(ToolFunction, function).outer = outer
        if not usable:
            raise SelectionError(f"Every tool of {self.server_name} needs approval. Use mode=ContextMode.tools.")
        # The model is sent each tool's definition anyway.
        tools = ", ".join(function.name for function in usable)
        if withheld := ", ".join(function.name for function in functions if _pauses(function)):
            tools += f"\n\nThese need a person's approval, so you can't use them. Say so if asked: {withheld}"
        text = self.base_instructions_text.replace("{server_name}", self.server_name).replace("{tool_block}", tools)
        if self._adapter.add_instructions and self._adapter.instructions:
            text += f"\n{self._adapter.instructions}"
        return Agent(id=self.id, name=self.name, model=self.model, instructions=text, tools=usable, markdown=True)

    def _failed(self, cause: Any) -> ToolcribError:
        return ToolcribError(self._caution(f"The sub-agent for {self.server_name} failed: {cause}"))

    def _caution(self, error: str) -> str:
        """The caller never sees the sub-agent's calls, and would take a failure to mean that nothing happened."""
        reads = {name for name, each in self._toolkit.functions.items() if each.read_only}
        if any(name not in reads and not _pauses(each) for name, each in self._adapter.functions.items()):
            return f"{error.rstrip('.')}. It may have made changes. Check the current state before you repeat any."
        return error


def _caller(context: RunContext | None) -> dict[str, Any]:
    """Return the options that let a sub-agent's providers find the caller."""
    fields = ("user_id", "session_id", "metadata", "dependencies", "session_state")
    given = {field: value for field in fields if (value := getattr(context, field, None))}
    return given | {"session_state": dict(given["session_state"])} if "session_state" in given else given


def _pauses(function: Function) -> bool:
    return bool(function.requires_confirmation or function.external_execution or function.requires_user_input)
