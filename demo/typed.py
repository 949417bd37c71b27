"""A hotel search with Pydantic input and output. The model searches and ranks, and only the tools supply hotels."""

import sys
from collections.abc import Awaitable, Callable
from typing import Any, Literal

from agno.agent import Agent
from agno.models.base import Model
from pydantic import BaseModel, Field, create_model

from toolcrib import Call, ToolResult
from toolcrib.agno import MCPToolbox

Tier = Literal["Budget", "Midscale", "Upscale", "Luxury"]


class Search(BaseModel):
    city: str
    price_tier: Tier | None = None


class Hotel(BaseModel):
    id: int
    name: str
    location: str
    price_tier: Tier
    nightly_rate: float


class Shortlist(BaseModel):
    hotels: list[Hotel]  # The best comes first.


async def find(url: str, model: Model, search: Search) -> dict[int, Hotel]:
    """Return the hotels that the model's searches found, whatever it says about them."""
    results: list[list[Hotel]] = []

    async def collect(call: Call, run: Callable[[Call], Awaitable[ToolResult]]) -> ToolResult:
        result = await run(call)
        results.append(result.rows_as(Hotel))
        return result

    async with MCPToolbox(url, toolsets=["hotel-management"], middleware=[collect]) as tools:
        # No output_schema here: a JSON response format stops a small model from calling tools.
        instructions = "Search for hotels in this city with the tools, by price tier if one is given."
        agent = Agent(model=model, tools=[tools], instructions=instructions, input_schema=Search, telemetry=False)
        run = await agent.arun(search)
    if not results:
        sys.exit(f"The model made no search that worked: {run.content}")
    return {hotel.id: hotel for hotels in results for hotel in hotels}


async def shortlist(url: str, model: Model, search: Search) -> Shortlist:
    if not (found := await find(url, model, search)):
        return Shortlist(hotels=[])
    found_id: Any = Literal[tuple(found)]
    ranking = create_model("Ranking", ids=(list[found_id], Field(min_length=1, max_length=3)))
    instructions = "Give the ids of up to three of these hotels, with the best value first."
    agent = Agent(model=model, instructions=instructions, output_schema=ranking, telemetry=False)
    run = await agent.arun("\n".join(hotel.model_dump_json() for hotel in found.values()))
    # Agno hands back text when the run fails or the answer does not fit the schema.
    if not isinstance(run.content, ranking):
        sys.exit(f"The model gave no shortlist of the hotels found: {run.content}")
    return Shortlist(hotels=[found[number] for number in dict.fromkeys(run.content.model_dump()["ids"])])
