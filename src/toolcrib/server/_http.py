"""Streamable HTTP: the ASGI app, and a web server for it."""

import asyncio
import contextvars
import logging
import socket
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from functools import lru_cache
from ipaddress import ip_address
from typing import cast

import anyio
import uvicorn
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from starlette.responses import PlainTextResponse
from starlette.routing import Router
from starlette.types import Receive, Scope, Send

from .._core.errors import ToolcribError, warn_once
from .._wire.address import LOOPBACK
from ._login import with_login
from ._service import Service
from ._sessions import Sessions

logger = logging.getLogger("toolcrib")

_LOCAL_HOSTS = [f"[{host}]" if ":" in host else host for host in LOOPBACK]
GRACE_SECONDS = 5
_NO_LOGIN = (
    "Anyone who can reach {} could call the tools. Give the server a token_verifier, or say "
    "login_in_front=True if something else checks every request."
)


@lru_cache
def _is_exposed(address: str | None) -> bool:
    try:
        return not ip_address((address or "").removeprefix("::ffff:")).is_loopback
    except ValueError:
        return False  # A Unix socket, or no socket at all.


def security(hosts: Iterable[str], origins: Iterable[str]) -> TransportSecuritySettings:
    """Admit loopback and these. The host `*` stands for any."""
    hosts = [*_LOCAL_HOSTS, *([hosts] if isinstance(hosts, str) else hosts)]
    origins = [origins] if isinstance(origins, str) else list(origins)
    for host in hosts:
        if "/" in host or ("*" in host.removesuffix(":*") and host != "*"):
            raise ValueError(f"allowed_hosts takes whole names such as 'tools.example.com', or '*', not {host!r}.")
    for origin in origins:
        if origin.count("/") != 2 or "://" not in origin:
            raise ValueError(f"allowed_origins takes origins such as 'https://app.example.com', not {origin!r}.")
    local = [f"{scheme}://{host}{port}" for scheme in ("http", "https") for host in _LOCAL_HOSTS for port in ("", ":*")]
    return TransportSecuritySettings(
        validate_host="*" not in hosts,
        allowed_hosts=[host + port for host in hosts for port in ("", ":*")],
        allowed_origins=local + origins,
    )


class App:
    """An `MCPServer` as an ASGI app.

    It starts with its lifespan. A mounted app is never sent one, so it also starts at its first request, and
    then runs until the event loop ends.
    """

    def __init__(self, service: Service, path: str, settings: TransportSecuritySettings, login_in_front: bool) -> None:
        if not path.startswith("/"):
            raise ValueError(f"path must start with '/', and {path!r} does not.")
        self._service = service
        self._path = path.rstrip("/")
        self._settings = settings
        self._has_login = bool(service.verifier or login_in_front)
        self._run: _Run | None = None
        self._http = with_login(self._handle, service.verifier) if service.verifier else self._handle

    @asynccontextmanager
    async def lifespan(self, host: object = None) -> AsyncIterator[None]:
        """Start and stop with a host app, as in `FastAPI(lifespan=app.lifespan)`. A failure to connect is raised."""
        try:
            await self._started()
            yield
        finally:
            await self._stop()

    async def _stop(self) -> None:
        run, self._run = self._run, None
        if run:
            run.task.cancel()
            with anyio.CancelScope(shield=True):
                await asyncio.wait([run.task])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await Router(lifespan=self.lifespan)(scope, receive, send)
        return await self._http(scope, receive, send)

    async def _handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        mount = scope.get("root_path", "")
        route = scope["path"].removeprefix(mount).rstrip("/")
        if route != self._path and (route or not mount):
            return await PlainTextResponse("Not Found", 404)(scope, receive, send)
        # The Host header is the caller's to choose, so it is the socket that shows where a request came in.
        if not self._has_login and _is_exposed(address := (scope.get("server") or [None])[0]):
            warn_once(_NO_LOGIN.format(address))
            return await PlainTextResponse("The server has no login. Its log says more.", 403)(scope, receive, send)
        try:
            sessions = await self._started()
        except ToolcribError as error:
            logger.error("%s can't start: %s", self._service.name, error)
            return await PlainTextResponse("The server can't start. Its log says why.", 503)(scope, receive, send)
        return await sessions(scope, receive, send)

    async def _started(self) -> Sessions:
        run = self._run
        if run is None or run.task.done() or run.task.get_loop().is_closed():
            run = self._run = _Run(self._service, self._settings)
        if not run.ready.is_set():
            await run.ready.wait()
        if run.task.done():
            run.task.result()
        return run.sessions


class _Run:
    """The SDK's sessions must begin and end in one task, and that can't be the task of a request."""

    def __init__(self, service: Service, settings: TransportSecuritySettings) -> None:
        self.manager = StreamableHTTPSessionManager(service.sdk, security_settings=settings)
        self.sessions = Sessions(self.manager)
        self.ready = asyncio.Event()
        # In an empty context, or the first caller's context variables would reach every later session.
        self.task = asyncio.create_task(self._serve(service), context=contextvars.Context())
        self.task.add_done_callback(lambda _: self.ready.set())

    async def _serve(self, service: Service) -> None:
        async with service.running(), self.manager.run():
            self.ready.set()
            await anyio.sleep_forever()


class _WebServer(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await super().shutdown(sockets)
        # uvicorn's next step is to raise SIGTERM again, which would end the process with its toolkits open.
        await cast(App, self.config.app)._stop()


async def serve_http(
    service: Service,
    host: str,
    port: int,
    path: str,
    hosts: Iterable[str] | None,
    origins: Iterable[str],
    login_in_front: bool,
) -> None:
    if not host:
        raise ValueError("host is empty. To listen on every interface, say '0.0.0.0'.")
    if not 0 <= port <= 65535:
        raise ValueError(f"port must be from 0 to 65535, not {port}.")
    # Bound here, because uvicorn answers a port in use by exiting the process.
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    exposed = any(_is_exposed(found[4][0]) for found in socket.getaddrinfo(host.strip("[]"), port, family))
    if exposed and not (service.verifier or login_in_front):
        raise ValueError(_NO_LOGIN.format(host))
    with socket.create_server((host.strip("[]"), port), family=family, backlog=2048) as listener:
        # Connections inherit this. Without it, each reply's body waits 40 ms for its headers to be acknowledged.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        address, port = listener.getsockname()[:2]
        name = f"[{address}]" if ":" in address else address
        if hosts is None:
            # The names of a public address are unknown. A rebinding page still gives itself away by its Origin.
            hosts = ["*" if exposed else name]
        app = App(service, path, security(hosts, origins), login_in_front)
        config = uvicorn.Config(
            app, lifespan="off", ws="none", log_config=None, access_log=False, timeout_graceful_shutdown=GRACE_SECONDS
        )
        async with app.lifespan():
            logger.info("%s is serving at http://%s:%d%s", service.name, name, port, path)
            server = _WebServer(config)
            serving = asyncio.create_task(server.serve([listener]))
            try:
                await asyncio.shield(serving)
            finally:
                # Cancelled outright, uvicorn would leave its connections open.
                server.should_exit = True
                with anyio.CancelScope(shield=True):
                    await asyncio.wait([serving])
