"""The seam between toolkits and transports: a request goes in, and an answer or a `Fault` comes out."""

import asyncio
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from .._core.result import Style
from .settings import Deadline, Settings

# A short header or variable, such as "en", is no secret, and blanking it would garble the message.
_SHORTEST_CREDENTIAL = 8
_PLAIN = Style()


@dataclass(slots=True, repr=False)
class Request:
    """One request, through all of its attempts.

    Attributes:
        toolset: The Toolbox toolset whose endpoint it goes to.
        repeatable: Whether sending it twice does no harm.
        bound: The values that are bound for it, and `secure` those of its secure parameters. No error may show them.
        sent: Whether the current attempt may have reached the server. The connection sets it.
        abandoned: Whether the caller has stopped waiting, after which nothing may be sent.
    """

    settings: Settings
    method: str
    params: dict[str, Any]
    headers: dict[str, str]
    deadline: Deadline
    toolset: str | None = None
    writes: bool = False
    repeatable: bool = True
    bound: Mapping[str, Any] | None = None
    secure: Mapping[str, Any] | None = None
    style: Style = _PLAIN
    context: Any = None
    sent: bool = field(default=False, init=False)
    abandoned: bool = field(default=False, init=False)

    @property
    def subject(self) -> str:
        return repr(self.params["name"]) if self.method == "tools/call" else self.method

    def give_up(self) -> bool:
        """Stop any further attempt, and return whether the current one may have reached the server."""
        self.abandoned = True  # First: another thread may be about to send, and it looks at this after setting `sent`.
        return self.sent

    def redact(self, text: str) -> str:
        """Blank each bound and secure value in what a server said, and whatever else may be a credential."""
        bound, secure = self.bound or {}, (self.secure or {}).values()
        suspects = _texts([bound, self.headers, *self.settings.address.secrets])
        secrets = {value for value in suspects if len(value) >= _SHORTEST_CREDENTIAL}
        secrets |= {value.partition(" ")[2] for value in secrets if re.match(r"(?i)(bearer|basic) ", value)}
        # Blanking a small number, such as a tenant's 1, would garble more than it hides.
        hidden = set(_texts([*secure, *(value for value in bound.values() if not isinstance(value, int | float))]))
        text = _blanked(text, secrets | hidden)
        if not hidden:
            return text
        # The caller's own strings go too. If only a right guess at a hidden value were blanked, that would confirm it.
        given = _texts(
            (v for name, v in self.params.get("arguments", {}).items() if name not in bound), only_strings=True
        )
        return _blanked(text, {_blanked(value, secrets | hidden) for value in given})


def _blanked(text: str, values: set[str]) -> str:
    for value in sorted(filter(None, values), key=len, reverse=True):
        in_json = json.dumps(value, ensure_ascii=False)[1:-1]
        in_go = re.sub(r"\\u00([01].)", r"\\x\1", in_json)
        for form in dict.fromkeys((value, json.dumps(value)[1:-1], in_json, in_go, repr(value)[1:-1])):
            if len(form) >= _SHORTEST_CREDENTIAL:
                text = text.replace(form, "***")
            elif form in text:  # A short one must stand alone, and not be part of a word, a number or an address.
                text = re.sub(rf"(?<!\w)(?<!\d\.){re.escape(form)}(?!\w|\.\d)", "***", text)
    return text


def _texts(values: Iterable[Any], *, only_strings: bool = False) -> Iterator[str]:
    for value in values:
        if isinstance(value, Mapping | list):
            yield from _texts(value.values() if isinstance(value, Mapping) else value, only_strings=only_strings)
        elif isinstance(value, str) or not only_strings:
            yield value if isinstance(value, str) else json.dumps(value)


class Connection:
    """Opens what it needs when it needs it, from any loop, and so heals by itself.

    Attributes:
        server_name: What the server calls itself, once it has answered.
    """

    makes_spans = True
    server_name: str | None = None

    async def send(self, request: Request) -> Any:
        """Make one attempt, and return the JSON-RPC result.

        Raises:
            Fault: There is no result.
        """
        raise NotImplementedError

    def reset(self) -> None:
        """Let the next request start afresh, without disturbing those in flight."""

    async def close(self) -> None:
        """Give up whatever it has opened."""


class Turns:
    """Limits the requests in flight. Calls have a queue of their own, so slow ones hold up no listing or ping."""

    def __init__(self, size: int) -> None:
        self._calls, self._others = asyncio.Semaphore(size), asyncio.Semaphore(size)

    def of(self, request: Request) -> asyncio.Semaphore:
        return self._calls if request.method == "tools/call" else self._others
