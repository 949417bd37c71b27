"""Agents that were saved, and rebuilt through a registry."""

import asyncio
import json
from contextvars import ContextVar

import pytest
from agno.agent import Agent
from agno.exceptions import ComponentRehydrationError
from agno.registry import Registry

from tests.support.model import script
from toolcrib.agno import MCPToolbox

ECHO = script(("echo", {}))


@pytest.fixture
def restore(agent, llm):
    async def restore(saved_with, *registered):
        async with saved_with:
            saved = agent(saved_with).to_dict()
        registry = Registry(models=[llm])
        for tools in registered:
            registry.add_tool(tools)  # As AgentOS does.
        restored = Agent.from_dict(saved, registry=registry)
        restored.model = llm
        return restored

    return restore


async def test_agent_never_gets_another_toolkits_identity(lab, restore):
    def toolbox(guest, **options):
        return MCPToolbox(lab.url, ["read"], bound_params={"guest": guest}, **options)

    with pytest.raises(ComponentRehydrationError, match="its own name="):
        await restore(toolbox("ann"), toolbox("ben"), toolbox("ann"))
    with pytest.raises(ComponentRehydrationError, match="registry lacks"):
        await restore(toolbox("ann", name="a"), toolbox("ben", name="b"))
    for name, other in [("a", toolbox("ben", name="b")), (None, toolbox("ann"))]:
        restored = await restore(toolbox("ann", name=name), toolbox("ann", name=name), other)
        assert json.loads((await restored.arun(ECHO)).content)["guest"] == "ann"


@pytest.mark.parametrize(("then", "now"), [(False, True), (True, False)])
async def test_approval_is_needed_if_it_was_or_is(lab, restore, notes, then, now):
    restored = await restore(*(MCPToolbox(lab.url, ["write"], require_confirmation=asks) for asks in (then, now)))
    assert ((await restored.arun(script(("insert", {"note": "x"})))).is_paused, notes()) == (True, [])


async def test_restored_tool_runs_on_the_runs_loop_and_keeps_strings(lab, restore):
    loop = asyncio.get_running_loop()

    async def same_loop():
        return str(asyncio.get_running_loop() is loop)

    tools = MCPToolbox(lab.url, ["read"], bound_params={"guest": same_loop})
    output = await (await restore(tools, tools)).arun(script(("echo", {"note": "None"})))
    assert json.loads(output.content) == {"guest": "True", "note": "None"}


async def test_restored_tool_keeps_callers_out_of_each_others_cache(lab, restore, tmp_path):
    guest = ContextVar("guest")
    tools = MCPToolbox(
        lab.url, ["read"], bound_params={"guest": guest.get}, cache_results=True, cache_dir=str(tmp_path)
    )
    restored = await restore(tools, tools)
    for name in ("ann", "ben"):
        guest.set(name)
        assert name in (await restored.arun(ECHO, user_id="service", session_id="one")).content
