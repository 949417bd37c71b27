import json
import subprocess
import sys
from urllib.parse import unquote

import pytest

from tests.support import lab as labs

MEASURED = """
import contextlib, json, sys
from opentelemetry import metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from toolcrib import MCPToolbox, ToolError

with MCPToolbox(sys.argv[1]) as toolbox, contextlib.suppress(ToolError):
    metrics.set_meter_provider(MeterProvider([reader := InMemoryMetricReader()]))
    for query in ("SELECT 1", "SELECT 2", "private"):
        toolbox.call_sync("sql", {"query": query})
print(reader.get_metrics_data().to_json())
"""


async def test_nothing_is_sent_by_default(lab, proxy):
    await lab.toolkit(url=proxy.url).call("rows", {"n": 1}, context="ana")
    assert "telemetry" not in json.dumps(proxy.calls[0].message)


async def test_attributes_reach_the_database_as_a_comment(own_lab, way):
    lab = own_lab([labs.SOURCE | {"sqlCommenter": True}, labs.tool("which", "SELECT current_query() AS sql")])
    attributes = {"user": lambda context: context, "agent": "desk", "model": lambda: None}
    async with lab.toolkit(way, telemetry_attributes=attributes) as toolbox:
        [row] = (await toolbox.call("which", context="an*/a'")).rows
    assert (row["sql"].count("*/"), "client.model" in row["sql"]) == (1, False)
    assert all(part in unquote(row["sql"]) for part in ("client.user.id='an*/a''", "client.agent.id='desk'"))


def test_misspelt_attribute(lab):
    with pytest.raises(ValueError, match="Did you mean 'user'"):
        lab.toolkit(telemetry_attributes={"users": "ana"})


def test_duration_and_outcome_are_measured(lab):
    printed = subprocess.check_output([sys.executable, "-c", MEASURED, lab.url], text=True)
    scopes = json.loads(printed)["resource_metrics"][0]["scope_metrics"]
    [metric] = next(scope["metrics"] for scope in scopes if scope["scope"]["name"] == "toolcrib")
    counts = {point["attributes"].get("error.type"): point["count"] for point in metric["data"]["data_points"]}
    assert (metric["name"], metric["unit"], counts) == (
        "mcp.client.operation.duration",
        "s",
        {None: 2, "tool_error": 1},
    )
    assert ('"gen_ai.tool.name": "sql"' in printed, "private" in printed) == (True, False)
