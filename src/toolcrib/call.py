"""One tool call: from a caller's arguments to a request, and from the server's answer to a result or error."""

import math
from collections.abc import Mapping
from typing import Any

from .arguments import Unsendable, json_value
from .connection.base import Rejected, Request, Server
from .errors import ArgumentError, AuthError, ToolcribError, ToolError, suggest
from .identity import header
from .redaction import redact
from .result import BlockResult, TextResult, ToolResult
from .schema import allows_null, takes_any_name
from .selection import Route
from .tool import Arguments


class Call(Request):
    """A call to any MCP server. `toolbox.dialect` adds what is particular to Toolbox."""

    largest_integer: float = math.inf

    def __init__(self, server: Server, route: Route, arguments: Arguments | None, context: Any) -> None:
        if route.lack:
            raise AuthError(route.lack_on(server.label))
        listed = route.listed
        self.route = route
        self.writes = not listed.read_only
        self.repeatable = not self.writes or listed.annotations.get("idempotentHint") is True
        super().__init__(server, "tools/call", {"name": listed.name}, route.toolset or listed.toolset, context)
        self.params["arguments"] = {} if arguments is None else self._checked(arguments)

    @property
    def subject(self) -> str:
        return repr(self.route.listed.name)

    def _checked(self, arguments: Arguments) -> dict[str, Any]:
        if type(arguments) is not dict and not isinstance(arguments, Mapping):
            raise ArgumentError(f"The arguments of {self.subject} must be a mapping of names to values.")
        route, checked = self.route, {}
        for name, value in arguments.items():
            # A server ignores a name that it doesn't know, and a misspelt filter would just disappear.
            if name not in route.visible and (name in route.hidden or not takes_any_name(route.listed.schema)):
                raise ArgumentError(f"{self.subject} has no parameter {name!r}.{suggest(name, route.visible)}")
            if value is not None or allows_null(route.listed.properties.get(name, True)):
                checked[name] = self._json(name, value)
        return checked

    def _json(self, name: str, value: Any) -> Any:
        try:
            return json_value(value, self.largest_integer, self.route.listed.properties.get(name))
        except Unsendable as error:
            problem = str(error)
        except RecursionError:
            problem = "is nested too deeply"
        raise ArgumentError(f"The value of {name!r} for {self.subject} {problem}.")

    async def prepare(self) -> None:
        route, context, params = self.route, self.context, self.params
        self.headers = await self.server.headers.resolve(context, calling=True)
        for service, provider in route.tokens.items():
            name, token = header(provider.label, f"{service}_token", await provider.get(context))
            self.headers[name] = token.removeprefix("Bearer ")  # Toolbox wants this one bare.
        for name, provider in route.bound.items():
            params["arguments"][name] = self._json(name, await provider.get(context))
        for name, provider in route.secure.items():
            params.setdefault("secureArguments", {})[name] = self._json(name, await provider.get(context))

    def accept(self, answer: Any) -> ToolResult:
        result = BlockResult(answer, self.server.max_result_chars)
        if answer.is_error:
            text = BlockResult(answer, None).text if answer.content or answer.structured_content else ""
            raise self.failure(text, result)
        return result

    def failure(self, text: str, result: ToolResult | None = None) -> ToolError:
        """Return the error for a tool that failed, without any credential that the server echoed."""
        safe = self.redact(text) or "The tool failed without saying why."
        if result is None or safe != text:
            result = TextResult(safe, self.server.max_result_chars)
        return ToolError(f"{self.subject} failed on {self.server.label}: {result.text}", result)

    def rejection(self, error: Rejected) -> ToolcribError:
        """Return the error for a JSON-RPC error."""
        return self.failure(str(error))

    def redact(self, text: str) -> str:
        bound = [self.params["arguments"].get(name, "") for name in self.route.bound]
        # Blanking a small number, such as a tenant's 1, would garble more than it hides.
        hidden = [value for value in bound if not isinstance(value, int | float)]
        return super().redact(redact(text, bound, [*hidden, *self.params.get("secureArguments", {}).values()]))
