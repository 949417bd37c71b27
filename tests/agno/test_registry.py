"""Agents that were saved, and rebuilt through a registry."""

import asyncio
import json
from contextvars import ContextVar

import agno.registry
import httpx
import pytest
from agno.agent import Agent
from agno.db.sqlite import SqliteDb
from agno.exceptions import ComponentRehydrationError
from agno.os import AgentOS

from tests.support.model import script
from toolcrib.agno import MCPToolbox, Registry

ECHO = script(("echo", {}))


@pytest.fixture
def restore(agent, llm):
    async def restore(saved_with, *registered, kind=Registry):
        async with saved_with:
            saved = agent(saved_with).to_dict()
        registry = kind(models=[llm])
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


async def test_tool_that_agnos_own_registry_restored_does_not_run(lab, proxy, restore, caplog):
    """It would give the agent this namesake, in which the model can set the guest."""
    saved = MCPToolbox(lab.url, ["read"], name="a", bound_params={"guest": "ann"})
    restored = await restore(saved, MCPToolbox(proxy.url, ["read"], name="b"), kind=agno.registry.Registry)
    output = await restored.arun(script(("echo", {"guest": "ben"})))
    assert ("toolcrib.agno.Registry" in output.content, proxy.calls) == (True, [])
    assert "toolcrib.agno.Registry" in caplog.text


async def test_restored_tool_works_in_every_kind_of_run(lab, restore, run):
    tools = MCPToolbox(lab.url, ["read"], bound_params={"guest": "ann"})
    assert "ann" in (await run(await restore(tools, tools), ECHO)).content


async def test_agent_os_loads_a_stored_agent_through_the_registry(lab, agent, llm, tmp_path):
    db = SqliteDb(db_file=str(tmp_path / "agents.db"))
    tools = MCPToolbox(lab.url, ["read"], bound_params={"guest": "ann"})
    agent(tools, id="stored", db=db).save()
    app = AgentOS(db=db, registry=Registry(tools=[tools], models=[llm], dbs=[db]), telemetry=False).get_app()
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1")
    async with app.router.lifespan_context(app), client:
        reply = await client.post("/agents/stored/runs", data={"message": ECHO, "stream": "false"})
    db.close()
    assert json.loads(reply.json()["content"])["guest"] == "ann"


async def test_loading_needs_no_new_listing_and_passes_over_other_tools(proxy, agent, llm):
    tools = MCPToolbox(proxy.url, ["read"])
    loaded = await tools.load_tool("echo", bound_params={"guest": "ann"})
    other = MCPToolbox(proxy.url, ["admin"])
    await other.refresh_tools()
    proxy.always = "html"
    registry = Registry(tools=[other, {"type": "web_search"}, loaded], models=[llm])
    assert [tool.name for tool in Agent.from_dict(agent(loaded).to_dict(), registry=registry).tools] == ["echo"]
