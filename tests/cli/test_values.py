import pytest

from toolcrib._cli.input import typed

DEFINITIONS = {"Level": {"type": "integer"}, "Loop": {"anyOf": [{"$ref": "#/$defs/Loop"}]}}


@pytest.mark.parametrize(
    ("parameter", "text", "value"),
    [
        ({"type": "boolean"}, "false", False),
        ({"anyOf": [{"type": "integer"}, {"type": "null"}]}, "5", 5),
        ({"anyOf": [{"type": "integer"}, {"type": "null"}]}, "null", None),
        ({"type": ["integer", "string"]}, "5", "5"),
        ({"$ref": "#/$defs/Level"}, "5", 5),
        ({"$ref": "#/$defs/Loop"}, "5", "5"),
        (True, "5", "5"),
    ],
)
def test_other_servers_schemas_give_the_type(parameter, text, value):
    name, read = typed("x", text, {"properties": {"x": parameter}, "$defs": DEFINITIONS})
    assert (name, read, type(read)) == ("x", value, type(value))
