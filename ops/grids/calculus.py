"""Differences and integrals along an axis. Across the split axis, only neighbouring rows travel."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import distkit as dk
from distkit.core.layout.layouts import with_length
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Ints, Operand, checked_axes
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.movement import move
from distkit.engine.toolkit.operands import as_tensor, as_tensors, cast
from distkit.engine.toolkit.recording import snapshot
from distkit.ops.shape.axes import along_axis
from distkit.ops.shape.joining import join_plan
from distkit.ops.slicing import rows_of


def _strung(parts: list[Tensor], axis: int, like: Tensor) -> Tensor:
    """`concat`, straight into the layout of `like`, so that no row goes away and comes back."""
    stretches = [(i, range(part.shape[axis])) for i, part in enumerate(parts)]
    plan = join_plan([part._data.layout for part in parts], axis, stretches, like._data.layout)
    return move(plan, [cast(part, like.dtype) for part in parts])


@op
def diff(
    a: Operand, n: int = 1, axis: int = -1, prepend: Operand = None, append: Operand = None
) -> Tensor:
    """Each element less the one before it, `n` times over, after `prepend` and `append` join."""
    a = as_tensor(a)
    if n < 0 or not a.ndim:
        raise ValueError(f"diff: cannot take differences of order {n} of shape {a.shape}")
    axis = normalize_axis_index(axis, a.ndim, "diff")
    if n and (prepend is not None or append is not None):
        parts = as_tensors(*(part for part in (prepend, a, append) if part is not None))
        row = with_length(a.shape, axis, 1)
        a = dk.concat([part if part.ndim else part.broadcast_to(row) for part in parts], axis)
    difference = dk.not_equal if a.dtype == bool else dk.subtract
    if n > 1 and n >= a.shape[axis]:  # nothing will be left, however many rounds it takes
        a, n = rows_of(a, axis, None, 1), 1
    for _ in range(n):
        a = difference(rows_of(a, axis, 1, None), rows_of(a, axis, None, -1))
    return a if n else snapshot(a)


@op
def ediff1d(ary: Operand, to_end: Operand = None, to_begin: Operand = None) -> Tensor:
    """`diff` of the flattened tensor, between `to_begin` and `to_end`."""
    flat = dk.ravel(ary)
    steps = flat[1:] - flat[:-1]
    parts = [dk.ravel(part) for part in (to_begin, steps, to_end) if part is not None]
    if not all(np.can_cast(part.dtype, flat.dtype, "same_kind") for part in parts):
        raise TypeError(f"ediff1d: to_begin and to_end must be of the same kind as {flat.dtype}")
    return dk.concat([cast(part, flat.dtype) for part in parts]) if len(parts) > 1 else steps


@op(step=False)
def gradient(f: Operand, *varargs: Operand, axis: Ints | None = None, edge_order: int = 1) -> Any:
    """The slope along each of `axis` by central differences: a tensor, or a tuple for several axes.

    `varargs` has each axis's spacing or coordinates, or one spacing for all.
    """
    f = as_tensor(f)
    axes = checked_axes(axis, f.ndim)
    spacings = varargs or (1.0,)
    if len(spacings) == 1 and not np.ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"gradient: {len(spacings)} spacings do not fit {len(axes)} axes")
    if edge_order > 2:
        raise ValueError(f"gradient: edge_order must be 1 or 2, not {edge_order}")
    f = cast(f, np.dtype(np.float64)) if f.dtype.kind in "iu" else f
    slopes = tuple(_slope(f, *pair, edge_order) for pair in zip(axes, spacings))
    return slopes[0] if len(slopes) == 1 else slopes


def _slope(f: Tensor, axis: int, spacing: Any, edge_order: int) -> Tensor:
    length = f.shape[axis]
    if length <= edge_order:
        raise ValueError(f"gradient: axis {axis} of {f.shape} needs {edge_order + 1} elements")
    if np.shape(spacing) not in ((), (length,)):
        raise ValueError(f"gradient: coordinates of shape {np.shape(spacing)} do not fit {length}")
    is_even = not np.ndim(spacing)
    steps = spacing if is_even else diff(as_tensor(spacing, f.mesh) + 0.0)
    if not is_even and not steps.requires_grad and (steps == steps[0]).all():
        # As in NumPy, a slope then leaves out its own point, which may be NaN.
        is_even, steps = True, steps[0]

    def step(start: int, stop: int | None) -> Any:
        return steps if is_even else along_axis(steps[start:stop], axis, f.ndim)

    def chord(start: int, stop: int | None) -> Tensor:
        """The slopes of the intervals from `start` to `stop`."""
        first, end, _ = slice(start, stop).indices(length - 1)
        rise = rows_of(f, axis, first + 1, end + 1) - rows_of(f, axis, first, end)
        return rise / step(start, stop)

    def edge(near: tuple[int, Any], far: tuple[int, Any]) -> Tensor:
        if edge_order < 2:
            return chord(*near)
        bend = (chord(*near) - chord(*far)) / (step(*near) + step(*far))
        return chord(*near) + bend * step(*near)

    if is_even:
        inner = (rows_of(f, axis, 2, None) - rows_of(f, axis, None, -2)) / (2.0 * steps)
    else:
        before, after = step(0, -1), step(1, None)
        inner = (chord(0, -1) * after + chord(1, None) * before) / (before + after)
    return _strung([edge((0, 1), (1, 2)), inner, edge((-1, None), (-2, -1))], axis, f)


@op
def trapezoid(y: Operand, x: Operand = None, dx: Operand = 1.0, axis: int = -1) -> Tensor:
    """The integral along `axis` by the trapezoid rule, at the coordinates `x` or spacing `dx`."""
    y = as_tensor(y)
    own = normalize_axis_index(axis, y.ndim, "trapezoid")
    if x is not None:
        x = as_tensor(x, y.mesh)
        dx = along_axis(diff(x), own, y.ndim) if x.ndim == 1 else diff(x, axis=axis)
    return ((rows_of(y, own, 1, None) + rows_of(y, own, None, -1)) * dx / 2.0).sum(axis)


@op
def unwrap(
    p: Operand, discont: float | None = None, axis: int = -1, *, period: float = 2 * math.pi
) -> Tensor:
    """Remove the jumps larger than `discont`, or half a `period`, by adding whole periods."""
    p = as_tensor(p)
    axis = normalize_axis_index(axis, p.ndim, "unwrap")
    p = cast(p, np.result_type(p.dtype, period))
    jumps = diff(p.detach(), axis=axis)
    half = period // 2 if p.dtype.kind in "iu" else period / 2
    wrapped = (jumps + half) % period - half
    if 2 * half == period:
        # A jump of just half a period keeps its direction.
        wrapped = dk.where((wrapped == -half) & (jumps > 0), half, wrapped)
    is_small = abs(jumps) < (period / 2 if discont is None else discont)
    added = dk.where(is_small, 0, wrapped - jumps).cumsum(axis)
    return _strung([rows_of(p, axis, 0, 1), rows_of(p, axis, 1, None) + added], axis, p)
