"""A call that comes again with arguments of the same forms is looked up, and not worked out anew.

`native.call` makes a key of the op and its arguments: a tensor's form, whether it is a view and
whether it has a history, and the values of numbers, strings and basic indices. The second call
with one key makes a `Repeat`, and later ones use it. Ranks need not agree on which calls do, so a
repeat notes the same text for the check, and sends the same messages, as the op itself.
"""

from collections.abc import Callable
from types import EllipsisType, FrameType
from typing import Any

import numpy as np

from distkit.core.frames import named
from distkit.core.transports.agreement.journal import Journal, Signature
from distkit.engine import native

REPEATS_KEPT = 1 << 13

# Makes the call, from its positional arguments and its caller's frame. It may return
# NotImplemented, before it has changed anything, to leave this one call to the op.
Run = Callable[[tuple[Any, ...], FrameType], Any]
# From an op's arguments, to the `Run` for all with their key; or to None if the op is quick enough.
Planner = Callable[..., Run | None]


def direct(run: Any, name: str | None = None) -> Run:
    """Let an operator make this run itself. One that sends messages needs the `name` of its op."""
    run.is_direct = True
    return named(run, name) if name else run


class Repeat:
    """`text` is what the check notes, or a function of the arguments if their values count."""

    __slots__ = ("fn", "is_direct", "journal", "objects", "run", "text")
    objects: list[Any]  # whose addresses are in its key

    def __init__(
        self, fn: Callable[..., Any], run: Run | None, journal: Journal | None, text: Any
    ) -> None:
        self.fn, self.run, self.journal, self.text = fn, run, journal, text
        self.is_direct = hasattr(run, "is_direct")


class Calls:
    """One op's. `unrepeated` makes any call, and `repeat` gives a call's `Repeat` if it has one."""

    __slots__ = ("repeat", "signature", "unrepeated")

    def __init__(
        self,
        signature: Signature,
        unrepeated: Callable[..., Any],
        repeat: Callable[[tuple[Any, ...], dict[str, Any]], Repeat | None],
    ) -> None:
        self.signature, self.unrepeated, self.repeat = signature, unrepeated, repeat

    def learn(self, key: bytes, objects: list[Any], args: Any, kwargs: Any) -> Any:
        """A call that never comes again, as with a changing time step, is not worth a plan."""
        found = (self.repeat(args, kwargs or {}) or False) if key in repeats else None
        if type(found) is Repeat:
            found.objects = objects
        if len(repeats) >= REPEATS_KEPT:
            repeats.clear()
        repeats[key] = found
        return found


# None for a call that has come once, and False for one that can have no repeat.
repeats: dict[bytes, Repeat | bool | None] = {}

_INTEGERS = [np.dtype(code).type for code in "bBhHiIlLqQ"]
_DTYPES = [type(np.dtype(code)) for code in "?bBhHiIlLqQefdFD"]
native.know(
    Calls=Calls,
    Repeat=Repeat,
    repeats=repeats,
    plain_kinds={EllipsisType, bool, np.bool_, str, type, *_DTYPES},
    integer_kinds=set(_INTEGERS),
    float_kinds={float, complex, np.float32, np.float64, np.complex128},
)
