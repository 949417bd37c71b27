"""Serving on standard input and output."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast

from mcp.server.stdio import stdio_server

from ._service import Service


async def serve_stdio(service: Service) -> None:
    async with service.running():
        with _own_input() as wire:
            async with stdio_server(stdin=cast(Any, _lines(wire))) as (read, write):
                await service.sdk.run(read, write, service.sdk.create_initialization_options())


@contextmanager
def _own_input() -> Iterator[int]:
    """Take standard input, so that a function or its child process can't swallow the client's messages."""
    wire, empty = os.dup(0), os.open(os.devnull, os.O_RDONLY)
    os.dup2(empty, 0)
    os.close(empty)
    try:
        yield wire
    finally:
        os.dup2(wire, 0)
        os.close(wire)


async def _lines(wire: int) -> AsyncIterator[str]:
    """Read in a daemon thread. The SDK's own reader can't be cancelled, so Ctrl-C would wait for the next line."""
    loop, lines = asyncio.get_running_loop(), asyncio.Queue[str]()

    def read(descriptor: int) -> None:
        # RuntimeError means that the loop has closed.
        with suppress(RuntimeError), open(descriptor, encoding="utf-8", errors="replace") as stream:
            try:
                for line in stream:
                    loop.call_soon_threadsafe(lines.put_nowait, line)
            finally:
                loop.call_soon_threadsafe(lines.put_nowait, "")

    threading.Thread(target=read, args=[os.dup(wire)], name="toolcrib-stdin", daemon=True).start()
    while line := await lines.get():
        yield line
