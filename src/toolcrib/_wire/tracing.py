"""An OpenTelemetry span for a call on the direct connection. On the others, the mcp SDK makes its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from opentelemetry import trace

from .._version import __version__

_tracer = trace.get_tracer("toolcrib", __version__)
_INERT = (trace.ProxyTracerProvider, trace.NoOpTracerProvider)


def is_on() -> bool:
    return not isinstance(trace.get_tracer_provider(), _INERT)


@contextmanager
def call_span(server: str, params: dict[str, Any]) -> Iterator[None]:
    """Span a call, and add the `_meta` entries that tie the server's spans to it.

    Arguments, results and error messages are left out, because they hold users' data.
    """
    from opentelemetry.propagate import inject

    tool = params["name"]
    attributes = {"mcp.method.name": "tools/call", "gen_ai.tool.name": tool, "toolcrib.server": server}
    with _tracer.start_as_current_span(
        f"tools/call {tool}",
        kind=trace.SpanKind.CLIENT,
        attributes=attributes,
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
