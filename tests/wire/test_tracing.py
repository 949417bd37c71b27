import json
import subprocess
import sys

# In a process of its own, because a tracer provider can't be uninstalled.
PROGRAM = """
import contextlib, json, sys
import httpx2
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from toolcrib import MCPToolbox, ToolError

exporter, provider = InMemorySpanExporter(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
for auth in (None, httpx2.Auth()):
    with MCPToolbox(sys.argv[1] + "?key=s3cr3t", "secure", auth=auth, secure_params={"pin": "s3cr3t"}) as toolbox:
        exporter.clear()
        with provider.get_tracer("test").start_as_current_span("run"):
            toolbox.call_sync("rows", {"n": 1})
            with contextlib.suppress(ToolError):
                toolbox.call_sync("pin")
        print(json.dumps([json.loads(span.to_json()) for span in exporter.get_finished_spans()]))
"""


def test_each_call_is_one_span_that_the_server_can_continue(proxy):
    output = subprocess.check_output([sys.executable, "-c", PROGRAM, proxy.url], text=True)
    assert "s3cr3t" not in output
    sent = iter(call.message["params"]["_meta"]["traceparent"] for call in proxy.calls)
    for line in output.splitlines():
        good, bad, run = json.loads(line)
        assert good["name"].endswith("tools/call rows")
        assert (good["status"]["status_code"], bad["status"]["status_code"]) == ("UNSET", "ERROR")
        for span in (good, bad):
            assert span["parent_id"] == run["context"]["span_id"]
            assert next(sent).split("-")[1:3] == [span["context"][key][2:] for key in ("trace_id", "span_id")]
    assert len(proxy.calls) == 4


def test_nothing_is_added_when_tracing_is_off(lab, proxy):
    with lab.toolkit("direct-legacy", proxy.url, toolsets="read") as toolbox:
        toolbox.call_sync("rows", {"n": 1})
    assert proxy.calls[0].message["params"] == {"name": "rows", "arguments": {"n": 1}}
