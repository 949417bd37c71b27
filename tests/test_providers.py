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


async def test_only_a_provider_that_reads_plain_data_skips_the_thread(lab, monkeypatch):
    class Lazy:
        @property
        def user(self):
            return "ada"

    jobs, submit = [], ThreadPoolExecutor.submit
    async with lab.toolkit(toolsets="read", bound_params={"guest": lambda context: context.user}) as toolbox:
        monkeypatch.setattr(ThreadPoolExecutor, "submit", lambda *job: jobs.append(job) or submit(*job))
        for context, expected in [(SimpleNamespace(user="ada"), 1), (Lazy(), 5)]:
            jobs.clear()
            for _ in range(5):
                await toolbox.call("echo", context=context)
            assert len(jobs) == expected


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
