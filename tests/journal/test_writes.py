"""Which writes are sent, with each kind of journal."""

import asyncio
from datetime import datetime
from itertools import count
from uuid import uuid4

import httpx2
import jwt
import pytest

from tests.support import lab as labs
from tests.support.background import wait_until
from toolcrib import (
    ArgumentError,
    AuthError,
    MCPClient,
    MCPTools,
    OutcomeUnknownError,
    Position,
    RefusedError,
    ToolError,
)

X, Y = {"note": "x"}, {"note": "y"}

in_memory = pytest.mark.parametrize("journal", [None])

KEY = jwt.Key.load("k" * 32, "HS256")


async def test_repeat_in_a_later_attempt_gets_the_recorded_result(toolbox, attempt, notes):
    first, second = [await toolbox.call("insert", X, **attempt(number)) for number in (1, 2)]
    assert (first.replayed, second.replayed) == (False, True)
    assert (second.rows, second.text, notes()) == ([X], first.text, ["x"])


async def test_repeat_waits_for_the_write_in_flight(toolbox, attempt, notes):
    results = await asyncio.gather(*(toolbox.call("slow-insert", {"seconds": 0.2}, **attempt(n)) for n in range(8)))
    assert (sum(result.replayed for result in results), notes()) == (7, ["slow"])


async def test_different_write_in_a_retry_is_held_once(toolbox, attempt, notes):
    await toolbox.call("insert", X, **attempt(1))
    with pytest.raises(RefusedError) as held:
        await toolbox.call("insert", Y, **attempt(2))
    assert ('- {"note":"x"}: done' in held.value.for_model, notes()) == (True, ["x"])
    await toolbox.call("insert", Y, **attempt(2))
    assert notes() == ["x", "y"]


async def test_write_with_an_unknown_outcome_is_repeated_only_after_a_read(toolbox, proxy, attempt, notes):
    proxy.faults = ["bad-gateway"]
    with pytest.raises(OutcomeUnknownError):
        await toolbox.call("insert", X, **attempt(1))
    with pytest.raises(RefusedError, match="read the current state first"):
        await toolbox.call("insert", X, **attempt(1))
    with pytest.raises(OutcomeUnknownError, match="not sent again"):
        await toolbox.call("insert", X, **attempt(2))
    assert notes() == ["x"]
    await toolbox.call("rows", {"n": 1}, **attempt(2))
    await toolbox.call("insert", X, **attempt(2))
    assert notes() == ["x", "x"]


async def test_cancelled_write_is_unknown(toolbox, proxy, key):
    write = asyncio.create_task(toolbox.call("slow-insert", {"seconds": 0.2}, idempotency_key=key))
    await asyncio.to_thread(wait_until, lambda: proxy.calls)
    write.cancel()
    await asyncio.wait([write])
    with pytest.raises(OutcomeUnknownError):
        await toolbox.call("slow-insert", {"seconds": 0.2}, idempotency_key=key)
    assert len(proxy.calls) == 1
    await asyncio.sleep(0.3)  # So that its row is in no later test.


async def test_deliberate_repeats_other_runs_and_code_with_no_key_all_write(toolbox, attempt, notes):
    await asyncio.gather(*(toolbox.call("insert", X, **attempt(1)) for _ in range(20)))
    await toolbox.call("insert", X, position=attempt(1)["position"]._replace(scope=uuid4().hex))
    for _ in range(2):
        await toolbox.call("insert", X)
    assert notes() == ["x"] * 23


async def test_key_makes_a_write_once_and_belongs_to_its_arguments(toolbox, key, notes):
    assert not (await toolbox.call("insert", X, idempotency_key=key)).replayed
    assert (await asyncio.to_thread(toolbox.call_sync, "insert", X, idempotency_key=key)).rows == [X]
    with pytest.raises(ArgumentError, match="other arguments"):
        await toolbox.call("insert", Y, idempotency_key=key)
    await toolbox.call("insert", Y, idempotency_key=key + "b")
    assert notes() == ["x", "y"]


async def test_write_that_surely_did_not_run_is_sent_again(toolbox, proxy, db, key, notes):
    proxy.faults = [401]
    with pytest.raises(AuthError):
        await toolbox.call("insert", X, idempotency_key=key)
    with pytest.raises(ToolError):
        await toolbox.call("insert", {"note": "\0"}, idempotency_key=key)
    assert not (await toolbox.call("insert", X, idempotency_key=key)).replayed
    assert notes() == ["x"]


async def test_idempotent_write_with_an_unknown_outcome_is_sent_again(lab, proxy, journal, key):
    async with lab.toolkit(url=proxy.url, toolsets="query", journal=journal, timeout_seconds=0.5) as toolbox:
        proxy.faults = ["silence"]
        with pytest.raises(OutcomeUnknownError):
            await toolbox.call("touch", idempotency_key=key)
        assert [(await toolbox.call("touch", idempotency_key=key)).replayed for _ in range(2)] == [False, True]


async def test_record_expires(lab, journal, key, notes):
    async with lab.toolkit(toolsets="write", journal=journal, journal_ttl_seconds=0.1) as toolbox:
        for _ in range(2):
            await toolbox.call("insert", X, idempotency_key=key)
            await asyncio.sleep(0.11)
    assert notes() == ["x", "x"]


@in_memory
@pytest.mark.parametrize("bad", ["", " ", 17, "k" * 256])
async def test_bad_key_is_refused(toolbox, proxy, bad):
    with pytest.raises(ArgumentError, match="idempotency_key must be a string"):
        await toolbox.call("insert", X, idempotency_key=bad)
    assert proxy.calls == []


async def test_one_key_serves_each_tool_and_each_server(lab, proxy, journal, key, notes):
    client = MCPClient(journal=journal)
    for name, url in {"a": lab.url, "b": proxy.url}.items():
        client.add_server(name, lab.toolkit(url=url, toolsets="query"))
    async with client:
        for _ in range(2):
            await client.call("a_insert", X, idempotency_key=key)
            await client.call("b_insert", X, idempotency_key=key)
            await client.call("b_slow-insert", {"seconds": 0}, idempotency_key=key)
    assert notes() == ["x", "x", "slow"]


async def test_another_servers_failed_write_is_repeated_only_by_a_model_that_saw_it_fail(sample_http, journal, key):
    def place(attempt, call):
        return {"run_id": key, "position": Position(key, attempt, call)}

    async with MCPTools(url=sample_http, journal=journal) as tools:
        for options in ({"idempotency_key": key}, place("first", "a"), place("first", "b")):
            with pytest.raises(ToolError, match="Timed out"):
                await tools.call("count", {"fail": True}, **options)
        for options in ({"idempotency_key": key}, place("retry", "c")):
            with pytest.raises(OutcomeUnknownError, match="not sent again"):
                await tools.call("count", {"fail": True}, **options)
        assert (await tools.call("count")).rows == [{"count": 4}]


async def test_another_servers_result_is_replayed_whole(sample_http, journal, key):
    async with MCPTools(url=sample_http, journal=journal) as tools:
        first, second = [await tools.call("count", idempotency_key=key) for _ in range(2)]
    assert (second.replayed, second.text, second.structured_content) == (True, first.text, first.structured_content)


async def test_result_too_large_to_keep_still_shows_that_the_write_was_made(lab, key, notes):
    async with lab.toolkit(toolsets="write") as toolbox:
        results = [await toolbox.call("insert", {"note": "x" * 2**20}, idempotency_key=key) for _ in range(2)]
    assert (results[1].text, len(notes())) == ("Success. The result is not available.", 1)


@pytest.fixture(scope="session")
def signed(tmp_path_factory, database_env, issuer):
    statement, login = "INSERT INTO notes VALUES ($1) RETURNING note", [{"name": "login", "field": "email"}]
    entries = [
        labs.auth_service(issuer),
        labs.INSERT,
        labs.tool("sign", statement, labs.param("email", authServices=login), writes=True),
        labs.tool("stamp", statement, labs.param("created_at"), writes=True),
    ]
    with labs.lab(tmp_path_factory.mktemp("signed"), database_env, entries) as lab:
        yield lab


async def test_renewed_token_is_the_same_user_and_another_users_is_not(signed, issuer, journal, attempt, key, notes):
    lifetimes = count(600)
    getters = {"login": lambda user: issuer.token(user, next(lifetimes))}
    async with signed.toolkit(auth_token_getters=getters, journal=journal) as toolbox:
        for number, user in enumerate(["ana", "ana", "bo"]):
            assert (await toolbox.call("sign", context=user, **attempt(number))).rows == [{"note": user}]
            assert (await toolbox.call("sign", context=user, idempotency_key=key)).replayed == (number == 1)
    assert notes() == ["ana", "ana", "bo", "bo"]


async def test_guessed_key_with_a_forged_token_does_not_get_the_result(signed, issuer, journal, key, notes):
    real = issuer.token("ana")
    forged = jwt.encode(jwt.decode(real, options={"verify_signature": False}), KEY)
    async with signed.toolkit(auth_token_getters={"login": lambda token: token}, journal=journal) as toolbox:
        texts = [(await toolbox.call("sign", context=each, idempotency_key=key)).text for each in (real, forged, real)]
    assert (["ana" in text for text in texts], notes()) == ([True, False, True], ["ana"])


async def test_bound_value_is_another_identity_unless_it_is_the_time(signed, key, notes):
    bound = {"note": lambda user: user, "created_at": lambda: datetime.now().isoformat()}
    async with signed.toolkit(include_tools=["insert", "stamp"], bound_params=bound) as toolbox:
        for tool in ("insert", "stamp"):
            for user in ("ana", "ana", "bo"):
                await toolbox.call(tool, context=user, idempotency_key=key)
    assert (notes()[:2], len(notes())) == (["ana", "bo"], 3)


@pytest.mark.parametrize(
    ("header", "rows", "shown"),
    [
        *[(name, 1, True) for name in ("X-Request-Id", "traceparent", "X-Correlation-ID", "Idempotency-Key")],
        *[(name, 2, True) for name in ("X-User-Id", "X-Tenant", "X-Customer-Email")],
        *[(name, 1, False) for name in ("Authorization", "Cookie", "X-User-Token", "X-Whatever")],
    ],
)
async def test_header_that_changes_between_attempts(lab, attempt, notes, header, rows, shown):
    async with lab.toolkit(toolsets="write", headers={header: lambda: uuid4().hex}) as toolbox:
        results = [await toolbox.call("insert", X, **attempt(number)) for number in (1, 2)]
    assert (len(notes()), "note" in results[1].text) == (rows, shown)


async def test_opaque_token_that_differs_learns_nothing_of_the_first_write(lab, attempt, key, notes):
    async with lab.toolkit(toolsets="write", headers={"Authorization": lambda: uuid4().hex}) as toolbox:
        for first, second in [(attempt(1), attempt(2)), [{"idempotency_key": key}] * 2]:
            await toolbox.call("insert", {"note": "secret"}, **first)
            with pytest.raises((RefusedError, ArgumentError)) as refused:
                await toolbox.call("insert", Y, **second)
            assert "secret" not in str(refused.value)
        with pytest.raises(RefusedError, match="another opaque token"):
            await toolbox.call("insert", {"note": "secret"}, idempotency_key=key)
    assert notes() == ["secret"] * 2


async def test_jwt_with_no_subject_may_name_its_user_in_any_claim(lab, key, notes):
    def bearer(user):
        return f"Bearer {jwt.encode({'tenant': 'acme', 'login': user, 'jti': uuid4().hex}, KEY)}"

    async with lab.toolkit(toolsets="write", headers={"Authorization": bearer}) as toolbox:
        assert [(await toolbox.call("insert", X, context="ana", idempotency_key=key)).replayed for _ in "ab"][1]
        with pytest.raises(RefusedError, match="may be another user's"):
            await toolbox.call("insert", X, context="bo", idempotency_key=key)
    assert notes() == ["x"]


async def test_toolkit_with_other_auth_does_not_get_the_result(lab, key):
    ana, bo = (lab.toolkit(toolsets="write", auth=httpx2.BasicAuth(user, "password")) for user in ("ana", "bo"))
    async with ana, bo:
        assert [(await ana.call("insert", X, idempotency_key=key)).rows for _ in "ab"] == [[X], [X]]
        with pytest.raises(RefusedError, match="may be another user's"):
            await bo.call("insert", X, idempotency_key=key)
