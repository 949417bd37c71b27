"""`MCPServer`: your functions, toolkits, agents and workflows, for any MCP client."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from mcp.server.auth.provider import TokenVerifier

from .._core.adapting import check_toolkit
from .._core.lifecycle import Lease
from .._core.names import exposed_name
from .._core.tool import Tool
from .._core.toolkit import Toolkit
from .._journal.journal import Journal
from ._functions import Function
from ._http import App, security, serve_http
from ._runs import as_function
from ._service import Service
from ._stdio import serve_stdio

Named = Mapping[str, Any] | Iterable[Any]


class MCPServer:
    """An MCP server over stdio or Streamable HTTP.

    `tools`, `agents`, `workflows` and `prompts` each take a mapping by name, or a list of things that have names.
    `toolkits` are held open while it runs. docs/serving.md says what each may hold.

    Raises:
        ValueError: A name is illegal or taken, or a function's signature can't be offered.
    """

    def __init__(
        self,
        name: str,
        version: str = "0.0.0",
        *,
        instructions: str | None = None,
        tools: Named | None = None,
        toolkits: Iterable[Toolkit] | None = None,
        agents: Named | None = None,
        workflows: Named | None = None,
        prompts: Named | None = None,
        journal: Any = None,
        token_verifier: TokenVerifier | None = None,
    ) -> None:
        if not (name and isinstance(name, str) and isinstance(version, str)):
            raise ValueError("A server's name and version must be strings, and the name can't be empty.")
        if not (token_verifier is None or hasattr(token_verifier, "verify_token")):
            raise ValueError("token_verifier must have the mcp SDK's verify_token method, as JWTVerifier does.")
        self.name = name
        self._journal = Journal.of({"journal": journal})
        self._service = Service(name, version, instructions, token_verifier)
        for toolkit in _listed("toolkits", toolkits):
            self.add_toolkit(toolkit)
        kinds = {"tool": tools, "agent": agents, "workflow": workflows, "prompt": prompts}
        for kind, items in kinds.items():
            for key, item in _named(f"{kind}s", items):
                getattr(self, f"add_{kind}")(key, item)

    def add_tool(
        self,
        name: str,
        tool: Callable[..., Any] | Tool,
        *,
        description: str | None = None,
        read_only: bool = False,
        require_confirmation: bool = False,
    ) -> Self:
        """Offer a function, described by its signature and docstring, or one `Tool` of a toolkit that you keep open."""
        if not isinstance(tool, Tool):
            return self._offer(
                Function(_legal(name), tool, description).as_tool(self._journal, require_confirmation, read_only)
            )
        if read_only and not tool.read_only:
            raise ValueError(f"The server of {name!r} does not say that it is read-only.")
        described = description or tool.description
        return self._offer(tool._offered_as(_legal(name), description=described, _asks=bool(require_confirmation)))

    def add_toolkit(self, toolkit: Toolkit) -> Self:
        """Offer a toolkit's tools. If the server is running, they join at the next listing."""
        check_toolkit(toolkit)
        if toolkit in self._service.toolkits:
            raise ValueError(f"{self.name} already serves the toolkit {toolkit.name}.")
        self._service.toolkits[toolkit] = Lease(toolkit._life.keeper)
        return self

    def add_agent(
        self, name: str, agent: Any, *, description: str | None = None, require_confirmation: bool = False
    ) -> Self:
        """Offer an Agno agent or team as a tool that takes `input`. Each call is a new session."""
        function = as_function("agent", _legal(name), agent, description)
        return self._offer(function.as_tool(self._journal, require_confirmation))

    def add_workflow(
        self, name: str, workflow: Any, *, description: str | None = None, require_confirmation: bool = False
    ) -> Self:
        """Offer an Agno workflow as a tool that takes `input`. Each call is a new session."""
        function = as_function("workflow", _legal(name), workflow, description)
        return self._offer(function.as_tool(self._journal, require_confirmation))

    def add_prompt(self, name: str, prompt: Callable[..., Any] | str, *, description: str | None = None) -> Self:
        """Offer a fixed text, or a function that returns a message or a list of them."""
        if _legal(name) in self._service.prompts:
            raise ValueError(f"{self.name} already has a prompt named {name!r}.")
        self._service.prompts[name] = Function(
            name, (lambda: prompt) if isinstance(prompt, str) else prompt, description
        )
        return self

    async def run_stdio(self) -> None:
        """Serve on standard input and output until the client closes them. `print` goes to standard error.

        Raises:
            ToolcribError: A toolkit can't connect, or two tools have one name.
        """
        if self._service.verifier:
            raise ValueError("token_verifier needs HTTP: over stdio there is no token.")
        await serve_stdio(self._service)

    async def run_http(
        self,
        host: str = "127.0.0.1",
        port: int = 8000,
        path: str = "/mcp",
        *,
        allowed_hosts: Iterable[str] | None = None,
        allowed_origins: Iterable[str] = (),
        login_in_front: bool = False,
    ) -> None:
        """Serve Streamable HTTP until cancelled or signalled. Off loopback, `allowed_hosts` defaults to any.

        Raises:
            ValueError: It is off loopback, with neither a `token_verifier` nor `login_in_front`.
            OSError: The address can't be listened on.
            ToolcribError: A toolkit can't connect, or two tools have one name.
        """
        await serve_http(self._service, host, port, path, allowed_hosts, allowed_origins, login_in_front)

    def app(
        self,
        path: str = "/mcp",
        *,
        allowed_hosts: Iterable[str] = (),
        allowed_origins: Iterable[str] = (),
        login_in_front: bool = False,
    ) -> App:
        """Return an ASGI app that answers at `path` and, when mounted under a prefix, at the prefix itself.

        It refuses a `Host` or `Origin` header that is neither loopback nor listed here. With neither a
        `token_verifier` nor `login_in_front`, it also refuses a request that came in off loopback.
        """
        return App(self._service, path, security(allowed_hosts, allowed_origins), login_in_front)

    def _offer(self, tool: Tool) -> Self:
        if tool.name in self._service.tools:
            raise ValueError(f"{self.name} already has a tool, agent or workflow named {tool.name!r}.")
        self._service.tools[tool.name] = tool
        return self


def _legal(name: str) -> str:
    if not isinstance(name, str) or exposed_name(name) != name:
        raise ValueError(f"{name!r} is not a legal name. Use a letter, then up to 63 letters, digits, '_' or '-'.")
    return name


def _listed(option: str, items: Iterable[Any] | None) -> Iterable[Any]:
    if isinstance(items, str) or not isinstance(items, Iterable | None):
        raise ValueError(f"{option} takes a list, not a single {type(items).__name__}.")
    return items or ()


def _named(option: str, items: Named | None) -> Iterable[tuple[str, Any]]:
    if isinstance(items, Mapping):
        yield from items.items()
        return
    for item in _listed(option, items):
        if isinstance(item, Toolkit):
            raise ValueError(f"{item.name} is a toolkit. Pass it in toolkits, not {option}.")
        name = getattr(item, "__name__", None) or getattr(item, "name", None)
        if not isinstance(name, str) or name == "<lambda>":
            raise ValueError(f"A {type(item).__name__} in {option} has no name. Pass {option} as a mapping by name.")
        yield exposed_name(re.sub(r"\s+", "_", name)), item
