"""How an adapter hands the application a whole result, in a value that its framework will store with the run."""

from copy import deepcopy
from typing import Any, cast

from .result import ToolResult


class _Carrier:
    """A plain value with a `result`. It is stored without that, whose rows are many and have the hidden columns."""

    result: ToolResult | None

    def _plain(self) -> Any:
        return str.__str__(self) if isinstance(self, str) else cast(Any, self).copy()

    def __reduce__(self) -> Any:
        return type(plain := self._plain()), (plain,)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return carrying(deepcopy(self._plain(), memo), self.result)


_CARRIERS: dict[type, type] = {
    kind: type(f"Result{kind.__name__.title()}", (_Carrier, kind), {}) for kind in (str, list, dict)
}


def carrying[T: (str, list[Any], dict[str, Any])](value: T, result: ToolResult | None) -> T:
    carrier: Any = _CARRIERS[type(value)](value)
    carrier.result = result
    return cast(T, carrier)
