"""What is reported of a call: to OpenTelemetry, and to Toolbox if the user asks."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from opentelemetry import metrics, trace
lazy from opentelemetry.propagate import inject

from .._core.errors import ToolError, suggest
from .._version import __version__
from .providers import Provider, Values

_tracer = trace.get_tracer("toolcrib", __version__)
_INERT = (trace.ProxyTracerProvider, trace.NoOpTracerProvider)
_duration = metrics.get_meter("toolcrib", __version__).create_histogram(
    "mcp.client.operation.duration",
    "s",
    "The duration of a tool call, with all its attempts.",
    explicit_bucket_boundaries_advisory=[0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300],
)
_FOR_TOOLBOX = {"user": "client.user.id", "agent": "client.agent.id", "model": "client.model"}


class Attributes:
    """The `telemetry_attributes` option. Toolbox can put them in its spans, and in a comment on each statement."""

    def __init__(self, server: str, option: Mapping[str, Any] | None) -> None:
        if not isinstance(option, Mapping | None):
            raise ValueError("telemetry_attributes must map 'user', 'agent' or 'model' to a value or a callable.")
        self.providers: dict[Provider, str] = {}
        for name, source in (option or {}).items():
            if name not in _FOR_TOOLBOX:
                raise ValueError(f"telemetry_attributes has no {name!r}.{suggest(name, _FOR_TOOLBOX)}")
            provider = Provider(f"telemetry_attributes[{name!r}] for {server}", source, optional=True)
            self.providers[provider] = _FOR_TOOLBOX[name]

    def meta(self, values: Values) -> dict[str, Any]:
        given = {key: str(values[each]) for each, key in self.providers.items() if values[each] is not None}
        return {"dev.mcp-toolbox/telemetry": {"client.name": "toolcrib", "client.version": __version__, **given}}


def measure(server: str, tool: str, seconds: float, error: BaseException | None) -> None:
    attributes = _about(server, tool)
    if error:
        attributes["error.type"] = "tool_error" if isinstance(error, ToolError) else type(error).__name__
    _duration.record(seconds, attributes)


def _about(server: str, tool: str) -> dict[str, str]:
    call = {"mcp.method.name": "tools/call", "gen_ai.operation.name": "execute_tool"}
    return call | {"gen_ai.tool.name": tool, "toolcrib.server": server}


def is_tracing() -> bool:
    return not isinstance(trace.get_tracer_provider(), _INERT)


@contextmanager
def call_span(server: str, params: dict[str, Any]) -> Iterator[None]:
    """Span a call on the direct connection, and add the `_meta` entries that tie the server's spans to it.

    Arguments, results and error messages are left out, because they hold users' data.
    """
    tool = params["name"]
    with _tracer.start_as_current_span(
        f"tools/call {tool}",
        kind=trace.SpanKind.CLIENT,
        attributes=_about(server, tool),
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        inject(params.setdefault("_meta", {}))
        try:
            yield
        except Exception as error:
            span.set_attribute("error.type", type(error).__name__)
            span.set_status(trace.StatusCode.ERROR)
            raise
