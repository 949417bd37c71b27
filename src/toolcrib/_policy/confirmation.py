"""The `require_confirmation` option."""

from collections.abc import Callable, Mapping

from .._core.names import Names, names
from .._core.tool import Asks, Call
from .predicates import predicate

Confirmation = bool | Names | Callable[[Call], object] | Mapping[str, Asks]

_WRITES = "writes"


class ConfirmationRule:
    """A tool's own entry comes first, then that for `"writes"`."""

    def __init__(self, option: Confirmation | None) -> None:
        self._otherwise: Asks = False
        self._rules: dict[str, Asks] = {}
        if isinstance(option, bool) or callable(option):
            self._otherwise = _rule("require_confirmation", option)
        elif isinstance(option, Mapping):
            given = names("require_confirmation", option.keys())
            self._rules = {name: _rule(f"require_confirmation[{name!r}]", option[name]) for name in given}
        else:
            self._rules = dict.fromkeys(names("require_confirmation", option), True)
        self.names = tuple(name for name in self._rules if name != _WRITES)

    def of(self, *tool_names: str, read_only: bool) -> Asks:
        keys = tool_names if read_only else (*tool_names, _WRITES)
        return next((self._rules[key] for key in keys if key in self._rules), self._otherwise)


def _rule(label: str, given: Asks) -> Asks:
    return given if isinstance(given, bool) else predicate(label, given, "call")
