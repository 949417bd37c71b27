"""`MCPContextProvider`: a server behind a sub-agent, offered as one `query_mcp_<name>` tool."""

import json
from collections.abc import AsyncIterator
from typing import Any

import agno.context.mcp
from agno.agent import Agent
from agno.context.provider import Answer, Status
from agno.run import RunContext, RunStatus
from agno.run.agent import RunCancelledEvent, RunErrorEvent
from agno.tools.function import Function

from ..address import Transport
from ..errors import ConnectError, SelectionError, ToolcribError
from ..lifecycle import Toolkit
from .adapter import AgnoToolkit
from .toolkits import MCPTools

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
        self._given = toolkit
        super().__init__(server_name, transport=transport or "streamable-http", **options)
        if toolkit is None:
            toolkit = MCPTools(**(self._address() | self.mcp_kwargs))
        self._toolkit = toolkit if isinstance(toolkit, AgnoToolkit) else AgnoToolkit(toolkit)
        self._opened = False

    def status(self) -> Status:
        """Report whether it is connected, without asking the server."""
        if not self._toolkit.initialized:
            return Status(ok=False, detail=f"mcp: {self.server_name} (not connected)")
        count = len(self._toolkit.functions)
        return Status(ok=True, detail=f"mcp: {self.server_name} ({count} tool{'' if count == 1 else 's'})")

    async def astatus(self) -> Status:
        """Connect if need be, and ask the server."""
        try:
            await self._ensure_session()
            if not await self._toolkit.is_alive():
                raise ConnectError(f"{self._toolkit.name} does not answer.")
        except ToolcribError as error:
            return Status(ok=False, detail=f"mcp {self.server_name}: {type(error).__name__}: {error}")
        return self.status()

    async def aquery(self, question: str, *, run_context: RunContext | None = None) -> Answer:
        return await self._arun_sub_agent(await self._aensure_agent(), question, run_context)

    async def aclose(self) -> None:
        """Let go of the toolkit. It stays open if its owner has connected it too."""
        opened, self._opened = self._opened, False
        if opened:
            await self._toolkit.__aexit__()

    def _validate_config(self) -> None:
        if self._given is None:
            super()._validate_config()

    def _address(self) -> dict[str, Any]:
        shared = {"transport": self.transport, "timeout_seconds": self.timeout_seconds}
        if self.transport == "stdio":
            return shared | {"command": [self.command, *self.args], "env": self.env}
        return shared | {"url": self.url, "headers": self.headers}

    def _build_tools_instance(self) -> AgnoToolkit:
        return self._toolkit

    async def _ensure_session(self) -> AgnoToolkit:
        self._tools = self._toolkit
        async with self._toolkit:
            if not self._opened:
                self._opened = True
                await self._toolkit.__aenter__()
        return self._toolkit

    async def _aensure_agent(self) -> Agent:
        # One for each query, since a refresh changes the tools and an agent remembers its first session.
        await self._ensure_session()
        await self._toolkit.toolkit.before_run()
        return self._build_agent()

    def _build_agent(self) -> Agent:
        functions = self._toolkit.get_functions().values()
        usable = [function for function in functions if not _pauses(function)]
        if not usable:
            raise SelectionError(f"Every tool of {self.server_name} needs approval. Use mode=ContextMode.tools.")
        # The model is sent each tool's definition anyway.
        tools = ", ".join(function.name for function in usable)
        if withheld := ", ".join(function.name for function in functions if _pauses(function)):
            tools += f"\n\nThese need a person's approval, so you can't use them. Say so if asked: {withheld}"
        text = self.base_instructions_text.replace("{server_name}", self.server_name).replace("{tool_block}", tools)
        if self._toolkit.add_instructions and self._toolkit.instructions:
            text += f"\n{self._toolkit.instructions}"
        return Agent(id=self.id, name=self.name, model=self.model, instructions=text, tools=usable, markdown=True)

    def _run_kwargs_for_sub_agent(self, run_context: RunContext | None) -> dict[str, Any]:
        options = super()._run_kwargs_for_sub_agent(run_context)
        if run_context and run_context.session_state:
            options["session_state"] = dict(run_context.session_state)  # A provider may find the caller there.
        return options

    # Agno passes off a failed run's error as the answer or, when streaming, gives an empty answer.

    async def _arun_sub_agent(self, agent: Agent, message: str, run_context: RunContext | None) -> Answer:
        output = await agent.arun(message, stream=False, **self._run_kwargs_for_sub_agent(run_context))
        if output.status != RunStatus.completed:
            raise self._failed(output.content)
        return Answer(text=output.get_content_as_string() or None)

    async def _arun_sub_agent_stream(
        self, agent: Agent, message: str, run_context: RunContext | None
    ) -> AsyncIterator[Any]:
        failure = None
        async for event in super()._arun_sub_agent_stream(agent, message, run_context):
            if isinstance(event, RunErrorEvent | RunCancelledEvent):
                failure = self._failed(event.content or "It was cancelled.")
            else:
                yield event
        if failure:
            raise failure

    async def _bounded_stream(self, stream: Any, timeout: float) -> AsyncIterator[Any]:  # noqa: ASYNC109
        timed_out = f"{self.name} timed out after {timeout}s"
        async for chunk in super()._bounded_stream(stream, timeout):
            yield (
                json.dumps({"error": self._caution(timed_out)}) if chunk == json.dumps({"error": timed_out}) else chunk
            )

    def _failed(self, cause: Any) -> ToolcribError:
        return ToolcribError(self._caution(f"The sub-agent for {self.server_name} failed: {cause}"))

    def _caution(self, error: str) -> str:
        """The caller never sees the sub-agent's calls, and would take a failure to mean that nothing happened."""
        if any(getattr(f, "writes", True) and not _pauses(f) for f in self._toolkit.functions.values()):
            return f"{error.rstrip('.')}. It may have made changes. Check the current state before you repeat any."
        return error


def _pauses(function: Function) -> bool:
    return bool(function.requires_confirmation or function.external_execution or function.requires_user_input)
