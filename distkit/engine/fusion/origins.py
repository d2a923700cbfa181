"""What a deferred op keeps of its call, so that a late warning or failure names that call."""

import warnings
from collections.abc import Sequence
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

# NumPy's floating-point errors, in the order of the engine's bits.
_ERRORS = {
    "divide": "divide by zero",
    "over": "overflow",
    "under": "underflow",
    "invalid": "invalid value",
}
ALL_ERRORS = 2 ** len(_ERRORS) - 1

# From Python 3.14 a context may have filters of its own.
_filters: Any = getattr(warnings, "_get_filters", lambda: warnings.filters)


class Origin(NamedTuple):
    filename: str
    line: int
    scope: dict[str, Any]  # the globals there, in which Python notes the warnings it has shown

    @classmethod
    def of(cls, frame: FrameType) -> "Origin":
        return cls(frame.f_code.co_filename, frame.f_lineno, frame.f_globals)

    def warn(self, name: str, errors: int) -> None:
        module = self.scope.get("__name__", "<string>")
        shown = self.scope.setdefault("__warningregistry__", {})
        for bit, words in enumerate(_ERRORS.values()):
            if errors >> bit & 1:
                text = f"{words} encountered in {name}"
                place = RuntimeWarning, self.filename, self.line
                try:
                    warnings.warn_explicit(text, *place, module, shown)
                except RuntimeWarning:
                    # Warnings were no errors at the call, or the op would have run then.
                    warnings.showwarning(text, *place)


def watched_errors() -> int | None:
    """The errors that a call made now warns of, as bits; None if one might do more than warn."""
    state, watched = np.geterr(), 0
    for bit, name in enumerate(_ERRORS):
        if state[name] == "warn":  # type: ignore[literal-required]
            watched |= 1 << bit
        elif state[name] != "ignore":  # type: ignore[literal-required]
            return None
    if watched:
        filters: Sequence[Any] = _filters()
        for action, message, category, module, line in filters:
            if issubclass(RuntimeWarning, category):
                if action == "error":
                    return None
                if message is None and module is None and not line:
                    return 0 if action == "ignore" else watched
    return watched


def raise_in_sum(errors: int) -> None:
    """Have NumPy treat the errors of a sum as the present `errstate` says, by making them again."""
    if errors & 2:
        np.add.reduce(np.full(2, np.finfo(float).max))
    if errors & 8:
        np.add.reduce(np.array([np.inf, -np.inf]))
