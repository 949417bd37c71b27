"""Who is calling."""

from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.requests import Request


@dataclass(frozen=True, slots=True, repr=False)
class Context:
    """What providers receive in a served call. So does a function's parameter that has this type.

    Attributes:
        request: The HTTP request, with whatever middleware left in its `state`. Over stdio it is `None`.
    """

    request: Request | None

    @property
    def headers(self) -> Headers:
        """The caller's headers, by name in any case. Over stdio there are none."""
        return Headers() if self.request is None else self.request.headers
