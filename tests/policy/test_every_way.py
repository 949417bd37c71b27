"""Each option through each way in: what the model was sent, and what the database holds."""

from dataclasses import dataclass, field

import pytest

from tests.adapters.drivers import DRIVERS
from tests.policy.conftest import SUPPORT
from tests.policy.ways import WAYS, play, user_of
from toolcrib import MCPClient
from toolcrib.middleware import audit, budget

EVERY = {tool["name"] for tool in SUPPORT}
CUSTOMER, PURGE = ("customer", {}), ("purge", {})


def refund(amount):
    return "refund", {"amount": amount}


def is_large(call):
    return call.arguments["amount"] > 100


def admins_write(user):
    return {"visible": lambda tool, context: tool.read_only or user(context) == "admin"}


@dataclass
class Case:
    options: object  # A function of the way's `user` and the lock file.
    calls: list
    notes: list = field(default_factory=list)
    asked: list = field(default_factory=list)
    replies: list = field(default_factory=list)
    withheld: set = field(default_factory=set)
    secrets: list = field(default_factory=list)
    user: str = "alice"
    approve: bool = False


CASES = {
    "small refund": Case(lambda *_: {"require_confirmation": {"refund": is_large}}, [refund(5)], ["5"], approve=True),
    "large refund, approved": Case(
        lambda *_: {"require_confirmation": {"refund": is_large}}, [refund("500")], ["500"], ["refund"], approve=True
    ),
    "large refund, rejected": Case(lambda *_: {"require_confirmation": is_large}, [refund(500)], [], ["refund"]),
    "predicate that raises": Case(lambda *_: {"require_confirmation": is_large}, [PURGE], [], ["purge"]),
    "exception to writes": Case(
        lambda *_: {"require_confirmation": {"writes": True, "refund": False}}, [refund(1), PURGE], ["1"], ["purge"]
    ),
    "hidden columns": Case(
        lambda *_: {"hide_columns": ["email", "CARD"]},
        [CUSTOMER, refund(1), ("miscast", {})],
        ["1"],
        replies=['{"name":"Ana","profile":{"tier":1}}', '{"note":"1"}', "invalid input syntax for type integer"],
        secrets=["ana@x.test", "4242"],
    ),
    "guest's tools": Case(
        lambda user, _: admins_write(user), [CUSTOMER, PURGE], withheld={"refund", "purge", "by-state"}
    ),
    "admin's tools": Case(lambda user, _: admins_write(user), [PURGE], ["purged"], user="admin"),
    "visible that raises": Case(
        lambda *_: {"visible": lambda tool, context: tool.name != "purge" or 1 / 0}, [PURGE], withheld={"purge"}
    ),
    "overrides": Case(
        lambda *_: {
            "overrides": {"by-state": {"read_only": True, "parameters": {"state": {"enum": ["open"]}}}},
            "read_only": True,
        },
        [("by-state", {"state": "open"}), ("by-state", {"state": "shut"})],
        replies=['{"state":"open"}', "is not one of ["],
        withheld={"refund", "purge"},
    ),
    "lock": Case(lambda _, lock: {"lock": lock}, [refund(1), PURGE], ["1"], withheld={"purge"}),
    "lookalike": Case(
        lambda user, _: {"bound_params": {"tenant_id": user}},
        [("orders", {}), ("invoices", {"tenantId": "globex"})],
        replies=['{"tenant":"alice"}'],
        withheld={"invoices"},
        secrets=['"tenant":"globex"'],
    ),
    "allowed lookalike": Case(
        lambda user, _: {"bound_params": {"tenant_id": user}, "unbound_params": "tenantId"},
        [("invoices", {"tenantId": "globex"})],
        replies=['{"tenant":"globex"}'],
    ),
    "budget": Case(
        lambda *_: {"middleware": [budget(calls=3, writes=1)]},
        [refund(1), refund(2), CUSTOMER, CUSTOMER],
        ["1"],
        replies=["note", "Make no more writes", "Ana", "Make no more calls"],
    ),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", CASES)
async def test_option(support, model, issuer, notes, way, name):
    case, records = CASES[name], []
    options = case.options(user_of(way), support.lock)
    options["middleware"] = [audit(records.append, user=user_of(way)), *options.get("middleware", ())]
    run = play(way, support.url, options, case.user, case.calls, model=model, issuer=issuer, approve=case.approve)
    if way in DRIVERS and (refused := options.keys() & DRIVERS[way].refuses):
        with pytest.raises(ValueError, match=refused.pop()):
            await run
        return
    seen = await run
    only_a_flag = way.startswith("agno") and name == "small refund"
    assert (seen.offered.keys(), notes()) == (EVERY - case.withheld, case.notes)
    assert seen.asked == (["refund"] if only_a_flag else case.asked)
    assert all(wanted in reply for wanted, reply in zip(case.replies, seen.replies[: len(case.replies)], strict=True))
    assert not any(secret in seen.everything + repr(seen.replies) for secret in case.secrets)
    done = [record for record in records if record["outcome"] == "ok" and record["tool"] in ("refund", "purge")]
    assert [record["user"] for record in done] == [case.user] * len(case.notes)
    assert len({record["run"] for record in records}) <= 1
    if name == "overrides":
        assert seen.offered["by-state"]["properties"]["state"]["enum"] == ["open"]


@pytest.mark.parametrize("way", [way for way in WAYS if "gateway" in way or way in DRIVERS])
async def test_rejection_stands_though_the_predicate_has_changed_its_mind(support, model, issuer, notes, way):
    answers = iter([True])
    options = {"require_confirmation": lambda call: next(answers, False)}
    seen = await play(way, support.url, options, "alice", [PURGE], model=model, issuer=issuer)
    assert (seen.asked, notes()) == (["purge"], [])


@pytest.mark.parametrize(("framework", "option"), [(k, option) for k, v in DRIVERS.items() for option in v.refuses])
async def test_option_of_a_clients_server_is_refused_too(support, model, framework, option):
    driver = DRIVERS[framework](model.url)
    async with MCPClient({"db": support.toolkit(**{option: lambda tool, context: True})}) as client:
        with pytest.raises(ValueError, match=option):
            driver.agent(client)
    await driver.close()


async def test_agno_factory_that_would_be_cached_fails_the_run(support, model):
    driver = DRIVERS["agno-factory"](model.url)
    agent = driver.agent(support.toolkit(visible=lambda tool, context: True))
    agent.cache_callables = True
    assert ("cache_callables=False" in (await driver.run(agent, "Hello.")).text, model.requests) == (True, [])
    await driver.close()
