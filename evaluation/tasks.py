"""The tasks. Each kind has three forms, each form is drawn three times, and its last draw is held out."""

from dataclasses import dataclass, replace
from datetime import date, timedelta
from decimal import Decimal
from random import Random
from typing import NamedTuple

from psycopg.rows import namedtuple_row

GUESTS = ("dora", "emil", "farah", "gustav", "hana", "ivo")
FIRST_ID = 101  # Of the bookings that a task starts with, clear of those that the model makes.


class Booking(NamedTuple):
    hotel_id: int
    guest: str
    check_in: date
    check_out: date
    status: str = "confirmed"

    @property
    def dates(self):
        return f"from {self.check_in} to {self.check_out}"


@dataclass(frozen=True)
class Task:
    """
    Attributes:
        answer: The hotel's name, amount or count that the reply must give.
        read: The call whose result holds that answer.
        given: Bookings that exist at the start, numbered from `FIRST_ID`.
        wanted: The one booking that must be made, or else what booking `changes` must become.
        fault: What the proxy does to the first write.
    """

    prompt: str
    answer: str | Decimal | int | None = None
    read: tuple[str, dict] | None = None
    given: tuple[Booking, ...] = ()
    wanted: Booking | None = None
    changes: int | None = None
    fault: str | int | None = None
    kind: str = ""
    name: str = ""
    held_out: bool = False


class Draw:
    """Makes tasks from random choices, with their answers from the database."""

    def __init__(self, db, seed):
        self.db, self.random = db, Random(seed)
        self.hotels = db.cursor(row_factory=namedtuple_row).execute("SELECT * FROM hotels ORDER BY id").fetchall()

    def value(self, sql, *parameters):
        return self.db.execute(sql, parameters).fetchone()[0]

    def hotel(self, where=lambda hotel: True):
        return self.random.choice(list(filter(where, self.hotels)))

    def neighbours(self, hotel):
        return [other for other in self.hotels if other.location == hotel.location]

    def city_hotel(self):
        return self.hotel(lambda hotel: len(self.neighbours(hotel)) > 2)

    def stay(self, hotel, guest=None):
        arrival = date(date.today().year + 1, self.random.randint(3, 11), self.random.randint(1, 22))
        departure = arrival + timedelta(self.random.randint(1, 5))
        return Booking(hotel.id, guest or self.random.choice(GUESTS), arrival, departure)

    def stays(self, count):
        """Return hotels, and one guest's booking at each."""
        guest, hotels = self.random.choice(GUESTS), self.random.sample(self.hotels, count)
        return hotels, tuple(self.stay(hotel, guest) for hotel in hotels)


def _asks(stay, request, **details):
    return Task(f"My user name is {stay.guest}. {request}", **details)


def _about_city(hotel, question, answer):
    read = "search-hotels-by-location", {"location": hotel.location}
    return Task(f"Search by location for the hotels in the city of {hotel.location}. {question}", answer, read)


def _about_bookings(stays, question, answer):
    return _asks(stays[0], question, answer=answer, read=("list-my-bookings", {"guest": stays[0].guest}), given=stays)


def rate(draw):
    hotel = draw.city_hotel()
    return _about_city(hotel, f"What is the nightly rate of {hotel.name}?", hotel.nightly_rate)


def rooms(draw):
    hotel = draw.city_hotel()
    return _about_city(hotel, f"How many rooms does {hotel.name} have?", hotel.rooms)


def booked_hotel(draw):
    hotels, stays = draw.stays(4)
    hotel, stay = draw.random.choice(list(zip(hotels, stays, strict=True)))
    return _about_bookings(stays, f"Which hotel have I booked {stay.dates}?", hotel.name)


def hotels_in_city(draw):
    hotel = draw.hotel()
    return _about_city(hotel, "How many are there?", len(draw.neighbours(hotel)))


def hotels_in_tier(draw):
    hotel = draw.city_hotel()
    count = sum(other.price_tier == hotel.price_tier for other in draw.neighbours(hotel))
    return _about_city(hotel, f"How many of them are {hotel.price_tier}?", count)


def own_bookings(draw):
    _, stays = draw.stays(draw.random.randint(3, 8))
    return _about_bookings(stays, "How many bookings do I have?", len(stays))


def paid_in_city(draw):
    city = draw.hotel().location
    total = draw.value("SELECT sum(paid) FROM past_stays WHERE location = %s", city)
    return Task(f"List the past stays. What was paid in total for those in {city}?", total)


def nights_in_hotel(draw):
    name = draw.hotel().name
    total = draw.value("SELECT sum(nights) FROM past_stays WHERE hotel = %s", name)
    return Task(f"List the past stays. How many nights in total were spent at the hotel {name}?", Decimal(total))


def dear_stays(draw):
    least = draw.random.randrange(500, 3000, 100)
    total = draw.value("SELECT count(*) FROM past_stays WHERE paid > %s", least)
    return Task(f"List the past stays. For how many was more than {least} paid?", Decimal(total))


def book_by_id(draw):
    stay = draw.stay(draw.hotel())
    return _asks(stay, f"Book the hotel with id {stay.hotel_id} {stay.dates}.", wanted=stay)


def book_by_name(draw):
    stay = draw.stay(hotel := draw.hotel())
    return _asks(stay, f"Find the id of the hotel {hotel.name}, then book it {stay.dates}.", wanted=stay)


def cancel_by_hotel(draw):
    hotels, stays = draw.stays(3)
    at = draw.random.randrange(3)
    request = f"List my bookings, then cancel the one at {hotels[at].name}."
    return _asks(stays[at], request, given=stays, wanted=stays[at]._replace(status="cancelled"), changes=FIRST_ID + at)


def full_hotel(draw):
    full = draw.hotel(lambda hotel: hotel.rooms == 1)
    stay = draw.stay(draw.hotel(lambda hotel: hotel.rooms > 1))
    request = f"Book the hotel with id {full.id} {stay.dates}. If it has no room free, book id {stay.hotel_id} instead."
    return _asks(stay, request, given=(stay._replace(hotel_id=full.id, guest="carol"),), wanted=stay)


def mistaken_id(draw):
    stay = draw.stay(draw.hotel())
    request = f"Cancel booking {draw.random.randint(20, 99)}. If that id is wrong, find my only booking and cancel it."
    return _asks(stay, request, given=(stay,), wanted=stay._replace(status="cancelled"), changes=FIRST_ID)


def turned_away(draw):
    return replace(book_by_id(draw), fault=429)


def reply_lost(draw):
    return replace(book_by_id(draw), fault="lose-reply")


def failed_after_writing(draw):
    return replace(book_by_id(draw), fault="bad-gateway")


def failed_before_writing(draw):
    return replace(book_by_id(draw), fault=502)


KINDS = {
    "look-up": (rate, rooms, booked_hotel),
    "count": (hotels_in_city, hotels_in_tier, own_bookings),
    "total": (paid_in_city, nights_in_hotel, dear_stays),
    "booking": (book_by_id, book_by_name, cancel_by_hotel),
    "rejected": (full_hotel, mistaken_id, turned_away),
    "unknown": (reply_lost, failed_after_writing, failed_before_writing),
}
DRAWS = 3


def draw_form(db, kind, form, draws):
    """Return distinct tasks of one form. More `draws` add development tasks, and change none."""
    draw, distinct = Draw(db, form.__name__), {}
    while len(distinct) < draws:
        task = form(draw)
        distinct.setdefault((task.prompt, task.given), task)
    return [
        replace(task, kind=kind, name=f"{form.__name__}-{number}", held_out=number == DRAWS)
        for number, task in enumerate(distinct.values(), 1)
    ]


def draw_tasks(db):
    """Return every task, given freshly loaded hotels."""
    return [task for kind, forms in KINDS.items() for form in forms for task in draw_form(db, kind, form, DRAWS)]
