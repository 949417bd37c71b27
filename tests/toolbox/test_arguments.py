from datetime import date
from decimal import Decimal
from typing import Any
from uuid import UUID

import pytest
from pydantic import RootModel

from tests.support.lab import ODD_NAMES
from toolcrib import ArgumentError, ToolError


async def test_awkward_parameter_names_arrive_exactly(lab, way):
    arguments = {name: f"'{name}' \\ \"é\"\n; --" for name in ODD_NAMES}
    async with lab.toolkit(way, toolsets="odd") as toolbox:
        assert (await toolbox.call("odd-names", arguments)).rows == [arguments]


async def test_arrays_maps_and_defaults_are_intact(lab, way):
    async with lab.toolkit(way, toolsets="odd") as toolbox:
        schema = toolbox.functions["shapes"].parameters
        result = await toolbox.call("shapes", {"list": (1, 2**53), "map": {"a": [None]}, "size": None})
    assert schema["required"] == ["list", "map"]
    assert schema["properties"]["list"]["items"]["type"] == "integer"
    assert schema["properties"]["map"] == {"type": "object", "description": "The map.", "additionalProperties": True}
    assert schema["properties"]["size"]["default"] == 7
    assert result.rows == [{"list": [1, 2**53], "map": {"a": [None]}, "size": 7, "ratio": None}]


async def test_null_for_an_optional_parameter_is_left_out(lab, proxy, http_way):
    async with lab.toolkit(http_way, proxy.url, toolsets="read") as toolbox:
        await toolbox.call("echo", {"guest": "ada", "note": None})
    assert proxy.calls[0].message["params"]["arguments"] == {"guest": "ada"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"szie": 1}, "no parameter 'szie'. Did you mean 'size'"),
        ({"size": 2**53 + 1}, r"'size' .* beyond 2\^53"),
        ({"list": [-(2**53) - 1]}, r"beyond 2\^53"),
        ({"map": {"id": {"deep": 2**60}}}, r"beyond 2\^53"),
        ({"ratio": float("nan")}, "NaN or infinite"),
        ({"ratio": Decimal("0.12345678901234567890123")}, "more digits"),
        ({"map": {"text": "\ud800"}}, "not valid Unicode"),
        ({"map": {"name": b"ada"}}, "is bytes"),
        ({"map": object()}, "no JSON form"),
        ({"map": RootModel[Any](object())}, "no JSON form"),
        ('{"size": 1}', "must be a mapping"),
    ],
)
async def test_argument_that_would_be_mishandled_is_not_sent(lab, proxy, arguments, message):
    async with lab.toolkit(url=proxy.url, toolsets="odd") as toolbox:
        with pytest.raises(ArgumentError, match=message):
            await toolbox.call("shapes", arguments)
    assert proxy.calls == []


async def test_bound_integer_is_not_rounded_to_another_users_id(lab):
    async with lab.toolkit(toolsets="odd", bound_params={"size": 2**53 + 1}) as toolbox:
        with pytest.raises(ArgumentError, match=r"beyond 2\^53"):
            await toolbox.call("shapes", {"list": [], "map": {}})


async def test_python_values_can_be_passed_back(lab, way):
    async with lab.toolkit(way, toolsets=["read", "odd"]) as toolbox:
        echoed = await toolbox.call("echo", {"guest": UUID(int=1), "note": date(2030, 1, 2)})
        priced = await toolbox.call("echo", {"guest": Decimal("1.50")})
        shaped = await toolbox.call("shapes", {"list": [], "map": {}, "ratio": Decimal("1.50")})
    assert echoed.rows == [{"guest": str(UUID(int=1)), "note": "2030-01-02"}]
    assert priced.rows[0]["guest"] == "1.50"
    assert shaped.rows[0]["ratio"] == Decimal("1.5")


async def test_wrong_type_is_the_servers_error(lab, way):
    async with lab.toolkit(way, toolsets="read") as toolbox:
        with pytest.raises(ToolError, match='not type "integer"'):
            await toolbox.call("rows", {"n": "two"})
