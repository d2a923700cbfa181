"""Python's binary operators on tensors. A statement in a loop finds all it needs in one table."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from distkit.core.frames import is_own, user_frame
from distkit.engine.fusion.maps import held_number
from distkit.engine.tensors import Tensor, named
from distkit.engine.toolkit.calls import Entry, is_unwatched
from distkit.engine.toolkit.planning import Plans
from distkit.ops.elementwise import ufuncs
from distkit.ops.elementwise.applying import Plan, apply, fetch_for, from_ufunc, plan_for, run_near

# In place of a repeat. A number that never comes again, such as a time step, is not worth one.
_SEEN_ONCE, _UNFIT = (), False


class _Repeat(NamedTuple):
    plan: Plan
    entry: Entry
    number: Any  # the operand that is one, as a pending map holds it


def _repeat(name: str, inputs: tuple[Any, Any]) -> _Repeat | None:
    """None if an operand must be moved, or if the check reads the values of an operand."""
    operands = [x._data if type(x) is Tensor else x for x in inputs]
    try:
        plan = plan_for(from_ufunc(getattr(np, name)), operands)
    except (TypeError, ValueError, OverflowError):
        return None  # the op itself raises it, once the check has seen the call
    kinds = {x.split is None for x in inputs if type(x) is Tensor}
    if not plan.near or (len(kinds) > 1 and plan.mesh.transport.journal):
        return None
    number = None
    for x, dtype in zip(inputs, plan.rule.step.inputs):
        if type(x) is not Tensor and (number := held_number(x, dtype)) is None:
            return None
    return _Repeat(plan, Entry(getattr(ufuncs, name), *inputs), number)


def _repeating(general: Callable[[Tensor, Any], Any], name: str, reflected: bool) -> Any:
    known, op = Plans(), from_ufunc(getattr(np, name))

    def method(x: Tensor, y: Any) -> Any:
        first, view, kind = x._data, x._view, type(y)
        if x._node is not None or first.is_lent or (view and view.is_turned) or not is_unwatched():
            return general(x, y)
        if kind is Tensor:
            second, view = y._data, y._view
            if y._node is not None or second.is_lent or (view and view.is_turned):
                return general(x, y)
            key = first.form() + second.form()
        elif kind is int or (kind is float and y):  # 0.0 equals -0.0
            second, key = y, (first.form(), kind, y)
        else:
            return general(x, y)
        found = known.get(key)
        if not found:
            if found is _SEEN_ONCE or (found is None and kind is Tensor):
                known.keep(key, _repeat(name, (y, x) if reflected else (x, y)) or _UNFIT)
            elif found is None:
                known.keep(key, _SEEN_ONCE)
            return general(x, y)
        (plan, entry, number), frame = found, sys._getframe(1)
        if is_own[frame.f_globals.get("__name__")]:
            frame = user_frame(frame)
        entry.note(frame)
        operands = held = (second, first) if reflected else (first, second)
        if plan.near.fetch:
            fetch_for(plan.near, operands)
            return apply(op, *((y, x) if reflected else (x, y)))
        if number is not None:
            held = (number, first) if reflected else (first, number)
        return Tensor(run_near(plan, operands, held, frame))

    return named(method, name)


for _name, _general in list(vars(Tensor).items()):
    if (_op := getattr(_general, "op", None)) and _op[0] not in ("matmul", "divmod"):
        setattr(Tensor, _name, _repeating(_general, *_op))
