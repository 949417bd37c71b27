import asyncio
import json
import sys
import threading
from datetime import date
from decimal import Decimal
from functools import partial, wraps
from typing import Annotated, Literal

import mcp_types as types
import pytest
from mcp import MCPError
from pydantic import BaseModel, Field, field_validator

from tests.server.serving import answer, complaint, names, served
from tests.support.sample_server import PIXEL
from toolcrib import ArgumentError, ConnectError, MCPServer, MCPTools
from toolcrib.server import Context

IMAGE = types.ImageContent(data=PIXEL, mime_type="image/png")


class Guest(BaseModel):
    name: str

    @field_validator("name")
    @classmethod
    def not_blank(cls, name):
        if not name.strip():
            raise ValueError("is blank")
        return name


def quote(
    guest: Guest,
    day: date,
    nights: Annotated[int, Field(gt=0, description="How long.")] = 1,
    room: Literal["single", "double"] = Field("single", description="Which kind."),
):
    """Price a stay."""
    return f"{guest.name} {day:%A} {nights} {room}"


STAY = {"guest": {"name": "Zoë"}, "day": "2030-01-01"}


async def test_signature_and_docstring_describe_the_tool():
    server = MCPServer("shop", version="1.2", instructions="Be brief.").add_tool("quote", quote, read_only=True)
    async with served(server) as client:
        (tool,) = (await client.list_tools()).tools
        assert (client.server_info.name, client.server_info.version, client.instructions) == (
            "shop",
            "1.2",
            "Be brief.",
        )
    assert (tool.description, tool.annotations.read_only_hint) == ("Price a stay.", True)
    assert tool.input_schema["required"] == ["guest", "day"]
    assert tool.input_schema["properties"]["nights"]["description"] == "How long."
    assert tool.input_schema["properties"]["room"]["description"] == "Which kind."


async def test_arguments_arrive_as_their_types_and_null_means_the_default(era):
    async with served(era=era, tools=[quote]) as client:
        assert await answer(client, "quote", STAY | {"nights": None}) == "Zoë Tuesday 1 single"


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"guest": {"name": "a"}}, "'day' is a required property"),
        (STAY | {"night": 2}, "no parameter 'night'. Did you mean 'nights'?"),
        (STAY | {"nights": True}, "nights: True is not of type 'integer'"),
        (STAY | {"nights": 0}, "nights: 0 is less than"),
        (STAY | {"day": "soon"}, "day: Input should be a valid date"),
        (STAY | {"guest": {"name": " "}}, "guest.name: Value error, is blank"),
        (STAY | {"room": "x" * 100_000}, "is not one of ['single', 'double']"),
    ],
)
async def test_bad_arguments_are_refused_briefly_by_name(arguments, problem):
    async with served(tools=[quote]) as client:
        text = await complaint(client, "quote", arguments)
    assert problem in text
    assert len(text) < 500


async def test_awkward_names_and_json_like_strings_arrive_unchanged():
    async def odd(json: str, model_config: str, _id: str, context: str | None, self):
        return [json, model_config, _id, context, self]

    given = {"json": "[1]", "model_config": "true", "_id": "1", "context": "null", "self": "{}"}
    async with served(tools=[odd]) as client:
        assert json.loads(await answer(client, "odd", given)) == list(given.values())


async def test_keywords_of_a_partial_are_neither_shown_nor_settable():
    def fetch(item: str, key: str):
        return item + key

    async with served(tools={"fetch": partial(fetch, key="s3cret")}) as client:
        assert "s3cret" not in str(await client.list_tools())
        assert "no parameter 'key'" in await complaint(client, "fetch", {"item": "a", "key": "mine"})
        assert await answer(client, "fetch", {"item": "a"}) == "as3cret"


async def test_methods_callable_objects_and_wrapped_coroutines_are_tools():
    class Counter:
        async def __call__(self, n: "int"):  # noqa: UP037
            return n + 1

    method = Counter().__call__
    tools = {"object": Counter(), "method": method, "wrapped": wraps(method)(lambda **given: method(**given))}
    async with served(tools=tools) as client:
        assert [await answer(client, name, {"n": 1}) for name in tools] == ["2", "2", "2"]


async def test_context_parameter_is_filled_and_hidden(era):
    def me(caller: Context):
        return caller.headers["X-User"]

    async with served(era=era, headers={"x-user": "ana"}, tools=[me]) as client:
        assert await answer(client, "me") == "ana"
        assert "no parameter 'caller'" in await complaint(client, "me", {"caller": {}})


@pytest.mark.parametrize(
    ("value", "content"),
    [
        (None, ["Success. The tool returned no text."]),
        ([], ["[]"]),
        (False, ["false"]),
        ({"n": 2**53 + 1, "price": Decimal("1.10")}, ['{"n":9007199254740993,"price":"1.10"}']),
        (Guest(name="Zoë"), ['{"name":"Zoë"}']),
        (["A dot.", IMAGE], ["A dot.", IMAGE]),
        (types.CallToolResult(content=[IMAGE]), [IMAGE]),
    ],
)
async def test_return_values_become_content(value, content):
    async with served(tools={"give": lambda: value}) as client:
        result = await client.call_tool("give")
    assert not result.is_error
    assert [getattr(block, "text", block) for block in result.content] == content


def raising(error):
    def fail():
        raise error

    return fail


@pytest.mark.parametrize(
    "function",
    [
        raising(RuntimeError("s3cret")),
        raising(MCPError(-32000, "s3cret")),
        raising(ConnectError("s3cret")),
        raising(StopIteration("s3cret")),
        lambda: sys.exit("s3cret"),
        lambda: "s3cret\ud800",
        lambda: object(),
    ],
)
async def test_failure_is_logged_and_not_shown_to_the_client(function, caplog):
    async with served(tools={"fail": function, "fine": lambda: "fine"}) as client:
        text = await complaint(client, "fail")
        assert await answer(client, "fine") == "fine"
    assert text == "The tool failed on the server. It may have done part of its work."
    assert "Traceback" in caplog.text


async def test_argument_error_speaks_to_the_client():
    async with served(tools={"book": raising(ArgumentError("That date has passed."))}) as client:
        assert await complaint(client, "book") == "Error: That date has passed."


async def test_blocked_sync_function_holds_up_no_other_call():
    entered, released = threading.Event(), threading.Event()
    tools = {"wait": lambda: entered.set() or released.wait(10), "release": lambda: entered.wait(10) and released.set()}
    async with served(tools=tools) as client:
        waited, _ = await asyncio.gather(answer(client, "wait"), answer(client, "release"))
    assert waited == "true"


async def test_tool_added_while_serving_is_offered():
    server = MCPServer("test")
    async with served(server) as client:
        assert await names(client) == []
        server.add_tool("late", lambda: "here")
        assert await answer(client, "late") == "here"


async def test_prompts_are_listed_and_rendered(era):
    def plan(city: str, days: int = 2):
        """Plan a trip."""
        return [f"{days + 1} days in {city}", IMAGE, {"role": "assistant", "content": "Gladly."}]

    async with served(era=era, prompts={"plan": plan, "rules": "No {pets}."}) as client:
        listed = (await client.list_prompts()).prompts[0]
        messages = (await client.get_prompt("plan", {"city": "Bern", "days": "3"})).messages
        fixed = (await client.get_prompt("rules")).messages
    assert listed.description == "Plan a trip."
    assert [(argument.name, argument.required) for argument in listed.arguments] == [("city", True), ("days", False)]
    assert [(m.role, getattr(m.content, "text", m.content)) for m in messages + fixed] == [
        ("user", "4 days in Bern"),
        ("user", IMAGE),
        ("assistant", "Gladly."),
        ("user", "No {pets}."),
    ]


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("gret", {}, "Did you mean 'greet'"),
        ("greet", {}, "who: Field required"),
        ("greet", {"who": "a", "how": "b"}, "how: Extra inputs"),
        ("broken", {}, "^The prompt failed on the server.$"),
    ],
)
async def test_prompt_mistakes_are_protocol_errors(name, arguments, message):
    async with served(prompts={"greet": lambda who: who, "broken": raising(KeyError("s3cret"))}) as client:
        with pytest.raises(MCPError, match=message):
            await client.get_prompt(name, arguments)


def takes_a_lock(lock: threading.Event): ...


def yields():
    yield


@pytest.mark.parametrize(
    ("stock", "message"),
    [
        ({"tools": [quote], "agents": {"quote": quote}}, "already has a tool, agent or workflow named 'quote'"),
        ({"prompts": [quote, quote]}, "already has a prompt"),
        ({"tools": {"a b": quote}}, "'a b' is not a legal name"),
        ({"tools": [lambda: 1]}, "has no name"),
        ({"tools": quote}, "tools takes a list"),
        ({"tools": {"a": 1}}, "must be a function"),
        ({"tools": {"a": lambda *rest: 1}}, r"by name, which '\*rest' does not"),
        ({"tools": [takes_a_lock]}, "types that JSON can carry"),
        ({"tools": [yields]}, "not yield it"),
        ({"tools": [MCPTools("unused")]}, "Pass it in toolkits"),
        ({"toolkits": [quote]}, "but got builtins.function"),
        ({"toolkits": [MCPTools("unused")] * 2}, "already serves"),
        ({"agents": {"a": object()}}, "must be Agno's, or a function"),
    ],
)
def test_mistakes_in_the_stock_are_value_errors(stock, message):
    with pytest.raises(ValueError, match=message):
        MCPServer("test", **stock)
