"""An elementwise op as a pending array, which runs in one pass with the ops before and after it."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from distkit.core.frames import user_frame
from distkit.core.layout.layouts import Layout
from distkit.core.layout.spans import Spans
from distkit.core.mesh import Mesh
from distkit.engine.fusion import ghosts, gpu, sizes
from distkit.engine.fusion.expressions import Expression
from distkit.engine.fusion.moves import reach_of
from distkit.engine.fusion.origins import Origin, watched_errors
from distkit.engine.fusion.scheduler import Traced, enter, traits_of
from distkit.engine.fusion.steps import Step, cast_step, select_step, ufunc_step
from distkit.engine.storage.sharded import Kernel, Sharded, compute, copied

# A caller's array is copied, so that the op can wait, if the result is this many times as large.
_WORTH_A_COPY = 8
_EXACT_INTEGERS = 2**53
_WEAK = (int, float, complex)  # NumPy lets the other operands decide their precision


class Map(Traced):
    """A step whose operands are aligned arrays, and numbers as 0-d arrays."""

    __slots__ = ("layout", "step", "suits_gpus")

    def __init__(self, step: Step, layout: Layout, casts: Sequence[Step]) -> None:
        self.step, self.layout = step, layout
        self.suits_gpus = all(map(gpu.formula, (step, *casts)))


@functools.lru_cache(maxsize=1024, typed=True)
def map_rule(fn: Any, layout: Layout, dtype: np.dtype, *kinds: Any) -> Map | None:
    """For a ufunc, `np.where`, or `np.astype` as a cast; None if it must run at its call.

    An array's kind is its dtype, and a number's is a number like it.
    """
    arrays = [kind for kind in kinds if isinstance(kind, np.dtype)]
    # The engine takes arrays as buffers, which NumPy does not give for bfloat16.
    if fn is None or any(each.kind == "V" for each in (dtype, *arrays)):
        return None
    step = _step(fn, dtype, kinds)
    if step is None or step.dtype != dtype:
        return None
    pairs = [pair for pair in zip(kinds, step.inputs) if isinstance(pair[0], np.dtype)]
    casts: list[Any] = [cast_step(own, wanted) for own, wanted in pairs if own != wanted]
    return Map(step, layout, casts) if all(casts) else None


def _step(fn: Any, dtype: np.dtype, kinds: Sequence[Any]) -> Step | None:
    if fn is np.where:
        return select_step(dtype)
    if fn is np.astype:
        return cast_step(kinds[0], dtype)
    types: Any = tuple(type(x) if type(x) in _WEAK else np.result_type(x) for x in kinds)
    by_numbers = not any(isinstance(x, np.dtype) for x in kinds[1:])
    is_two = by_numbers and len(kinds) > 1 and bool(kinds[-1] == 2)
    return ufunc_step(fn, types, by_numbers, is_two)


def chained(fn: Any, layout: Layout, dtype: np.dtype, *operands: Sharded) -> Sharded | None:
    """`fn` of aligned arrays, pending; None if the caller is to compute it now."""
    mesh = operands[0].mesh
    if not sizes.is_worth_waiting(mesh, layout):
        return None
    rule = map_rule(fn, layout, dtype, *[x.dtype for x in operands])
    return waiting(rule, mesh, operands) if rule else None


def waiting(rule: Map, mesh: Mesh, operands: Sequence[Any]) -> Sharded | None:
    """`rule` of aligned arrays and numbers, pending; None if it must run now."""
    watched = watched_errors() if mesh.is_on_cpus else 0
    if watched is None or not mesh.fuse or not (mesh.is_on_cpus or rule.suits_gpus):
        return None
    taken, steps, step = [], 0, rule.step
    for x, dtype in zip(operands, step.inputs):
        if type(x) is not Sharded:
            x = _number(x, dtype)
        # An operand that is broadcast would be computed again for each use of an element.
        elif x.steps and x.layout is rule.layout:
            steps += x.steps
        elif (x.traits or traits_of(x)).is_borrowed:
            x = copied(x) if x.layout.size * _WORTH_A_COPY <= rule.layout.size else None
        # NumPy takes other loops for reversed arrays, which round in another way.
        if x is None or (not step.is_exact and _is_reversed(x)):
            return None
        taken.append(x)
    result = Sharded(mesh, rule.layout, step.dtype, None, rule, taken)
    result.origin = Origin(user_frame(sys._getframe(2)), watched)
    enter(result, steps)
    return result


def _is_reversed(x: Any) -> bool:
    return type(x) is Sharded and not x.steps and traits_of(x).is_reversed


def _number(value: Any, dtype: np.dtype) -> np.ndarray | None:
    """NumPy has rules of its own for an integer that does not fit."""
    if type(value) is int and abs(value) > _EXACT_INTEGERS:
        return None
    try:
        return np.array(value, dtype)
    except OverflowError:
        return None


def mapped(rule: Map, mesh: Mesh, kernel: Kernel, operands: Sequence[Any]) -> Sharded:
    """`rule` of aligned operands: pending where that pays, and else by `kernel`.

    Either way it has the rows that all its operands reach, so later messages are the same.
    """
    layout, is_worth_it = rule.layout, sizes.is_worth_waiting(mesh, rule.layout)
    reach = (
        _reach(layout, operands) if mesh.is_on_cpus or (is_worth_it and rule.suits_gpus) else None
    )
    result = waiting(rule, mesh, operands) if is_worth_it or reach is not None else None
    if result is not None:
        result.reach = result.held = reach
        return result
    result = compute(mesh, layout, rule.step.dtype, kernel, *operands)
    if reach is not None:
        _add_margins(result, rule, operands, reach)
    return result


def _reach(layout: Layout, operands: Sequence[Any]) -> Spans | None:
    reaches = []
    for x in operands:
        if type(x) is Sharded and x.layout.num_shards:
            if (reach := x.reach and reach_of(x)) is None:
                return None
            reaches.append(reach)
    return ghosts.common_reach(layout, *reaches) if reaches else None


def _add_margins(result: Sharded, rule: Map, operands: Sequence[Any], reach: Spans) -> None:
    """The shards that own these rows report their errors."""
    with np.errstate(all="ignore"):
        pairs = zip(operands, rule.step.inputs)
        taken = [x if type(x) is Sharded else _number(x, dtype) for x, dtype in pairs]
    if all(x is not None for x in taken):
        twin = Sharded(result.mesh, result.layout, result.dtype, None, rule, taken)
        twin.origin, twin.held = Origin(sys._getframe(), 0), reach
        result.ghosts = ghosts.margins(Expression(twin))
        result.reach = result.held = reach
