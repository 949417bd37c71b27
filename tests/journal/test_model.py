"""Retries, resumes, lost replies and intended repeats, in any order, against a count of what should be written."""

import asyncio
from collections import Counter
from uuid import uuid4

import pytest
import sqlalchemy as sa
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from toolcrib import AuthError, OutcomeUnknownError, Position, RefusedError

STEP = st.tuples(
    st.integers(0, 1),  # Which of two runs takes the step.
    st.sampled_from(["write", "write", "write", "retry", "resume", "rerun"]),
    st.integers(0, 1),  # In which worker.
    st.sampled_from([None, None, "bad-gateway", 401]),
)


class Run:
    """A run that means to make its plan's writes in order. Each attempt starts from the top of that plan."""

    def __init__(self, plan):
        self.id, self.plan = uuid4().hex, plan
        self.attempts = [[]]  # The calls that each has had answered.
        self.reached = 0  # The model of the truth: the furthest point that any attempt's request got to.

    async def step(self, kind, toolbox, proxy, fault):
        if kind == "retry":
            self.attempts.append([])
        elif kind == "resume":  # An earlier attempt is still going, and now it takes a step.
            self.attempts.append(self.attempts.pop(0))
        calls = self.attempts[-1]
        if kind == "rerun" and calls:  # The framework runs its last call again.
            index, call = len(calls) - 1, calls[-1]
        elif len(calls) < len(self.plan):
            index, call = len(calls), uuid4().hex
        else:
            return
        is_new, sent = index == self.reached, len(proxy.calls)
        proxy.faults = [fault]
        position = Position(self.id, str(id(calls)), call)
        try:
            result = await toolbox.call("insert", {"note": f"{self.id} {self.plan[index]}"}, position=position)
            assert result.replayed != is_new
            assert result.rows == [{"note": f"{self.id} {self.plan[index]}"}]
        except AuthError:
            assert is_new
            return
        except OutcomeUnknownError:
            assert fault or not is_new
        except RefusedError:
            pytest.fail("A write that follows the plan was held.")
        assert len(proxy.calls) - sent == is_new
        calls[index:] = [call]
        self.reached += is_new


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(plan=st.lists(st.sampled_from("ab"), min_size=2, max_size=5), steps=st.lists(STEP, min_size=8, max_size=25))
def test_each_intended_write_is_made_once(lab, proxy, journal, notes, plan, steps):
    async def play():
        # Two spellings of one URL are two stores, as in two workers.
        one, other = (
            lab.toolkit(url=proxy.url, toolsets="write", journal=j) for j in (journal, journal and sa.make_url(journal))
        )
        async with one, other:
            for run, kind, worker, fault in steps:
                await runs[run].step(kind, (one, other)[worker], proxy, fault)

    runs, before = [Run(plan), Run(plan)], Counter(notes())
    asyncio.run(play())
    assert Counter(notes()) - before == Counter(f"{run.id} {note}" for run in runs for note in plan[: run.reached])
