import asyncio
import functools
import operator
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from types import SimpleNamespace

import pydantic
import pytest

from toolcrib import AuthError

current = ContextVar("current")


async def look_up(context):
    return context.user


class Directory:
    async def __call__(self, context):
        return context.user


@pytest.mark.parametrize(
    "provider",
    [
        "ada",
        pydantic.SecretStr("ada"),
        lambda: "ada",
        lambda context: context.user,
        lambda context=None: context.user,
        lambda name="ada": name,
        lambda context: look_up(context),
        look_up,
        Directory(),
        current.get,
        operator.attrgetter("user"),
        functools.partial(lambda key, context: getattr(context, key), "user"),
    ],
)
async def test_every_form_of_provider_works(lab, provider):
    token, context = current.set("ada"), SimpleNamespace(user="ada")
    async with lab.toolkit(toolsets="read", bound_params={"guest": provider}) as toolbox:
        results = [await toolbox.call("echo", context=context), toolbox.call_sync("echo", context=context)]
    current.reset(token)
    assert [result.rows[0]["guest"] for result in results] == ["ada", "ada"]


async def test_slow_provider_does_not_hold_up_other_users(lab):
    """It is instant for many calls first, as a provider with a cached token is."""
    released = threading.Event()

    def guest(user):
        if user == "slow":
            assert released.wait(20)
        return user

    async with lab.toolkit(toolsets="read", bound_params={"guest": guest}) as toolbox:
        for _ in range(20):
            await toolbox.call("echo", context="quick")
        slow = [asyncio.create_task(toolbox.call("echo", context="slow")) for _ in range(40)]
        await asyncio.sleep(0.01)
        await toolbox.call("echo", context="quick")
        released.set()
        assert {result.rows[0]["guest"] for result in await asyncio.gather(*slow)} == {"slow"}


async def test_slow_miss_behind_a_cached_property_does_not_hold_up_other_users(lab):
    started, released = threading.Event(), threading.Event()

    class Request:
        @functools.cached_property
        def name(self):
            started.set()
            assert released.wait(20)
            return "slow"

    hit = Request()
    hit.name = "quick"
    async with lab.toolkit(toolsets="read", bound_params={"guest": lambda request: request.name}) as toolbox:
        await toolbox.call("echo", context=hit)
        miss = asyncio.create_task(toolbox.call("echo", context=Request()))
        await asyncio.to_thread(started.wait, 20)
        assert (await toolbox.call("echo", context=hit)).rows[0]["guest"] == "quick"
        released.set()
        assert (await miss).rows[0]["guest"] == "slow"


async def test_hung_providers_do_not_hold_up_another_toolkit(lab):
    released = threading.Event()
    hung = lab.toolkit(toolsets="read", bound_params={"guest": lambda: str(released.wait(20))})
    async with hung, lab.toolkit(toolsets="read", bound_params={"guest": lambda: "ada"}, timeout_seconds=5) as other:
        calls = [asyncio.create_task(hung.call("echo")) for _ in range(300)]
        await asyncio.sleep(0.05)
        assert (await other.call("echo")).rows[0]["guest"] == "ada"
        released.set()
        await asyncio.gather(*calls)


async def test_sync_providers_share_one_hop_and_others_take_none(lab, monkeypatch):
    jobs, submit = [], ThreadPoolExecutor.submit
    monkeypatch.setattr(ThreadPoolExecutor, "submit", lambda *job: jobs.append(job) or submit(*job))
    for provider, hops in [(lambda context: context.user, 1), (look_up, 0), (Directory(), 0), ("ada", 0)]:
        async with lab.toolkit(toolsets="read", bound_params={"guest": provider, "note": provider}) as toolbox:
            jobs.clear()
            result = await toolbox.call("echo", context=SimpleNamespace(user="ada"))
        assert (result.rows, len(jobs)) == ([{"guest": "ada", "note": "ada"}], hops)


async def test_provider_is_under_the_deadline(lab):
    async def forever():
        await asyncio.Event().wait()

    options = {"bound_params": {"guest": forever}, "timeout_seconds": 0.05, "connect_timeout_seconds": 20}
    async with lab.toolkit(toolsets="read", **options) as toolbox:
        with pytest.raises(AuthError, match="a provider took more than"):
            await toolbox.call("echo")


async def test_failure_names_the_place_and_a_forgotten_context(lab, caplog):
    async with lab.toolkit(toolsets="read", bound_params={"guest": lambda context: context.user}) as toolbox:
        with pytest.raises(AuthError, match=r"raised AttributeError at test_providers.py:\d+.*context was None"):
            await toolbox.call("echo")
    assert "bound_params['guest']" in caplog.text
