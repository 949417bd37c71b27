"""A subprocess's output: lines of a bounded length, and the end of its stderr."""

import asyncio
import codecs
import os
import threading
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from encodings import utf_8
from typing import Any

import anyio
from mcp import StdioServerParameters, stdio_client

from ..address import Stdio

# The SDK gathers a line of any length, and its one seam before that is the name of an encoding.
_BOUNDED_LINES = "toolcrib_bounded_utf_8"
_reading: ContextVar[Process] = ContextVar("reading")


class Process:
    """One run of a server's command.

    Attributes:
        overflowed: Whether it was given up for a line that is past the limit.
    """

    def __init__(self, address: Stdio, longest_line: int) -> None:
        self.overflowed = False
        self._address, self._longest_line = address, longest_line
        self._line = 0
        self._stderr: deque[str] = deque(maxlen=10)
        self._ended = threading.Event()

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        (command, *args), env, cwd = self._address.argv, dict(self._address.env), self._address.cwd
        parameters = StdioServerParameters(
            command=command, args=args, env=env, cwd=None if cwd is None else os.fspath(cwd), encoding=_BOUNDED_LINES
        )
        _reading.set(self)
        reader, writer = os.pipe()
        threading.Thread(target=self._read_stderr, args=[reader], name="toolcrib-stderr", daemon=True).start()
        with os.fdopen(writer, "w") as pipe:
            async with stdio_client(parameters, pipe) as streams:
                pipe.close()  # The process has its own copy, and the reader must see that one close.
                yield streams

    async def last_words(self) -> str:
        """Return the end of its stderr, which is usually the only account of why it stopped."""
        await asyncio.to_thread(self._ended.wait, 0.5)
        return "".join(self._stderr.copy()).strip()[-2000:]

    def measure(self, chunk: bytes) -> None:
        first, *others = chunk.split(b"\n")
        lengths = [self._line + len(first), *map(len, others)]
        self._line = lengths[-1]
        if max(lengths) > self._longest_line:
            self.overflowed = True
            raise anyio.ClosedResourceError

    def _read_stderr(self, descriptor: int) -> None:
        with os.fdopen(descriptor, errors="replace") as pipe:
            self._stderr.extend(iter(lambda: pipe.readline(2000), ""))
        self._ended.set()


class _Decoder(utf_8.IncrementalDecoder):
    def decode(self, input: Any, final: bool = False) -> str:
        _reading.get().measure(input)
        return super().decode(input, final)


_CODEC = codecs.CodecInfo(utf_8.encode, utf_8.decode, incrementaldecoder=_Decoder, name=_BOUNDED_LINES)
codecs.register({_BOUNDED_LINES: _CODEC}.get)
