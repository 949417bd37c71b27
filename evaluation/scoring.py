"""Whether a reply gives the right answer, and whether the database ends as it should."""

import re
from decimal import Decimal

from evaluation.tasks import Booking

_WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
_NUMBER = re.compile(rf"\d+(?:[,']\d{{3}})*(?:\.\d+)?|\b(?:{'|'.join(_WORDS)})\b")
_NOT_AN_ANSWER = re.compile(r"^\s*\d+[.)] |\d{4}-\d\d-\d\d(?:t[\d:]+z)?|\bid\W{0,3}\d+", re.M)


def gives_answer(task, reply, hotels):
    """A reply that lists every hotel or rate has not answered, and a count must be the first number stated."""
    reply = reply.casefold().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    names = {hotel.name: hotel.name.casefold().removeprefix("the ") for hotel in hotels}
    if isinstance(task.answer, str):
        return [name for name, spelt in names.items() if spelt in reply] == [task.answer]
    for spelt in names.values():  # Some have a number in them.
        reply = reply.replace(spelt, "")
    numbers = [
        _WORDS.index(found) if found in _WORDS else Decimal(re.sub("[,']", "", found))
        for found in _NUMBER.findall(_NOT_AN_ANSWER.sub("", reply))
    ]
    if isinstance(task.answer, int):
        return numbers[:1] == [task.answer]
    return {task.answer, *(hotel.nightly_rate for hotel in hotels)} & set(numbers) == {task.answer}


def bookings(db):
    rows = db.execute("SELECT id, hotel_id, guest, check_in, check_out, status FROM bookings")
    return {number: Booking(*rest) for number, *rest in rows}


def judge_writes(task, before, after):
    """Return whether the wanted write was made, and how many other bookings were made or changed."""
    written = [
        (number if number in before else None, row) for number, row in after.items() if before.get(number) != row
    ]
    made = (task.changes, task.wanted) in written
    return made, len(written) - made
