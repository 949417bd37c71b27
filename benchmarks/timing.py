"""Times contenders in turns, so that drift in the machine falls on all alike."""

import gc
import inspect
import random
import time
from contextlib import AsyncExitStack, asynccontextmanager
from statistics import median


async def race(contenders, rounds, repeat=1):
    """Return each contender's median wall time and median client CPU time, in milliseconds.

    A turn is `repeat` runs in a row, and the order of turns is shuffled for each round. The first is a warm-up.
    """
    walls, cpus = {name: [] for name in contenders}, {name: [] for name in contenders}
    order, shuffle = list(contenders), random.Random(0).shuffle
    gc.collect()
    gc.freeze()  # Else whoever triggers a full collection pays for every framework's imports.
    for round_ in range(rounds + 1):
        shuffle(order)
        for name in order:
            for _ in range(repeat):
                wall, cpu = time.perf_counter(), time.process_time()
                outcome = contenders[name]()
                if inspect.isawaitable(outcome):
                    outcome = await outcome
                if round_:
                    walls[name].append((time.perf_counter() - wall) * 1000)
                    cpus[name].append((time.process_time() - cpu) * 1000)
                del outcome
    return tuple({name: median(times) for name, times in table.items()} for table in (walls, cpus))


@asynccontextmanager
async def opened(openers):
    """Enter each named context manager, and yield what they give under the same names."""
    async with AsyncExitStack() as stack:
        yield {name: await stack.enter_async_context(opener) for name, opener in openers.items()}
