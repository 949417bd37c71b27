"""A TCP link between Toolbox and a database, which can be cut after a write or taken down."""

import asyncio
from contextlib import contextmanager, suppress

from anyio.from_thread import start_blocking_portal

from demo.stack import free_port


class Link:
    """A request that holds the bytes `fatal` reaches the database, and the link is cut as its answer comes."""

    def __init__(self, upstream, portal):
        self.port, self.fatal = free_port(), None
        self._upstream, self._portal = upstream, portal
        self._server, self._writers = None, set()

    def up(self):
        self._server = self._server or self._portal.call(asyncio.start_server, self._relay, "127.0.0.1", self.port)

    def down(self):
        async def close(server):
            server.close()
            for writer in list(self._writers):
                writer.transport.abort()
            await asyncio.sleep(0.05)

        if self._server:
            self._portal.call(close, self._server)
        self._server = None

    async def _relay(self, *client):
        database, doomed = await asyncio.open_connection("127.0.0.1", self._upstream), False
        self._writers |= (writers := {client[1], database[1]})

        async def pump(source, target):
            nonlocal doomed
            with suppress(ConnectionError):
                while (data := await source[0].read(2**16)) and not (doomed and source is database):
                    doomed |= bool(source is client and self.fatal and self.fatal in data)
                    target[1].write(data)
            for writer in writers:
                writer.close()

        await asyncio.gather(pump(client, database), pump(database, client))
        self._writers -= writers


@contextmanager
def link_to(port):
    with start_blocking_portal() as portal:
        link = Link(port, portal)
        link.up()
        try:
            yield link
        finally:
            link.down()
