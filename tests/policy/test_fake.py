from decimal import Decimal

import pytest

from tests.policy.test_lock import VERSION_1
from toolcrib import ArgumentError, OutcomeUnknownError, SelectionError, ToolError
from toolcrib.testing import FakeToolbox


async def test_it_offers_and_answers_as_the_real_one_does(lab, issuer):
    options = {"toolsets": ["secure", "private"], "secure_params": {"tenant": "t"}, "hide_columns": "name"}
    options |= {"auth_token_getters": {"login": issuer.token("ana")}, "bound_params": {"guest": "ana"}}
    rows = [{"id": n, "name": f"row {n}"} for n in (1, 2)]
    async with lab.toolkit(**options) as real, FakeToolbox(VERSION_1, {"rows": rows}, **options) as fake:
        for tools in ("functions", "withheld"):
            shown = [{n: t.parameters["properties"] for n, t in getattr(each, tools).items()} for each in (real, fake)]
            assert shown[0] == shown[1]
        results = [await each.call("rows", {"n": "2"}) for each in (real, fake)]
        assert (results[0].text, results[0].rows) == (results[1].text, results[1].rows)
        for each in (real, fake):
            with pytest.raises(ToolError, match='parameter "n" is required'):
                await each.call("rows")


async def test_results_and_calls():
    async def echo(arguments):
        return [{"price": Decimal("1.10"), **arguments}]

    results = {"echo": echo, "rows": OutcomeUnknownError, "tenant": ToolError("No such q.")}
    fake = FakeToolbox(
        VERSION_1, results, secure_params={"tenant": "acme", "pin": 1}, bound_params={"guest": str.upper}
    )
    assert (await fake.call("echo", context="ana")).text == '{"price":1.10,"guest":"ANA"}'
    with pytest.raises(ArgumentError):
        await fake.call("echo", {"guest": "bob"})
    with pytest.raises(OutcomeUnknownError):
        await fake.call("rows", {"n": 1})
    with pytest.raises(ToolError, match="No such q"):
        await fake.call("tenant", {"q": "x"})
    with pytest.raises(ToolError, match="has no result for this tool"):
        await fake.call("pin")
    assert fake.calls[:3] == [("echo", {"guest": "ANA"}), ("rows", {"n": 1}), ("tenant", {"q": "x", "tenant": "acme"})]


async def test_misspelt_names():
    with pytest.raises(ValueError, match="Did you mean 'echo'"):
        FakeToolbox(VERSION_1, {"ecoh": []})
    with pytest.raises(SelectionError, match="Did you mean 'secure'"):
        await FakeToolbox(VERSION_1, toolsets="secur").connect()
