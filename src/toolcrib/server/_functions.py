"""Python functions as tools and prompts."""

import inspect
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, cast, get_args, get_type_hints

import anyio
import mcp_types as types
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema
from starlette.datastructures import Headers
from starlette.requests import Request

from .._core.errors import ArgumentError, OutcomeUnknownError, ToolError
from .._core.result import Style, ToolResult
from .._core.schema import for_model, invalid
from .._core.tool import Call, Tool
from .._core.toolkit import Toolkit
from .._journal.identity import identify
from .._journal.journal import Journal, Outgoing
from .._wire.settings import Deadline
from ._replies import Returned, as_block, success

logger = logging.getLogger("toolcrib")

MOST_THREADS = 40
PATIENCE_SECONDS = 600  # How long a request that is sent again waits for the first.


@dataclass(frozen=True, slots=True, repr=False)
class Context:
    """What providers receive in a served call. So does a function's parameter that has this type.

    Attributes:
        request: The HTTP request, with whatever middleware left in its `state`. Over stdio it is `None`.
    """

    request: Request | None

    @property
    def headers(self) -> Headers:
        """The caller's headers, by name in any case. Over stdio there are none."""
        return Headers() if self.request is None else self.request.headers

    @property
    def user(self) -> AccessToken | None:
        """What the server's `token_verifier` made of the caller's token: its `subject`, `claims` and `scopes`."""
        user = None if self.request is None else self.request.scope.get("user")
        return user.access_token if isinstance(user, AuthenticatedUser) else None

    @property
    def user_id(self) -> str | None:
        return (user.subject or user.client_id) if (user := self.user) else None


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class Function:
    """A sync or async callable, with a schema made from its signature."""

    def __init__(self, name: str, function: Callable[..., Any], description: str | None) -> None:
        if not callable(function) or isinstance(function, Toolkit):
            raise ValueError(f"{name!r} must be a function, and this {type(function).__name__} can't be called.")
        inner = function.func if isinstance(function, partial) else function
        body = inner if inspect.isroutine(inner) or inspect.isclass(inner) else type(inner).__call__
        if inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body):
            raise ValueError(f"{name!r} must return its result, not yield it.")
        self.name = name
        self.description = description or inspect.getdoc(inner) or name
        self._function = function
        self._async = inspect.iscoroutinefunction(body)
        # Its own limit, so that a slow function can't take the threads that stdio and the host app need.
        self._threads = anyio.CapacityLimiter(MOST_THREADS)
        self._contexts: list[str] = []
        self._names: dict[str, str] = {}
        try:
            fields = self._fields(get_type_hints(body, include_extras=True))
            self._model = create_model(name, __config__=ConfigDict(extra="forbid", allow_inf_nan=False), **fields)
            schema = self._model.model_json_schema(schema_generator=_Untitled)
        except (NameError, PydanticUserError) as error:
            raise ValueError(f"The parameters of {name!r} need types that JSON can carry: {error}") from None
        del schema["title"]
        self.parameters = for_model(schema)

    def _fields(self, hints: Mapping[str, Any]) -> dict[str, Any]:
        # A partial's keywords look like defaults, which a client could read and replace.
        fixed = self._function.keywords if isinstance(self._function, partial) else {}
        fields: dict[str, Any] = {}
        for name, parameter in inspect.signature(self._function).parameters.items():
            hint = hints.get(name, Any)
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise ValueError(f"{self.name!r} must take each argument by name, which '{parameter}' does not.")
            if name in fixed:
                continue
            if hint is Context or Context in get_args(hint):
                self._contexts.append(name)
                continue
            # Numbered, because a model can't have fields such as `json`, `model_config` or `_id`.
            key = f"field_{len(fields)}"
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[key], self._names[key] = (Annotated[hint, Field(alias=name)], default), name
        return fields

    async def call(self, arguments: Mapping[str, Any], context: Context) -> Any:
        try:
            values = self._model.model_validate(arguments)
        except ValidationError as error:
            raise invalid(self.name, [(problem["loc"], problem["msg"]) for problem in error.errors()]) from None
        keywords = {name: getattr(values, key) for key, name in self._names.items()}
        job = partial(self._function, **keywords, **dict.fromkeys(self._contexts, context))
        if self._async:
            return await job()
        value = await anyio.to_thread.run_sync(job, limiter=self._threads, abandon_on_cancel=True)
        return await value if inspect.isawaitable(value) else value

    def as_tool(self, journal: Journal, requires_confirmation: bool, read_only: bool = False) -> Tool:
        hints = {"readOnlyHint": True} if read_only else {}
        details = self.name, self.name, self.description, self.parameters, hints, bool(requires_confirmation)
        return Tool(*details, self._invoke, _journal=journal)

    async def _invoke(self, call: Call) -> ToolResult:
        if call.tool.read_only or call.position is None:
            return await self._run(call)
        identity, journal = identify({}, call.context.headers), cast(Journal, call.tool._journal)
        outgoing = Outgoing("", dict(call.arguments), identity, Deadline(PATIENCE_SECONDS), partial(self._run, call))
        return await journal.write(replace(call, run_id=None), outgoing)  # A function that failed may be asked again.

    async def _run(self, call: Call) -> ToolResult:
        try:
            return Returned(success(await self.call(call.arguments, call.context)), Style())
        except ArgumentError, ToolError:
            raise
        except Exception, SystemExit:
            # Not even our other errors speak for a function: their "nothing was changed" covers one call in it.
            logger.exception("The tool %r failed.", self.name)
            problem = "The tool failed on the server. It may have done part of its work."
            raise OutcomeUnknownError(problem)._advising(problem) from None

    def as_prompt(self) -> types.Prompt:
        required = self.parameters.get("required", ())
        arguments = [
            types.PromptArgument(name=name, description=schema.get("description"), required=name in required)
            for name, schema in self.parameters["properties"].items()
        ]
        return types.Prompt(name=self.name, description=self.description, arguments=arguments)

    async def render(self, arguments: Mapping[str, Any], context: Context) -> types.GetPromptResult:
        value = await self.call(arguments, context)
        if isinstance(value, types.GetPromptResult):
            return value
        items = value if isinstance(value, list | tuple) else [value]
        return types.GetPromptResult(description=self.description, messages=[_message(item) for item in items])


def _message(item: Any) -> types.PromptMessage:
    if isinstance(item, types.PromptMessage):
        return item
    if isinstance(item, Mapping) and item.keys() == {"role", "content"}:
        return types.PromptMessage(role=item["role"], content=as_block(item["content"]))
    return types.PromptMessage(role="user", content=as_block(item))
