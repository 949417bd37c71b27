"""Where a server is. An address shows only its `label`, since URLs and commands often hold credentials."""

import os
import re
import shlex
from base64 import b64encode
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import Any, Literal, get_args
from urllib.request import getproxies, proxy_bypass
from uuid import uuid4

from yarl import URL

from .._core.loops import running_loop
from .._core.names import digest

Transport = Literal["stdio", "streamable-http", "sse"]
Command = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

LOOPBACK = ("localhost", "127.0.0.1", "::1")
# A URL's password, or the value of a flag such as --api-key. Other arguments are worth reading in an error.
_CREDENTIAL = re.compile(r"://[^\0/:]*:([^\0@]+)@|(?:key|token|secret|password)[=\0]([^\0]+)", re.IGNORECASE)


@dataclass(frozen=True, repr=False)
class Http:
    url: URL
    sse: bool
    headers: Mapping[str, Any] = field(compare=False)
    suffix: str = ""  # What follows the toolset in an endpoint.

    @property
    def label(self) -> str:
        return self.url.host_port_subcomponent or ""

    @property
    def name(self) -> str:
        path = self.url.path.rstrip("/")
        return self.label if path in ("", "/mcp") else f"{self.label}-{digest(path)}"

    @property
    def identity(self) -> str:
        """Tells its database from another's. A query can bind a parameter."""
        return f"{self.name}?{self.url.raw_query_string}"

    @property
    def secrets(self) -> list[str]:
        return [*self.url.query.values(), *self.url.raw_query_string.split("&")]

    @property
    def proxy(self) -> str | None:
        host = self.url.host or ""
        proxies = getproxies()
        if host in LOOPBACK or proxy_bypass(host) or proxy_bypass(f"{host}:{self.url.port}"):
            return None
        for exempt in proxies.get("no", "").split(","):
            with suppress(ValueError):
                if ip_address(host) in ip_network(exempt.strip(), strict=False):
                    return None
        return proxies.get(self.url.scheme)

    def endpoint(self, toolset: str | None) -> URL:
        """Return the URL that serves a Toolbox toolset, or the whole server for `None`."""
        parts = list(filter(None, (toolset, self.suffix)))
        return self.url.joinpath(*parts).with_query(self.url.query) if parts else self.url


@dataclass(frozen=True, repr=False)
class Stdio:
    argv: Sequence[str]
    env: Mapping[str, str]
    cwd: str | os.PathLike[str] | None

    @property
    def label(self) -> str:
        return Path(self.argv[0]).name

    @property
    def name(self) -> str:
        return f"{self.label}-{digest(shlex.join(self.argv))}"

    @property
    def identity(self) -> str:
        return repr((self.name, sorted(self.env.items()), self.cwd))

    @property
    def secrets(self) -> list[str]:
        words = "\0".join(self.argv[1:])
        return [*self.env.values(), *(value for match in _CREDENTIAL.findall(words) for value in match)]


@dataclass(frozen=True, repr=False)
class Borrowed:
    """A caller's own `ClientSession` or `Client`, and the loop that it runs on."""

    session: Any
    loop: Any = field(default_factory=running_loop)
    identity: str = field(default_factory=lambda: uuid4().hex)
    label = name = "session"
    secrets = ()


Address = Http | Stdio | Borrowed


def parse_address(
    command: Command | None, url: str | None, transport: Transport | None, options: Mapping[str, Any]
) -> Address:
    """Turn the options that say where a server is into one address.

    Raises:
        ValueError: They name no server or several, or contradict each other.
    """
    env, cwd, session = map(options.get, ("env", "cwd", "session"))
    server_params: Any = options.get("server_params")
    if transport not in (None, *get_args(Transport)):
        raise ValueError(f"transport must be 'stdio', 'streamable-http' or 'sse', not {transport!r}.")
    if sum(option is not None for option in (command, url, server_params, session)) != 1:
        raise ValueError("Give exactly one of command, url, server_params and session.")
    if session is not None:
        return Borrowed(session)
    headers: Mapping[str, Any] = {}
    if hasattr(server_params, "command"):
        command = [server_params.command, *server_params.args]
        env, cwd = {**(server_params.env or {}), **(env or {})}, cwd or server_params.cwd
    elif hasattr(server_params, "url"):
        url, headers = server_params.url, server_params.headers or {}
        transport = transport or ("sse" if type(server_params).__name__.lower().startswith("sse") else None)
    elif server_params is not None:
        raise ValueError("server_params must have a command and args, or a url and headers.")
    if command is not None:
        if transport not in (None, "stdio"):
            raise ValueError(f"transport={transport!r} needs a url, not a command.")
        return Stdio(_argv(command), {name: str(value) for name, value in (env or {}).items()}, cwd)
    if transport == "stdio" or env or cwd:
        raise ValueError("transport='stdio', env and cwd need a command, not a url.")
    return _http(str(url).strip(), transport, headers)


def _argv(command: Command) -> list[str]:
    if isinstance(command, str):
        if command.strip().startswith(("http://", "https://")):
            raise ValueError("The command is a URL. Pass it as url=.")
        # Windows paths are full of backslashes, which POSIX rules would drop.
        command = shlex.split(command.replace("\\", "\\\\") if os.name == "nt" else command)
    argv = [os.fspath(part) for part in ([command] if isinstance(command, os.PathLike) else command)]
    if not argv or not argv[0]:
        raise ValueError("The command is empty.")
    if re.match(r"\w+=", argv[0]):
        raise ValueError("The command starts by setting a variable, but no shell runs it. Pass that in env=.")
    return argv


def _http(text: str, transport: Transport | None, headers: Mapping[str, Any]) -> Http:
    try:
        url = URL(text if "://" in text else f"http://{text}")
    except ValueError:
        url = URL()
    # Guessing plain HTTP for another machine could send tokens in the clear.
    if url.scheme not in ("http", "https") or not url.host or not ("://" in text or url.host in LOOPBACK):
        raise ValueError("url must look like http://host:port or https://host/path.")
    if url.user is not None or url.password is not None:
        # HTTP libraries log URLs, but not headers.
        login = b64encode(f"{url.user or ''}:{url.password or ''}".encode()).decode()
        headers = {"authorization": f"Basic {login}", **headers}
    sse = transport == "sse" if transport else url.path.rstrip("/").endswith("/sse")
    return Http(url.with_user(None).with_fragment(None), sse, headers)
