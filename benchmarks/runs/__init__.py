"""Whole agent runs of three calls, with a model that answers at once, in the same process.

Each framework's module has `idle(names)`, `ours(url, toolset, held)` and `theirs(url, toolset, held)`. They yield a
function that makes one run. Overhead is a run's time above that of `idle`, whose tools do nothing.
"""

from contextlib import asynccontextmanager, nullcontext
from importlib import import_module

from benchmarks.timing import opened, race

FRAMEWORKS = {"Agno": "agno", "Pydantic AI": "pydantic_ai", "LangChain": "langchain"}
FRAMEWORKS |= {"OpenAI Agents SDK": "openai_agents", "Google ADK": "adk", "LlamaIndex": "llamaindex"}
SIZES = {10: 25, 120: 10, 1000: 5}
CALLS = 3
TOOL, ARGUMENTS = "tool-0", {"query": "a", "n": 1}
SCHEMA = {
    "type": "object",
    "properties": {
        "query": {"type": "string", "description": "The query."},
        "n": {"type": "integer", "description": "The n."},
    },
    "required": ["query", "n"],
}


def checked(replies):
    """Return whether the model should call again. A run whose calls fail would time nothing."""
    assert all("int4" in str(reply) for reply in replies), replies
    return len(replies) < CALLS


async def nothing(**arguments):
    return '{"text":"a","int4":1}'


def per_run(connect):
    """For tools that a run can't open itself: unless they are held, each run connects, lists and closes."""

    @asynccontextmanager
    async def opener(url, toolset, held):
        async def run():
            async with asynccontextmanager(connect)(url, toolset) as once:
                await once()

        async with asynccontextmanager(connect)(url, toolset) if held else nullcontext(run) as each:
            yield each

    return opener


async def runs(servers, scale, frameworks=FRAMEWORKS):
    url = servers.big.url
    for name, module in frameworks.items():
        framework = import_module(f"{__name__}.{module}")
        for size, rounds in SIZES.items():
            for held, state in [(True, "held open"), (False, "unconnected")]:
                openers = {side: getattr(framework, side)(url, f"size-{size}", held) for side in ("ours", "theirs")}
                async with opened(openers | {"idle": framework.idle([f"tool-{n}" for n in range(size)])}) as contenders:
                    times, _ = await race(contenders, max(1, int(rounds * scale)))
                yield f"{name}, {size:,} tools, {state}", "ms", times
