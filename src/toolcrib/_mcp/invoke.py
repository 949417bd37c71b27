"""One call, from the last middleware to the server and back."""

from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from time import perf_counter
from typing import Any

from .._core.errors import ArgumentError
from .._core.records import name_of
from .._core.result import ToolResult
from .._core.schema import as_sent, renamed
from .._core.tool import Call
from .._journal.identity import exactly, identify
from .._journal.journal import Journal, Outgoing, reading
from .._wire import telemetry
from .._wire.faults import Rejected
from .._wire.headers import bare, header
from .._wire.providers import Values
from .._wire.request import Connection, Request
from .._wire.retry import deliver
from .._wire.settings import Deadline, Settings
from .arguments import Unsendable, json_value
from .bindings import BoundTool
lazy from .toolkit import MCPTools

_UNTRACED = nullcontext()


async def invoke(toolkit: MCPTools, tool: BoundTool, call: Call) -> ToolResult:
    settings = toolkit._settings
    async with toolkit._life.call:
        given = call.arguments
        if tool.aliases:
            given = renamed(call.tool.name, given, {alias: name for name, alias in tool.aliases.items()})
        tool = toolkit._selection.current(tool)
        definition = tool.definition
        # An open schema takes names that it does not list.
        hidden = tool.hidden.union(filter(tool.lookalikes.twin, map(str, given))) if tool.lookalikes else tool.hidden
        arguments = _as_json(settings, tool, as_sent(definition.name, definition.schema, given, hidden))
        if definition.check:
            definition.check(arguments)
        deadline = Deadline(definition.timeout_seconds or settings.timeout_seconds)
        providers = (*settings.providers, *tool.providers)
        values = await settings.provide(providers, call.context, deadline) if providers else {}
        request = _request(settings, tool, arguments, values, deadline)
        request.style, request.context = call.tool._style, call.context
        if settings.telemetry.providers:
            request.params["_meta"] = settings.telemetry.meta(values)
        send = partial(_send, (toolkit._remote or toolkit._opened()).connection, request)
        if not tool.writes:
            return await (reading(call, send()) if call.run_id else send())
        if call.position is None and call.idempotency_key is None:
            return await send()
        identity = identify({**(request.bound or {}), **(request.secure or {})}, request.headers)
        if settings.auth:
            identity.unsure["auth"] = name_of(settings.auth)
        outgoing = Outgoing(
            toolkit._given_name or settings.address.identity,
            arguments,
            identity,
            deadline,
            send,
            left=request.give_up,
            repeatable=tool.repeatable,
            may_read=not toolkit._selection.has_reads,
        )
        journal: Journal = call.tool._journal
        return await journal.write(call, outgoing)


async def identity_of(toolkit: MCPTools, tool: BoundTool, context: Any) -> object:
    """Return whom a call with this context would run as."""
    settings, tool = toolkit._settings, toolkit._selection.current(tool)
    deadline = Deadline(settings.timeout_seconds)
    values = await settings.provide((*settings.headers.providers, *tool.providers), context, deadline)
    request = _request(settings, tool, {}, values, deadline)
    return [exactly(part or {}) for part in (request.bound, request.secure, request.headers)]


async def _send(connection: Connection, request: Request) -> ToolResult:
    dialect, server, start, failure = request.settings.dialect, request.settings.label, perf_counter(), None
    traced = not connection.makes_spans and telemetry.is_tracing()
    try:
        with telemetry.call_span(server, request.params) if traced else _UNTRACED:
            try:
                result: ToolResult = await deliver(connection, request, dialect.read)
            except Rejected as error:
                raise dialect.rejection(request, error) from None
        return result
    except BaseException as error:
        failure = error
        raise
    finally:
        telemetry.measure(server, request.params["name"], perf_counter() - start, failure)


def _request(
    settings: Settings, tool: BoundTool, arguments: dict[str, Any], values: Values, deadline: Deadline
) -> Request:
    definition, headers = tool.definition, settings.headers.filled(values) if values else settings.headers.fixed
    params: dict[str, Any] = {"name": definition.name, "arguments": arguments}
    toolset = tool.toolset or definition.toolset
    request = Request(settings, "tools/call", params, headers, deadline, toolset, tool.writes, tool.repeatable)
    for service, provider in tool.tokens.items():
        name, token = header(provider.label, f"{service}_token", values[provider])
        headers[name] = bare(token)
    if tool.bound:
        bound = _as_json(settings, tool, {name: values[provider] for name, provider in tool.bound.items()})
        params["arguments"], request.bound = arguments | bound, bound
    if tool.secure:
        secure = _as_json(settings, tool, {name: values[provider] for name, provider in tool.secure.items()})
        params["secureArguments"], request.secure = secure, secure
    return request


def _as_json(settings: Settings, tool: BoundTool, values: Mapping[str, Any]) -> dict[str, Any]:
    converted, properties = {}, tool.definition.properties
    try:
        for name, value in values.items():
            converted[name] = json_value(value, settings.dialect.largest_integer, properties.get(name))
    except (Unsendable, RecursionError) as error:
        problem = error if isinstance(error, Unsendable) else "is nested too deeply"
    else:
        return converted
    raise ArgumentError(f"The value of {name!r} for {tool.definition.name!r} {problem}.")
