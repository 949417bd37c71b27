"""A tool, a call of it, and the middleware that the call passes through."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from inspect import iscoroutine
from typing import Any, ClassVar, NamedTuple, NoReturn, TypedDict, Unpack

from .definition import says_read_only
from .errors import (
    ArgumentError,
    OutcomeUnknownError,
    RefusedError,
    SelectionError,
    ToolcribError,
    describe,
    suggest,
    warn_once,
)
from .given import accepts
from .loops import run_sync
from .result import Style, ToolResult
from .schema import as_sent, renamed

Arguments = Mapping[str, Any]
Run = Callable[["Call"], Awaitable[ToolResult]]
Middleware = Callable[["Call", Run], Awaitable[ToolResult]]
Asks = bool | Callable[["Call"], object]
Visible = Callable[["Tool", Any], object]


class Watcher:
    """A middleware that never answers a call, and so is also told of one that is stopped before the middleware."""


class Position(NamedTuple):
    """Where a model's call stands in its run. The journal tells a repeat from more work by this.

    Attributes:
        scope: The same for every attempt at one piece of work, in any process, and for no other work.
        attempt: Differs whenever the model starts that work again, not knowing of the calls it made before.
        call: The same only if the framework runs this very call again.
        earlier: Other values of `attempt` whose calls the model does know of.
        sure: False if another attempt may be more work that just looks like a retry. Its writes are then held once.
    """

    scope: str
    attempt: str
    call: str | None = None
    earlier: Collection[str] = ()
    sure: bool = True


class CallOptions(TypedDict, total=False):
    context: Any
    run_id: str | None
    idempotency_key: str | None
    position: Position | None


@dataclass(frozen=True, slots=True)
class Call:
    """One call, as middleware sees it.

    Attributes:
        arguments: The caller's own. They never hold a bound value or a secret.
        context: What providers receive.
        run_id: The agent run that the user started. It stays the same through retries and resumes.
        idempotency_key: Code's own name for a write, which is made once however often it is asked for.
        position: An adapter's account of the call, which does the same for a model's write.
    """

    tool: Tool
    arguments: Arguments
    context: Any = field(default=None, repr=False)
    run_id: str | None = None
    idempotency_key: str | None = None
    position: Position | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True, eq=False)
class Tool:
    """One selected tool, with its bindings and middleware applied.

    Attributes:
        name: The name to offer a model: prefixed, and legal for every model provider.
        original_name: The server's own name for it.
        parameters: The JSON Schema of its arguments, without those that a model may not set.
        annotations: The server's hints, under their MCP names (`readOnlyHint`, ...).
        auth_services: The Toolbox auth services whose tokens it uses.
        secure_parameters: The names of its Toolbox secure parameters.
        withheld_because: Why it is not offered and won't run, or `None`.
    """

    _last_write: ClassVar[object] = None  # Changes whenever any tool has written, which outdates every cached read.

    name: str
    original_name: str = field(repr=False)
    description: str
    parameters: dict[str, Any] = field(repr=False)
    annotations: Mapping[str, Any] = field(repr=False)
    _asks: Asks = field(repr=False)
    _invoke: Run = field(repr=False)
    auth_services: tuple[str, ...] = field(default=(), repr=False)
    secure_parameters: tuple[str, ...] = field(default=(), repr=False)
    _middleware: tuple[Middleware, ...] = field(default=(), repr=False)
    _style: Style = field(default=Style(), repr=False)
    _personal: bool = field(default=True, repr=False)  # Whether who it runs as may change from call to call.
    _journal: Any = field(default=None, repr=False)
    _aliases: Mapping[str, str] | None = field(default=None, repr=False)  # By the server's names for parameters.
    _visible: Visible | None = field(default=None, repr=False)
    withheld_because: str | None = field(default=None, repr=False)
    _identify: Callable[[Any], Awaitable[object]] | None = field(default=None, repr=False)  # Whom a context runs it as.
    _inner: Tool | None = field(default=None, repr=False)

    @property
    def read_only(self) -> bool:
        """Whether the server says that it changes nothing."""
        return says_read_only(self.annotations)

    @property
    def requires_confirmation(self) -> bool:
        """Whether a person must approve some or all of the calls that a model asks for."""
        return bool(self._asks or (self._inner and self._inner.requires_confirmation))

    def needs_confirmation(self, arguments: Arguments, *, context: Any = None, run_id: str | None = None) -> bool:
        """Whether a person must approve this call. A predicate that fails means yes."""

        def ask(predicate: Callable[[Call], object], tool: Tool) -> object:
            given = as_sent(self.name, self.parameters, renamed(self.name, arguments, self._aliases or {}))
            return predicate(Call(tool, given, context, run_id))

        return any(
            asks if isinstance(asks := tool._asks, bool) else _holds("require_confirmation", True, ask, asks, tool)
            for tool in self._layers
        )

    def visible_to(self, context: Any) -> bool:
        """Whether this user may be offered it and run it. A predicate that fails means no."""
        if self._visible and not _holds("visible", False, self._visible, self, context):
            return False
        return self._inner is None or self._inner.visible_to(context)

    async def call(self, arguments: Arguments | None = None, **options: Unpack[CallOptions]) -> ToolResult:
        """Run the tool. Providers receive `context`. Asking for confirmation is the caller's job."""
        if type(arguments) is not dict and not isinstance(arguments, Mapping | None):
            raise ArgumentError(f"The arguments of {self.name!r} must be a mapping of names to values.")
        if self._aliases and arguments:  # Code may use either name, and middleware sees just one.
            arguments = renamed(self.name, arguments, self._aliases)
        if position := options.get("position"):  # Two of an agent's servers may have one name for a tool.
            options["position"] = Position(f"{self.name} {position.scope}", *position[1:])
        try:
            call = Call(self, arguments or {}, **options)
        except TypeError:
            name = min(options.keys() - CallOptions.__annotations__)
            hint = suggest(name, CallOptions.__annotations__)
            raise TypeError(f"A tool's arguments go in one dict, and a call has no option {name!r}.{hint}") from None
        if not self.visible_to(call.context):
            await self._refuse(call, SelectionError(f"{self.name!r} is not visible to this call's context."))
        try:
            return await self._run(call, 0)
        finally:
            if not self.read_only:
                Tool._last_write = object()

    def call_sync(self, arguments: Arguments | None = None, **options: Unpack[CallOptions]) -> ToolResult:
        """Run the tool and block until it answers."""
        return run_sync(self.call(arguments, **options))

    async def _refuse(self, call: Call, error: ToolcribError) -> NoReturn:
        """Stop a call before any middleware could answer it. A `Watcher` is still told."""

        async def stop(_: Call) -> ToolResult:
            raise error

        watching = tuple(each for tool in self._layers for each in tool._middleware if isinstance(each, Watcher))
        stopped = replace(self, _middleware=watching, _inner=None, _invoke=stop)
        await stopped._run(replace(call, tool=stopped), 0)
        raise error

    def _run(self, call: Call, depth: int) -> Awaitable[ToolResult]:
        if depth < len(self._middleware):
            return self._through(call, depth)
        return self._inner._run(replace(call, tool=self._inner), 0) if self._inner else self._invoke(call)

    async def _through(self, call: Call, depth: int) -> ToolResult:
        """Run one middleware. Whatever it raises, the error says only what is true of a write."""
        middleware = self._middleware[depth]
        endings: list[type[ToolcribError] | None] = []  # Of each attempt that may have reached the tool.

        replayed = False

        async def run(changed: Call) -> ToolResult:
            nonlocal replayed
            if changed.tool is not self:
                raise TypeError("A middleware can't change a call's tool. Call the other tool itself.")
            endings.append(None)
            try:
                result = await self._run(changed, depth + 1)
            except ToolcribError as error:
                endings.remove(None)
                if error._reached_tool:
                    endings.append(type(error))
                raise
            replayed = result.replayed and (replayed or len(endings) == 1)
            return result

        try:
            result = await middleware(call, run)
            if isinstance(result, ToolResult):
                return result._fitted(self._style, replayed=replayed)
            problem = f"returned {type(result).__name__} in place of a ToolResult"
        except Exception as error:
            if isinstance(error, ToolcribError) and (self.read_only or set(endings) <= {type(error)}):
                raise
            problem = describe(error)
        problem = f"the middleware {getattr(middleware, '__name__', type(middleware).__name__)} {problem}"
        if endings and not self.read_only:
            raise OutcomeUnknownError(f"{self.name!r} may have been applied: it was sent, and then {problem}.")
        refusal = RefusedError(f"{self.name!r} was stopped, because {problem}. Nothing was changed.")
        raise refusal._advising("A check on this call failed, so it was stopped. Nothing was changed.")

    def _offered_as(self, name: str, middleware: tuple[Middleware, ...] = (), **changes: Any) -> Tool:
        """Return it under another name. Its own middleware still sees the tool that it was written for."""
        own: dict[str, Any] = {"_asks": False, "_visible": None} | changes
        return replace(self, name=name, _middleware=middleware, _inner=self, **own)

    def _hiding(self, columns: frozenset[str]) -> Tool:
        """Return it with these hidden from its heart outwards, so that no middleware's `text` has them."""
        return replace(self, _style=self._style.hiding(columns), _inner=self._inner and self._inner._hiding(columns))

    @property
    def _layers(self) -> list[Tool]:
        return [self, *self._inner._layers] if self._inner else [self]

    @property
    def _always_asks(self) -> bool:
        return self._asks is True or (self._inner is not None and self._inner._always_asks)

    @property
    def _heart(self) -> Tool:
        """The innermost tool, which calls the server."""
        return self._inner._heart if self._inner else self

    def _at_heart(self, change: Callable[[Tool], Tool]) -> Tool:
        """Return it with a change to its `_heart`, which lies inside all of its middleware."""
        return replace(self, _inner=self._inner._at_heart(change)) if self._inner else change(self)

    def __deepcopy__(self, memo: object) -> Tool:
        # Frameworks copy their tools for each run, and a connection can't be copied.
        return self


def user_of(context: Any) -> object:
    return context.get("user_id") if isinstance(context, Mapping) else getattr(context, "user_id", None)


def _holds(option: str, in_doubt: bool, predicate: Callable[..., object], *arguments: Any) -> bool:
    try:
        if type(verdict := predicate(*arguments)) is bool or not iscoroutine(verdict):
            return bool(verdict)
        verdict.close()
        problem = "returned a coroutine"
    except Exception as error:
        problem = describe(error)
    warn_once("The predicate in %s %s, so it counts as %s.", option, problem, in_doubt)
    return in_doubt


def middleware_option(given: Iterable[Middleware] | None) -> tuple[Middleware, ...]:
    chain = tuple(given) if isinstance(given, Iterable) else ()
    if not (isinstance(given, Iterable | None) and all(accepts(each, "call", "run") for each in chain)):
        raise ValueError("middleware must be a list of async functions that take (call, run), such as [audit()].")
    return chain
