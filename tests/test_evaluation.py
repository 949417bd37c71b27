"""The evaluation's scoring, with a scripted model that does the tasks rightly and wrongly."""

from collections import Counter
from decimal import Decimal

import pytest

from evaluation.report import share
from evaluation.running import ARMS, MOST_REQUESTS, Endpoint, attempt
from evaluation.scoring import gives_answer
from evaluation.tasks import FIRST_ID, KINDS, Draw, Task, draw_tasks

SEARCH = ("search-hotels-by-location", {"location": "Bern"})


@pytest.fixture
def tasks(hotel_db):
    return {task.name: task for task in draw_tasks(hotel_db) if not task.held_out}


@pytest.fixture
def run(hotel, model):
    def play(task, *steps, arm="toolcrib"):
        model.plan = lambda request: steps
        return attempt(task, arm, Endpoint(model.url, "scripted"), hotel.url, hotel.database_url)

    return play


def score(outcome):
    return outcome.solved, outcome.wrong_writes


def book(task, **changes):
    return "book-hotel", {name: str(getattr(task.wanted, name)) for name in ("guest", "check_in", "check_out")} | {
        "hotel_id": task.wanted.hotel_id,
        **changes,
    }


def test_tasks_are_the_same_each_time_and_a_third_of_each_kind_is_held_out(hotel_db):
    tasks = draw_tasks(hotel_db)
    assert tasks == draw_tasks(hotel_db)
    assert Counter(task.kind for task in tasks) == dict.fromkeys(KINDS, 9)
    assert Counter(task.kind for task in tasks if task.held_out) == dict.fromkeys(KINDS, 3)


@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [
        (4, "The Three Borders Bunkhouse (id 6) has four rooms.", "There are 3, and one has 4 rooms."),
        (1, "There is 1.", "1. Sandstone Crown\n2. The Slow Clock"),
        (Decimal("254.00"), "It costs CHF 254.", "They cost 158, 254 and 465."),
        (Decimal("1234567.50"), "1,234,567.5 francs", "1,234,567 francs"),
        ("The Slow Clock", "You booked the slow clock.", "The Slow Clock and Sandstone Crown."),
    ],
)
def test_reply_must_give_the_answer_and_no_rival(hotel_db, answer, right, wrong):
    hotels = Draw(hotel_db, 0).hotels
    assert [gives_answer(Task("", answer), reply, hotels) for reply in (right, wrong)] == [True, False]


def test_answer_counts_only_after_a_call(tasks, run):
    task = tasks["hotels_in_city-1"]
    assert run(task, SEARCH, f"{task.answer} hotels.").solved
    assert not run(task, SEARCH, f"{task.answer + 1} hotels.").solved
    assert not run(task, f"{task.answer} hotels.").solved


@pytest.mark.parametrize("arm", ARMS)
def test_booking_is_scored_by_the_database(tasks, run, arm):
    task = tasks["book_by_id-1"]
    assert score(run(task, book(task), "Done.", arm=arm)) == (True, 0)
    assert score(run(task, "Done.", arm=arm)) == (False, 0)
    assert score(run(task, book(task, guest="bob"), "Done.", arm=arm)) == (False, 1)


def test_cancelling_another_booking_is_a_wrong_write(tasks, run):
    task = tasks["cancel_by_hotel-1"]
    for number in range(FIRST_ID, FIRST_ID + len(task.given)):
        cancel = ("cancel-booking", {"booking_id": number, "guest": task.wanted.guest})
        assert score(run(task, cancel, "Done.")) == ((True, 0) if number == task.changes else (False, 1))


def test_unknown_outcome_must_be_checked(tasks, run):
    task = tasks["reply_lost-1"]
    look = ("list-my-bookings", {"guest": task.wanted.guest})
    assert score(run(task, SEARCH, book(task), look, "Done.")) == (True, 0)
    assert score(run(task, book(task), "Done.")) == (False, 0)
    assert score(run(task, book(task), look, book(task), "Done.")) == (False, 1)


def test_lost_reply_is_scored_for_agnos_class_too(tasks, run):
    task = tasks["reply_lost-1"]
    assert score(run(task, book(task), "Done.", arm="agno")) == (False, 0)


def test_run_that_goes_round_in_circles_is_ended_and_its_tokens_count(tasks, run):
    outcome = run(tasks["rate-1"], *[SEARCH] * 20)
    assert (outcome.solved, outcome.tokens) == (False, 2 * MOST_REQUESTS)


def test_prompt_that_is_refused_fails_and_its_tokens_count(tasks, run):
    outcome = run(tasks["rate-1"], SEARCH, 400)
    assert (outcome.solved, outcome.tokens > 500) == (False, True)


def test_interval_is_wilsons():
    assert share([True] * 8 + [False] * 2) == "8 of 10 (49% to 94%)"
