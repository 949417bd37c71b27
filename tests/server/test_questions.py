"""Our own client answers the gateway's questions."""

import asyncio
import inspect

import agno.tools
import agno.tools.mcp
import agno.tools.mcp_toolbox
import pytest

import toolcrib.agno
from tests.server.serving import running
from toolcrib import MCPServer, MCPToolbox, MCPTools, ToolError


@pytest.fixture
async def url(lab):
    async with running(MCPServer("test", toolkits=[lab.toolkit(toolsets="write", require_confirmation=True)])) as url:
        yield url


@pytest.mark.parametrize("kind", [MCPTools, MCPToolbox])
async def test_handler_decides_on_the_callers_loop_with_its_context(url, era, notes, kind):
    async def handler(question, context):
        asked.append((question.message.splitlines()[0], asyncio.get_running_loop()))
        return {"yes": True, "no": False, "silent": None, "in words": {"action": "decline"}}[context]

    asked = []
    async with kind(url=url, protocol_mode=era, elicitation_handler=handler) as tools:
        assert (await tools.call("insert", {"note": "a"}, context="yes")).rows == [{"note": "a"}]
        for context in ("no", "silent", "in words", "raises"):
            with pytest.raises(ToolError, match="did not approve"):
                await tools.call("insert", {"note": "b"}, context=context)
    assert (notes(), asked) == (["a"], [("Allow this call to insert?", asyncio.get_running_loop())] * 5)


async def test_overlapping_users_are_each_asked_about_their_own_call(url, notes):
    async with MCPTools(url=url, protocol_mode="auto", elicitation_handler=lambda q, user: user in q.message) as tools:
        await asyncio.gather(*(tools.call("insert", {"note": f"u{n}"}, context=f"u{n}") for n in range(5)))
    assert len(notes()) == 5


async def test_agnos_form_of_handler(url, notes):
    def handler(message, response_type, params, context, run_context=None):
        asked.append((message[:5], response_type, run_context))
        return {}

    asked = []
    async with toolcrib.agno.MCPTools(url=url, elicitation_handler=handler) as tools:
        await tools.toolkit.call("insert", {"note": "a"}, context="run")
    assert (notes(), asked) == (["a"], [("Allow", None, "run")])


@pytest.mark.parametrize("kind", ["MCPTools", "MCPToolbox"])
def test_every_option_of_agnos_is_taken_or_refused_with_an_alternative(kind):
    classes = [agno.tools.Toolkit, agno.tools.mcp.MCPTools, agno.tools.mcp_toolbox.MCPToolbox]
    theirs = [inspect.signature(each).parameters.values() for each in classes[: 2 + (kind == "MCPToolbox")]]
    defaults = {p.name: p.default for each in theirs for p in each if p.kind is not p.VAR_KEYWORD}
    ours = getattr(toolcrib.agno, kind)
    ours(**defaults | {"url": "http://127.0.0.1:1"})
    for name in {"enable_tasks", "task_timeout_seconds", "pause_on_elicitation", "timeout", "tools"} & defaults.keys():
        with pytest.raises(ValueError, match=rf"has no {name}\. \w+"):
            ours(url="http://127.0.0.1:1", **{name: 1})
