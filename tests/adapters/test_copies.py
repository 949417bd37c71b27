"""A pickle or a deep copy is rebuilt from its options."""

import pickle
import ssl
import subprocess
import sys
from copy import deepcopy
from operator import attrgetter
from types import SimpleNamespace

import cloudpickle
import pytest
from google.adk.agents import LlmAgent

import toolcrib.adk
import toolcrib.agno
import toolcrib.langchain
import toolcrib.llamaindex
import toolcrib.openai_agents
import toolcrib.pydantic_ai
from tests.policy.test_lock import VERSION_1
from tests.support.model import script
from toolcrib import MCPClient, MCPToolbox, RefusedError
from toolcrib.middleware import audit, budget

ANA = SimpleNamespace(user="ana")
DEPLOYED = """
import asyncio, pickle, sys
from google.adk.integrations.openai import OpenAILlm
from google.adk.runners import InMemoryRunner

agent = pickle.load(sys.stdin.buffer)
agent.model = OpenAILlm(model="scripted", base_url=sys.argv[1], api_key="none")
events = asyncio.run(InMemoryRunner(agent).run_debug(sys.argv[2], user_id="ana", quiet=True))
print(events[-1].content.parts[0].text)
"""


def test_adk_agent_runs_in_another_process_after_cloudpickle(lab, model):
    with MCPToolbox(lab.url, "read", bound_params={"guest": lambda context: context.user_id}) as toolbox:
        agent = LlmAgent(name="concierge", model="scripted", tools=[toolcrib.adk.as_toolset(toolbox)])
        data = cloudpickle.dumps(deepcopy(agent))
    command = [sys.executable, "-c", DEPLOYED, model.url, script(("echo", {}))]
    done = subprocess.run(command, input=data, capture_output=True, timeout=100)
    assert done.stdout == b'{"guest":"ana","note":null}\n', done.stderr


@pytest.mark.parametrize("duplicate", [deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
async def test_copy_is_unconnected_and_keeps_every_guard(lab, tmp_path, journal, duplicate):
    (lock := tmp_path / "tools.lock").write_bytes(VERSION_1.read_bytes())
    options = {"bound_params": {"guest": attrgetter("user")}, "hide_columns": "note", "journal": journal}
    toolbox = MCPToolbox(lab.url, "private", lock=lock, middleware=[audit(), budget(calls=1)], explore=True, **options)
    async with MCPClient(tool_name_prefix="x").add_server("db", toolbox) as client:
        await client.call("echo", context=ANA, run_id="one")
        lock.unlink()
        copy = duplicate(client)
        assert (copy.initialized, copy.servers["db"].initialized, copy.functions) == (False, False, {})
    assert (await copy.call("x_db_echo", context=ANA, run_id="two")).text == '{"guest":"ana"}'
    with pytest.raises(RefusedError):
        await copy.call("echo", context=ANA, run_id="two")


@pytest.mark.parametrize(
    "adapt",
    [
        toolcrib.adk.as_toolset,
        toolcrib.agno.as_toolkit,
        toolcrib.agno.as_tool_factory,
        toolcrib.langchain.as_tools,
        toolcrib.langchain.as_middleware,
        toolcrib.llamaindex.as_retriever,
        toolcrib.llamaindex.as_tools,
        toolcrib.openai_agents.as_tools,
        toolcrib.pydantic_ai.as_toolset,
    ],
)
async def test_adapters_value_has_no_token_or_record(lab, db, key, monkeypatch, adapt):
    monkeypatch.setenv("TOKEN", "a-fetched-token")
    options = {"headers": {"X-Key": lambda: __import__("os").environ["TOKEN"]}, "explore": True}
    async with MCPToolbox(lab.url, "write", overrides={"echo": {"parameters": {"note": {}}}}, **options) as toolbox:
        value = adapt(toolbox)
        await toolbox.call("insert", {"note": "a-written-note"}, idempotency_key=key)
        data = cloudpickle.dumps(value)
    assert (b"a-fetched-token" in data, b"a-written-note" in data) == (False, False)
    assert type(copy := pickle.loads(data)) is type(value)
    if adapt is toolcrib.langchain.as_tools:
        assert await copy[1].ainvoke({"guest": "ana"}) == '{"guest":"ana","note":null}'


async def test_loaded_tool_keeps_its_binding_and_agnos_class_its_options(lab):
    tool = await lab.toolkit().load_tool("echo", bound_params={"guest": "ana"})
    assert (await pickle.loads(pickle.dumps(tool)).call()).rows[0]["guest"] == "ana"
    async with pickle.loads(
        pickle.dumps(toolcrib.agno.MCPToolbox(lab.url, ["read"], show_result_tools="rows"))
    ) as copy:
        assert {name: each.show_result for name, each in copy.functions.items()} == {"rows": True, "echo": False}


def test_option_that_holds_a_connection_or_a_secret_is_named():
    with pytest.raises(TypeError, match="ssl_context= can't be pickled"):
        pickle.dumps(MCPToolbox("https://a.test", ssl_context=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)))


async def test_copy_has_the_options_as_they_were_given(lab):
    toolbox = MCPToolbox(lab.url, "read", bound_params=(bound := {"guest": "ana"}))
    bound["guest"] = "bob"
    assert (await deepcopy(toolbox).call("echo")).rows[0]["guest"] == "ana"
    with pytest.raises(TypeError, match="Give a list"):
        deepcopy(MCPToolbox(lab.url, require_confirmation=iter(["insert"])))
