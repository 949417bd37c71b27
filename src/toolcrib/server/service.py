"""One run of a server: it holds the toolkits open and answers the SDK's requests."""

import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from operator import is_
from typing import Any

import anyio
import mcp_types as types
from mcp import MCPError
from mcp.server import Server, ServerRequestContext

from ..errors import ArgumentError, SelectionError, ToolcribError, ToolError, suggest
from ..lifecycle import Toolkit, gather
from .confirmation import Confirmations, Reply
from .context import Context
from .functions import Function
from .offer import Offer, failure

logger = logging.getLogger("toolcrib")

Request = ServerRequestContext[Any]


@dataclass
class Stock:
    """What has been added to a server. It only grows."""

    name: str
    version: str
    instructions: str | None
    tools: dict[str, Offer] = field(default_factory=dict)
    toolkits: list[Toolkit] = field(default_factory=list)
    prompts: dict[str, Function] = field(default_factory=dict)


class Service:
    def __init__(self, stock: Stock) -> None:
        self._stock = stock
        self._held: list[Toolkit] = []
        self._confirmations = Confirmations()
        self._offers: dict[str, Offer] = {}
        self._collision: str | None = None
        self._own_count = 0
        self._sources: list[Mapping[str, Any]] = []
        self.sdk = Server(
            stock.name,
            version=stock.version,
            instructions=stock.instructions,
            get_tool_input_schema=self._schema,  # Or else the SDK would list, and so refresh, before every call.
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_list_prompts=self._list_prompts,
            on_get_prompt=self._get_prompt,
        )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Hold the toolkits open. It raises if one can't connect, or if two tools have one name."""
        try:
            await gather(map(self._hold, self._stock.toolkits))
            self._current()
            if self._collision:
                raise SelectionError(self._collision)
            yield
        finally:
            with anyio.CancelScope(shield=True):
                await gather(toolkit.__aexit__() for toolkit in self._held)

    async def _hold(self, toolkit: Toolkit) -> None:
        self._held.append(await toolkit.__aenter__())

    async def _renew(self, toolkit: Toolkit) -> None:
        try:
            await (toolkit.before_run() if toolkit in self._held else self._hold(toolkit))
        except ToolcribError as error:
            logger.warning("%s could not be refreshed, so its tools stay as they were: %s", toolkit.name, error)

    def _current(self) -> dict[str, Offer]:
        """Return the tools by name. A refresh replaces `functions`, so identity shows whether any changed."""
        stock = self._stock
        sources = [toolkit.functions for toolkit in stock.toolkits]
        same_size = len(stock.tools) == self._own_count and len(sources) == len(self._sources)
        if same_size and all(map(is_, sources, self._sources)):
            return self._offers
        offers, owners, self._collision = dict(stock.tools), dict.fromkeys(stock.tools, stock.name), None
        for toolkit, functions in zip(stock.toolkits, sources, strict=True):
            for name, tool in functions.items():
                if name in owners:
                    offers.pop(name, None)  # Neither runs: a caller can't say which it means.
                    self._collision = (
                        f"{owners[name]} and {toolkit.name} both offer a tool as {name!r}. "
                        "Give a toolkit a tool_name_prefix, or exclude the tool from it."
                    )
                else:
                    offers[name], owners[name] = Offer.of(tool), toolkit.name
        self._offers, self._sources, self._own_count = offers, sources, len(stock.tools)
        return offers

    def _schema(self, name: str) -> Mapping[str, Any] | None:
        return offer.parameters if (offer := self._current().get(name)) else None

    async def _list_tools(self, request: Request, params: object) -> types.ListToolsResult:
        await gather(map(self._renew, self._stock.toolkits))
        offers = self._current()
        if self._collision:
            logger.error("%s", self._collision)
            raise MCPError(types.INTERNAL_ERROR, "Two of this server's tools have one name. Its log says which.")
        return types.ListToolsResult(tools=[offer.listing for offer in offers.values()])

    async def _call_tool(self, request: Request, params: types.CallToolRequestParams) -> Reply:
        offers = self._current()
        if (offer := offers.get(params.name)) is None:
            raise _unknown("tool", params.name, offers)
        try:
            arguments = offer.checked(params.arguments or {})
            if offer.requires_confirmation and (
                reply := await self._confirmations.obstacle(request, params, arguments)
            ):
                return reply
            return await offer.run(arguments, Context(request.request))
        except (ArgumentError, ToolError) as error:
            return failure(error.for_model)
        except (Exception, SystemExit):
            # Not even our other errors speak for a function: their "nothing was changed" covers one call in it.
            logger.exception("The tool %r failed.", offer.name)
            return failure("Error: The tool failed on the server. It may have done part of its work.")

    async def _list_prompts(self, request: Request, params: object) -> types.ListPromptsResult:
        return types.ListPromptsResult(prompts=[prompt.as_prompt() for prompt in self._stock.prompts.values()])

    async def _get_prompt(self, request: Request, params: types.GetPromptRequestParams) -> types.GetPromptResult:
        if (prompt := self._stock.prompts.get(params.name)) is None:
            raise _unknown("prompt", params.name, self._stock.prompts)
        try:
            return await prompt.render(params.arguments or {}, Context(request.request))
        except ArgumentError as error:
            raise MCPError(types.INVALID_PARAMS, str(error)) from None
        except (Exception, SystemExit):
            logger.exception("The prompt %r failed.", prompt.name)
            raise MCPError(types.INTERNAL_ERROR, "The prompt failed on the server.") from None


def _unknown(kind: str, name: str, known: Mapping[str, object]) -> MCPError:
    name = name[:128]
    return MCPError(types.INVALID_PARAMS, f"There is no {kind} {name!r}.{suggest(name, known)}")
