"""Results that NumPy or PyTorch would make views, and the warning for a write that is lost in one.

Here a write to such a result leaves its source alone. That is fine if the program has a name for
the result, and a mistake if it made the result within the very expression that writes to it.
"""

import functools
import sys
import weakref
from collections.abc import Callable
from itertools import islice
from types import CodeType
from typing import Any, TypeVar

from distkit.core.errors import warn
from distkit.core.frames import user_frame
from distkit.engine.tensors import Tensor

F = TypeVar("F", bound=Callable[..., Any])


def as_view(fn: F) -> F:
    """Mark an op whose result NumPy would make a view of its first argument, `x`."""

    @functools.wraps(fn)
    def marked(x: Any, *args: Any, **kwargs: Any) -> Tensor:
        return derived(fn(x, *args, **kwargs), x)

    return marked  # type: ignore[return-value]


def derived(result: Tensor, x: Any) -> Tensor:
    """Note in `result` which tensor it seems to view, and where the program made it."""
    if type(x) is Tensor:
        # In `w.T.ravel()` the tensor that matters is `w`; `w.T` is gone at once.
        source = x._origin[0] if x._origin and x._origin[0]() is not None else weakref.ref(x)
        frame = user_frame(sys._getframe(1))
        result._origin = source, frame.f_code, frame.f_lasti
    return result


def warn_if_lost(op: str, x: Tensor) -> None:
    """Call before a write to `x`, which has an `_origin`."""
    (source, code, made_at), frame = x._origin, user_frame(sys._getframe(1))
    x._origin = None
    # Without a source, as in `dk.empty(6).reshape(2, 3).normal_()`, nothing is expected to change.
    if source() is not None and code is frame.f_code and _is_within(code, made_at, frame.f_lasti):
        warn(
            f"{op}: this writes to a temporary slice or view, and unlike in NumPy the tensor that "
            "it came from does not change. Assign to that tensor itself, as in `w[1:] = a * 2`, "
            "or name the view and write it back: `v = w.ravel(); v[::2] = 0; "
            "w[...] = v.reshape(w.shape)`. Write to a parameter inside `with dk.no_grad():`."
        )


def _is_within(code: CodeType, inner: int, outer: int) -> bool:
    """Whether the instruction at `inner` is part of the expression of a later one, at `outer`."""
    if inner >= outer:
        return False
    # Each is a first and a last line, then a first and a last column.
    part, whole = (next(islice(code.co_positions(), i // 2, None)) for i in (inner, outer))
    if None in part or None in whole:
        return False
    return (whole[0], whole[2]) <= (part[0], part[2]) and (part[1], part[3]) <= (whole[1], whole[3])
