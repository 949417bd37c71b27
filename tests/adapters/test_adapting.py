import subprocess
import sys

import pytest
from mcp_types import CallToolResult
from pydantic_ai import Agent

from toolcrib import (
    ArgumentError,
    ConnectError,
    MCPToolbox,
    SelectionError,
    answer,
    langchain,
    openai_agents,
    pydantic_ai,
)
from toolcrib._core.adapting import parse_arguments
from toolcrib._core.blocks import BlockResult
from toolcrib._core.result import Style

WITHOUT_FRAMEWORKS = """
import importlib, sys
from toolcrib import *

frameworks = {"agents", "agno", "langchain", "langchain_core", "langgraph", "pydantic_ai", "google.adk", "llama_index"}
print(sorted(frameworks & sys.modules.keys()))

class Absent:
    def find_spec(self, name, path, target=None):
        if name in frameworks:
            raise ModuleNotFoundError(name=name)

sys.meta_path.insert(0, Absent())
for adapter in sys.argv[1:]:
    try:
        importlib.import_module(f"toolcrib.{adapter}")
    except ImportError as error:
        print(error)
"""


def test_core_imports_no_framework_and_each_adapter_names_its_extra():
    adapters = ["adk", "agno", "langchain", "llamaindex", "openai_agents", "pydantic_ai"]
    output = subprocess.check_output([sys.executable, "-c", WITHOUT_FRAMEWORKS, *adapters], text=True)
    imported, *errors = output.splitlines()
    assert imported == "[]"
    for adapter, error in zip(adapters, errors, strict=True):
        assert f"[{adapter.replace('_', '-')}] extra" in error


@pytest.mark.parametrize("as_tools", [langchain.as_tools, openai_agents.as_tools])
def test_unconnected_toolkit_is_an_error_and_not_an_empty_list(as_tools, hotel):
    with pytest.raises(ConnectError, match="is not connected"):
        as_tools(MCPToolbox(hotel.url))


@pytest.mark.parametrize(
    "start",
    [
        langchain.as_tools,
        openai_agents.as_tools,
        lambda toolkit: Agent("test", toolsets=[pydantic_ai.as_toolset(toolkit)]).run("Hello."),
    ],
)
async def test_empty_selection_is_an_error_and_not_a_run_without_tools(start, hotel):
    async with MCPToolbox(hotel.url, "booking-system", read_only=True) as toolbox:
        with pytest.raises(SelectionError, match="has no tool to offer"):
            await start(toolbox)


@pytest.mark.parametrize("adapt", [langchain.as_tools, openai_agents.as_tools, pydantic_ai.as_toolset])
def test_what_is_not_a_toolkit_is_named(adapt):
    with pytest.raises(ValueError, match=r"but got builtins\.list"):
        adapt([])


@pytest.mark.parametrize("text", ["[1]", '"a"', "null", '{"a":', '{"a":NaN}', '{"a":"\ud800"}', "{}{}"], ids=ascii)
def test_arguments_must_be_one_json_object(text):
    with pytest.raises(ArgumentError, match="one JSON object"):
        parse_arguments(text)


def test_blank_arguments_are_none_and_integers_stay_exact():
    assert parse_arguments(" ") == {}
    assert parse_arguments(f'{{"n":{10**30 + 1}}}') == {"n": 10**30 + 1}


async def test_only_images_that_models_take_are_sent_to_them(hotel):
    content = [
        {"type": "resource", "resource": {"uri": "file:///a", "blob": "AA==", "mimeType": "image/jpeg"}},
        {"type": "resource", "resource": {"uri": "file:///b", "blob": "AQ=="}},
        {"type": "image", "data": "Ag==", "mimeType": "image/svg+xml"},
    ]

    async def returns(call, run):
        return BlockResult(CallToolResult.model_validate({"content": content}), Style())

    async with MCPToolbox(hotel.url, middleware=[returns]) as toolbox:
        text, images, others = (await answer(toolbox.functions["list-all-bookings"], "")).for_chat()
    assert images == [("image/jpeg", "AA==", "file:///a")]
    assert others == [("application/octet-stream", "AQ==", "file:///b"), ("image/svg+xml", "Ag==", None)]
    assert "image/svg+xml data, which is not shown" in text
