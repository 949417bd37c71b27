"""A walk through toolcrib on the hotel stack. No model takes part: this file makes every call."""

import re
import warnings
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

from rich import box
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from toolcrib import MCPToolbox, SelectionError

TOOLSETS = ["hotel-management", "booking-system"]


@dataclass
class Request:
    """What an application knows about the person behind a call."""

    user_id: str


@dataclass
class Hotel:
    id: int
    name: str
    location: str
    price_tier: str
    nightly_rate: Decimal


async def run_tour(url: str, console: Console) -> None:
    def step(title: str) -> None:
        console.print(f"\n[bold cyan]{title}")

    def show(item: RenderableType, style: str = "") -> None:
        item = Text(item, style) if isinstance(item, str) else item
        console.print(Padding(item, (0, 0, 0, 3), expand=False))

    async def write(user: str, tool: str, key: str | None = None, **arguments: Any) -> dict[str, Any]:
        show(f"{user}: {tool}({', '.join(f'{name}={value!r}' for name, value in arguments.items())})", "dim")
        result = await toolbox.call(tool, arguments, context=Request(user), idempotency_key=key)
        [row] = result.rows
        if result.replayed:
            show(f"= Not sent again. The journal has it as booking {row['booking_id']}.", "green")
            return row
        show(f"{'✓' if row['changed'] else '✗'} {row['message']}", "green" if row["changed"] else "yellow")
        return row

    console.print(f"[bold]toolcrib[/] on MCP Toolbox at {url}, over PostgreSQL.")
    console.print("No model takes part: demo/tour.py makes each call, and the answers are real.")

    async with MCPToolbox(url, toolsets=TOOLSETS, bound_params={"guest": lambda request: request.user_id}) as toolbox:
        step("1. The server has these toolsets")
        show(", ".join(sorted(await toolbox.list_toolsets())))

        step(f"2. This agent is given {' and '.join(TOOLSETS)}")
        tools = _table("Tool", "What a model may fill in")
        for tool in toolbox.functions.values():
            tools.add_row(tool.name, ", ".join(tool.parameters["properties"]))
        show(tools)
        show("No tool shows `guest`: it is bound to the user behind each call.", "dim")

        step("3. A search gives typed rows")
        show("search-hotels-by-location(location='zurich')", "dim")
        result = await toolbox.call("search-hotels-by-location", {"location": "zurich"})
        hotels = result.rows_as(Hotel)
        found = _table(Column("Id", justify="right"), "Hotel", "City", "Tier", Column("CHF", justify="right"))
        for hotel in hotels:
            found.add_row(str(hotel.id), hotel.name, hotel.location, hotel.price_tier, str(hotel.nightly_rate))
        show(found)
        show("A model reads the same rows with the column names given once:", "dim")
        show("\n".join([*result.text.splitlines()[:4], "..."]))

        step("4. Alice books the cheapest. Her request arrives twice, and books once")
        check_in, check_out = (str(date.today() + timedelta(days)) for days in (30, 32))
        stay: dict[str, Any] = {"hotel_id": hotels[0].id, "check_in": check_in, "check_out": check_out}
        for _ in range(2):
            booked = await write("alice", "book-hotel", "order-17", **stay)

        step("5. On the same toolkit, Bob cannot cancel it. Alice can")
        await write("bob", "cancel-booking", booking_id=booked["booking_id"])
        await write("alice", "cancel-booking", booking_id=booked["booking_id"])

        step("6. The admin tool is on the server, but out of this agent's reach")
        show("list-all-bookings()", "dim")
        try:
            await toolbox.call("list-all-bookings")
        except SelectionError as error:
            show(f"✗ SelectionError: {error}", "yellow")
        else:
            raise AssertionError("A tool outside the selection ran.")

    step("7. A manager asks which cities earned the most in 2025")
    async with MCPToolbox(url, "admin", explore=True) as toolbox:
        show("list-past-stays()", "dim")
        stays = await toolbox.call("list-past-stays")
        show(stays.text.partition("Columns:")[0].strip())
        [table] = set(re.findall(r"result_\w+", stays.text))
        sql = f"SELECT location, sum(paid) AS chf FROM {table} WHERE year(check_in) = 2025"
        sql += " GROUP BY 1 ORDER BY 2 DESC LIMIT 3"
        show(f"query_results(sql={sql!r})", "dim")
        show((best := await toolbox.call("query_results", {"sql": sql})).text)
    async with MCPToolbox(url, "admin", max_result_chars=None) as toolbox:
        every_row = (await toolbox.call("list-past-stays")).text
    spent, whole = _tokens(stays.text + sql + best.text), _tokens(every_row)
    show(f"✓ That took {spent:,} tokens. The rows would have taken {whole:,}.", "green")

    console.print("\nNext: [bold]scripts/demo stack[/] keeps these servers up for your own code.")


def _tokens(text: str) -> int:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # Its own, as it loads.
        from bpe_openai import get_encoding  # type: ignore[import-untyped]

        encoding = get_encoding("o200k_base")
    return sum(len(encoding.encode(line)) for line in text.splitlines(keepends=True))


def _table(*columns: str | Column) -> Table:
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
