"""A hotel search with Pydantic input and output."""

import sys
from typing import Literal

from agno.agent import Agent
from agno.models.base import Model
from pydantic import BaseModel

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
    hotels: list[Hotel]
    advice: str


async def shortlist(url: str, model: Model, search: Search) -> Shortlist:
    async with MCPToolbox(url, toolsets=["hotel-management"]) as tools:
        agent = Agent(
            model=model,
            tools=[tools],
            instructions="Search with the tools, list up to three of the hotels found, and say which to choose.",
            input_schema=Search,
            output_schema=Shortlist,
            telemetry=False,
        )
        run = await agent.arun(search)
    # Agno hands back text when the run fails or the answer does not fit the schema.
    if not isinstance(run.content, Shortlist):
        sys.exit(f"The model gave no shortlist: {run.content}")
    return run.content
