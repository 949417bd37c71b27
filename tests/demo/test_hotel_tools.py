import asyncio
from datetime import date, timedelta
from decimal import Decimal

import psycopg
import pytest

from toolcrib import MCPToolbox, ToolError

TWO_ROOMS, ONE_ROOM = 3, 5  # hotel ids


def stay(first, last):
    """Dates counted from a day that is past every seed booking."""
    start = date.today() + timedelta(100)
    return {"check_in": str(start + timedelta(first)), "check_out": str(start + timedelta(last))}


def bookings(database):
    return database.execute("SELECT * FROM bookings ORDER BY id").fetchall()


@pytest.fixture
async def toolbox(hotel, hotel_db):
    async with MCPToolbox(hotel.url) as connected:
        yield connected


@pytest.fixture
def rows(toolbox):
    async def call(tool, **arguments):
        return (await toolbox.call(tool, arguments)).rows

    return call


@pytest.fixture
def write(rows, hotel_db):
    """Calls a booking tool, and checks that `changed` tells the truth about the database."""

    async def call(tool, guest="dana", **arguments):
        before = bookings(hotel_db)
        [row] = await rows(tool, guest=guest, **arguments)
        assert row["changed"] == (bookings(hotel_db) != before)
        return row

    return call


async def test_only_the_booking_tools_are_writes(toolbox, hotel):
    async with MCPToolbox(hotel.url, read_only=True) as readers:
        writers = set(toolbox.functions) - set(readers.functions)
    assert writers == {"book-hotel", "change-booking-dates", "cancel-booking"}


@pytest.mark.parametrize("typed", ["Zürich", "zurich", "  ZÜRICH\t", "Zu\u0308rich"])
async def test_city_is_found_however_it_is_typed(rows, typed):
    found = await rows("search-hotels-by-location", location=typed)
    assert [hotel["location"] for hotel in found] == ["Zürich"] * 6


async def test_part_of_a_name_finds_the_hotel(rows):
    assert await rows("search-hotels-by-name", name=" FAHRSEIL") == [
        {
            "id": TWO_ROOMS,
            "name": "Hotel Fährseil",
            "location": "Basel",
            "price_tier": "Midscale",
            "nightly_rate": Decimal("168.00"),
            "rooms": 2,
        }
    ]


async def test_pattern_characters_are_plain_text(rows):
    for typed in ["%", "_", "B_sel", ".*", "\\"]:
        assert await rows("search-hotels-by-name", name=typed) == []
        assert await rows("search-hotels-by-location", location=typed) == []
        assert await rows("search-hotels-by-tier", price_tier="Budget", location=typed) == []


async def test_tier_search_lists_the_cheapest_first(rows):
    found = await rows("search-hotels-by-tier", price_tier=" LUXURY ", location="zurich")
    assert [hotel["name"] for hotel in found] == ["The Quiet Vault", "Palais Silberschwan"]


async def test_unknown_tier_is_an_error_and_not_an_empty_result(rows):
    with pytest.raises(ToolError, match="price_tier"):
        await rows("search-hotels-by-tier", price_tier="ultra-luxury", location="Basel")


async def test_booking_says_what_was_booked_and_is_listed_for_its_guest(write, rows):
    dates = stay(0, 2)
    booked = await write("book-hotel", hotel_id=TWO_ROOMS, **dates)
    assert booked["message"] == (
        f"Booked room 1 at Hotel Fährseil, {dates['check_in']} to {dates['check_out']}, CHF 336.00."
    )
    [listed] = await rows("list-my-bookings", guest="dana")
    assert listed["booking_id"] == booked["booking_id"]


@pytest.mark.parametrize(
    ("mistake", "reason"),
    [
        ({"hotel_id": 2**40}, "no hotel"),
        ({"guest": " "}, "needs a guest"),
        ({"check_in": "03/04/2099"}, "YYYY-MM-DD"),
        ({"check_out": "2099-02-30"}, "not in the calendar"),
        ({"check_in": "2001-01-01"}, "in the past"),
        (stay(1, 1), "after check-in"),
    ],
)
async def test_refused_booking_says_why(write, mistake, reason):
    answer = await write("book-hotel", **{"hotel_id": ONE_ROOM, **stay(0, 2), **mistake})
    assert not answer["changed"]
    assert reason in answer["message"]


async def test_room_is_free_again_on_the_day_of_departure(write):
    await write("book-hotel", hotel_id=ONE_ROOM, **stay(0, 2))
    assert "no room free" in (await write("book-hotel", hotel_id=ONE_ROOM, **stay(1, 3)))["message"]
    assert (await write("book-hotel", hotel_id=ONE_ROOM, **stay(2, 3)))["changed"]


async def test_concurrent_bookings_fill_each_room_once(rows, hotel_db):
    # Holds each booking open, so that the others choose a room before it is committed.
    hotel_db.execute("ALTER TABLE bookings ADD CHECK (pg_sleep(0.1) IS NOT NULL) NOT VALID")
    answers = await asyncio.gather(
        *(rows("book-hotel", hotel_id=TWO_ROOMS, guest=f"guest-{n}", **stay(0, 2)) for n in range(6))
    )
    assert sum(row["changed"] for [row] in answers) == 2
    taken = hotel_db.execute("SELECT room FROM bookings WHERE hotel_id = %s ORDER BY room", [TWO_ROOMS])
    assert taken.fetchall() == [(1,), (2,)]


def test_database_itself_refuses_a_double_booking(hotel_db):
    with pytest.raises(psycopg.errors.ExclusionViolation):
        hotel_db.execute(
            "INSERT INTO bookings (hotel_id, room, guest, check_in, check_out) "
            "SELECT hotel_id, room, 'dana', check_out - 1, check_out + 1 FROM bookings WHERE id = 1"
        )


async def test_moved_booking_keeps_its_room_unless_that_is_taken(write):
    async def move(*days):
        return (await write("change-booking-dates", booking_id=mine["booking_id"], **stay(*days)))["message"]

    await write("book-hotel", guest="erik", hotel_id=TWO_ROOMS, **stay(0, 2))
    mine = await write("book-hotel", hotel_id=TWO_ROOMS, **stay(1, 3))
    assert "Changed to room 2" in await move(2, 4)
    assert "already has these dates" in await move(2, 4)
    assert "after check-in" in await move(4, 2)

    first = await write("book-hotel", guest="erik", hotel_id=TWO_ROOMS, **stay(10, 12))
    await write("book-hotel", guest="erik", hotel_id=TWO_ROOMS, **stay(10, 12))
    assert "no room free" in await move(10, 12)
    await write("cancel-booking", guest="erik", booking_id=first["booking_id"])
    assert "Changed to room 1" in await move(10, 12)


async def test_cancelled_booking_stays_cancelled(write):
    booking_id = (await write("book-hotel", hotel_id=ONE_ROOM, **stay(0, 2)))["booking_id"]
    assert (await write("cancel-booking", booking_id=booking_id))["changed"]
    assert "already cancelled" in (await write("cancel-booking", booking_id=booking_id))["message"]
    assert not (await write("change-booking-dates", booking_id=booking_id, **stay(5, 6)))["changed"]


@pytest.mark.parametrize(("tool", "extra"), [("cancel-booking", {}), ("change-booking-dates", stay(0, 1))])
async def test_another_guests_booking_looks_like_no_booking(write, tool, extra):
    confirmed, cancelled, absent = [await write(tool, booking_id=n, **extra) for n in (1, 4, 999)]
    assert confirmed == cancelled == absent
    assert not absent["changed"]


async def test_admin_sees_every_guest(rows):
    assert {booking["guest"] for booking in await rows("list-all-bookings")} == {"alice", "bob", "carol"}
