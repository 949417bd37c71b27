"""Arguments as models write them."""

from pathlib import PurePosixPath

import pytest

from toolcrib import ArgumentError, ToolError
from toolcrib._core.schema import as_sent


def sent(kind, value, required=False, **more):
    schema = {"properties": {"x": {"type": kind, **more}}, "required": ["x"] * required}
    return as_sent("tool", schema, {"x": value}).get("x", "left out")


@pytest.mark.parametrize(
    ("kind", "written", "meant"),
    [
        *[("integer", written, 7) for written in ("7", " 7\n", "7.0", 7.0)],
        ("integer", "-9007199254740993", -9007199254740993),
        *[("number", *pair) for pair in [("1.5", 1.5), ("1e3", 1000.0), (2, 2), ("9007199254740993", 2**53 + 1)]],
        *[("boolean", *pair) for pair in [("True", True), ("false", False)]],
        *[(kind, text, "left out") for kind in ("integer", "boolean", "array") for text in ("", "null", "None")],
        (["integer", "null"], "null", None),
        *[("string", text, text) for text in ("", "null", "None", "007", "[1]")],
        (["integer", "string"], "7", "7"),
        ("string", 12345, "12345"),
        ("array", "[1, 2]", [1, 2]),
        ("object", '{"a": null}', {"a": None}),
    ],
)
def test_value_is_read_as_the_one_thing_that_it_can_mean(kind, written, meant):
    assert (read := sent(kind, written), type(read)) == (meant, type(meant))


@pytest.mark.parametrize(
    ("kind", "written"),
    [
        *[("integer", written) for written in ("seven", "7.5", "1,000", "9007199254740993.0", True, "", "[7]")],
        *[
            ("number", "nan"),
            ("number", "inf"),
            ("boolean", "maybe"),
            ("string", True),
            ("array", "{}"),
            ("array", "["),
        ],
    ],
)
def test_anything_else_is_left_for_the_server_to_refuse(kind, written):
    assert sent(kind, written, required=True) is written


def test_items_are_read_too():
    assert sent("array", ["1", 2.0], items={"type": "integer"}) == [1, 2]


@pytest.mark.parametrize(
    ("kind", "written", "advice"), [("string", 1.10, "quotes"), ("integer", 9007199254740993.0, "digits")]
)
def test_value_that_may_have_lost_something_is_refused_by_name(kind, written, advice):
    with pytest.raises(ArgumentError, match=f"'x' for 'tool'.*{advice}"):
        sent(kind, written)


async def test_through_the_server(lab):
    async with lab.toolkit(toolsets="read", bound_params={"note": PurePosixPath("/a/b")}) as toolbox:
        assert len((await toolbox.call("rows", {"n": "7"})).rows) == 7
        assert (await toolbox.call("echo", {"guest": 12345})).rows == [{"guest": "12345", "note": "/a/b"}]
        with pytest.raises(ToolError, match='"n"'):
            await toolbox.call("rows", {"n": "seven"})
