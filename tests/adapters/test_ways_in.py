"""No way into a toolkit goes round its middleware."""

from dataclasses import replace

import pytest
from agno.agent import Agent

import toolcrib.agno
from tests.adapters.drivers import DRIVERS
from tests.server.serving import served
from tests.support.model import script
from toolcrib import MCPClient, MCPToolbox, RefusedError, ToolcribError

CALLS = [("insert", {"note": "quiet"}), ("insert", {"note": "forbidden"})]


async def from_code(call):
    texts = []
    for name, arguments in CALLS:
        try:
            texts.append((await call(name, arguments)).text)
        except ToolcribError as error:
            texts.append(error.for_model)
    return texts


async def replies(way, url, middleware, model):
    toolbox = MCPToolbox(url, "write", middleware=middleware if way != "client's own" else None)
    driver = DRIVERS.get(way, DRIVERS["agno"])(model.url)
    async with toolbox:
        match way:
            case "code":
                return await from_code(toolbox.call)
            case "load_tool" | "load_toolset":
                tool = (
                    await toolbox.load_tool("insert")
                    if way == "load_tool"
                    else (await toolbox.load_toolset("write"))[0]
                )
                return await from_code(lambda name, arguments: tool.call(arguments))
            case "client" | "client's own":
                async with MCPClient({"db": toolbox}, middleware=middleware if way != "client" else None) as client:
                    return await from_code(client.call)
            case "gateway":
                async with served(toolkits=[toolbox]) as client:
                    return [(await client.call_tool(*call)).content[0].text for call in CALLS]
            case "agno's load_toolset":
                functions = await toolcrib.agno.MCPToolbox(url, middleware=middleware).load_toolset("write")
                await driver.run(Agent(model=driver.agent(toolbox).model, tools=functions), script(*CALLS))
            case _:
                await driver.run(driver.agent(toolbox), script(*CALLS))
    await driver.close()
    return model.tool_replies


@pytest.mark.parametrize(
    "way", ["code", "load_tool", "load_toolset", "client", "client's own", "gateway", "agno's load_toolset", *DRIVERS]
)
async def test_middleware_sees_changes_and_refuses_a_call(lab, model, notes, way):
    seen = []

    async def middleware(call, run):
        seen.append((call.tool.original_name, call.arguments))
        if call.arguments["note"] == "forbidden":
            raise RefusedError("That word is not allowed.")
        result = await run(replace(call, arguments={"note": call.arguments["note"].upper()}))
        return result.with_rows([{"stored": row["note"]} for row in result.rows])

    changed, refused = await replies(way, lab.url, [middleware], model)
    assert (seen, notes()) == (CALLS, ["QUIET"])
    assert (changed, "Error: That word is not allowed." in refused) == ('{"stored":"QUIET"}', True)
