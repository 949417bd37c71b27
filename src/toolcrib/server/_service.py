"""A server's tools and prompts. It holds the toolkits open and answers the SDK's requests."""

import logging
import math
from collections import OrderedDict
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from secrets import token_hex
from time import monotonic
from typing import Any

import anyio
import mcp_types as types
from mcp import MCPError
from mcp.server import Server, ServerRequestContext
from mcp.server.auth.provider import TokenVerifier
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS

from .._core.adapting import answer, refuse
from .._core.errors import ArgumentError, SelectionError, ToolcribError, suggest
from .._core.lifecycle import Lease
from .._core.loops import gather
from .._core.names import collisions
from .._core.records import remember
from .._core.tool import Position, Tool
from .._core.toolkit import Derived, Toolkit
from .._journal.store import canonical
from ._confirmation import Confirmations, Reply
from ._functions import Context, Function
from ._replies import checked, listing, reply_with

logger = logging.getLogger("toolcrib")

RUN_PAUSE_SECONDS = 60

Request = ServerRequestContext[Any]


class Service:
    def __init__(self, name: str, version: str, instructions: str | None, verifier: TokenVerifier | None) -> None:
        self.name, self.verifier = name, verifier
        self._runs: OrderedDict[object, tuple[str, float]] = OrderedDict()
        self.tools: dict[str, Tool] = {}
        self.toolkits: dict[Toolkit, Lease] = {}
        self.prompts: dict[str, Function] = {}
        self._pipe = ""  # Standard input is one session for each run.
        self._confirmations = Confirmations()
        self._offers = Derived(lambda: [*self.tools.values(), *(each.functions for each in self.toolkits)], self._merge)
        self.sdk = Server(
            name,
            version=version,
            instructions=instructions,
            get_tool_input_schema=self._schema,  # Or else the SDK would list, and so refresh, before every call.
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_list_prompts=self._list_prompts,
            on_get_prompt=self._get_prompt,
        )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Hold the toolkits open. It raises if one can't connect, or if two tools have one name."""
        self._pipe = token_hex(16)
        try:
            await gather(lease.take() for lease in self.toolkits.values())
            for error in self._offers.get()[1]:
                raise error
            yield
        finally:
            with anyio.CancelScope(shield=True):
                await gather(lease.end() for lease in self.toolkits.values())

    async def _renew(self, toolkit: Toolkit) -> None:
        try:
            await (toolkit.before_run() if (lease := self.toolkits[toolkit]).held else lease.take())
        except ToolcribError as error:
            logger.warning("%s could not be refreshed, so its tools stay as they were: %s", toolkit.name, error)

    def _merge(self) -> tuple[dict[str, Tool], list[SelectionError]]:
        """Return the tools by name. Of two with one name neither runs, since a caller can't say which it means."""
        sources = [(self.name, self.tools), *((toolkit.name, toolkit.functions) for toolkit in self.toolkits)]
        errors = collisions((name, source) for source, tools in sources for name in tools)
        merged = {name: tool for _, tools in sources for name, tool in tools.items() if name not in errors}
        return merged, list(errors.values())

    def _schema(self, name: str) -> Mapping[str, Any] | None:
        return tool.parameters if (tool := self._offers.get()[0].get(name)) else None

    async def _list_tools(self, request: Request, params: object) -> types.ListToolsResult:
        await gather(map(self._renew, self.toolkits))
        tools, errors = self._offers.get()
        if errors:
            logger.error("%s", errors[0])
            raise MCPError(types.INTERNAL_ERROR, "Two of this server's tools have one name. Its log says which.")
        return types.ListToolsResult(tools=list(map(listing, _visible(tools, Context(request.request)).values())))

    async def _call_tool(self, request: Request, params: types.CallToolRequestParams) -> Reply:
        (tools, _), context, session = self._offers.get(), Context(request.request), self._session_of(request)
        withheld = (each.withheld[params.name] for each in self.toolkits if params.name in each.withheld)
        if (tool := tools.get(params.name) or next(withheld, None)) is None:
            raise _unknown("tool", params.name, _visible(tools, context))
        run_id, arguments = session or self._run_of(context), params.arguments or {}
        try:
            if tool.withheld_because or not tool.visible_to(context):
                raise SelectionError
            arguments = checked(tool, arguments)
            # An answer is heeded even if a predicate would no longer ask.
            if params.request_state or tool.needs_confirmation(arguments, context=context, run_id=run_id):
                store = tool._heart._journal.store
                if question := await self._confirmations.question(request, params, arguments, store):
                    return question
        except ToolcribError as error:
            said = await refuse(tool, arguments, error, context=context, run_id=run_id)
            if isinstance(error, SelectionError):  # To this user, it is not there.
                raise _unknown("tool", params.name, _visible(tools, context)) from None
            return reply_with(said)
        # The older protocol forbids reusing an id within a session, so the same request there is one sent again.
        position = (
            Position(repr((session, request.request_id, canonical(arguments))), "", "resent") if session else None
        )
        said = await answer(tool, arguments, context=context, run_id=run_id, position=position)
        client = request.session.client_params
        return reply_with(said, to_toolcrib=client is not None and client.client_info.name == "toolcrib")

    def _run_of(self, context: Context) -> str:
        """With no session to go by, a run is one caller's calls until it pauses."""
        client = context.request and context.request.client
        caller = context.user_id or hash((client and client.host, context.headers.get("authorization")))
        run, last = self._runs.pop(caller, ("", -math.inf))
        return remember(
            self._runs, caller, (run if monotonic() - last < RUN_PAUSE_SECONDS else token_hex(16), monotonic())
        )[0]

    def _session_of(self, request: Request) -> str | None:
        if request.protocol_version not in HANDSHAKE_PROTOCOL_VERSIONS:
            return None
        http = request.request
        return self._pipe if http is None else http.headers.get("mcp-session-id") or None

    async def _list_prompts(self, request: Request, params: object) -> types.ListPromptsResult:
        return types.ListPromptsResult(prompts=[prompt.as_prompt() for prompt in self.prompts.values()])

    async def _get_prompt(self, request: Request, params: types.GetPromptRequestParams) -> types.GetPromptResult:
        if (prompt := self.prompts.get(params.name)) is None:
            raise _unknown("prompt", params.name, self.prompts)
        try:
            return await prompt.render(params.arguments or {}, Context(request.request))
        except ArgumentError as error:
            raise MCPError(types.INVALID_PARAMS, str(error)) from None
        except Exception, SystemExit:
            logger.exception("The prompt %r failed.", prompt.name)
            raise MCPError(types.INTERNAL_ERROR, "The prompt failed on the server.") from None


def _visible(tools: Mapping[str, Tool], context: Context) -> dict[str, Tool]:
    return {name: tool for name, tool in tools.items() if tool.visible_to(context)}


def _unknown(kind: str, name: str, known: Mapping[str, object]) -> MCPError:
    name = name[:128]
    return MCPError(types.INVALID_PARAMS, f"There is no {kind} {name!r}.{suggest(name, known)}")
