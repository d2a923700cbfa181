"""`reshape`: C order is kept, and data stays in its shard where the boundaries allow."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distkit.core.layout.layouts import Layout, Shape, balanced, split_layout
from distkit.core.layout.plans import Piece, Plan, full_box
from distkit.core.layout.spans import spans_between, spans_within
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Ints, Operand, integers
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.memory_order import (
    checked_order,
    either_order,
    reading_order,
    strides_of,
)
from distkit.engine.toolkit.movement import gathered, move, relayout
from distkit.engine.toolkit.operands import as_tensor
from distkit.engine.toolkit.planning import planned
from distkit.engine.toolkit.recording import snapshot
from distkit.engine.toolkit.stages import Reshaped, is_dense, reshaped_strides
from distkit.engine.toolkit.views import as_array, is_scalar, viewed
from distkit.ops.shape.axes import reblocked, regrouped, transpose


@op(view=True)
def reshape(x: Operand, shape: Ints, order: str = "C", *, copy: bool | None = None) -> Tensor:
    """The same elements, in C or Fortran ("F") order, under another shape; one length may be -1.

    A row of the result's split axis belongs to the shard of its first element. If the split axis
    is merged into an earlier one, the result is balanced. It is a view where NumPy's would
    be, unless `copy` is True; False refuses to copy.
    """
    x = as_tensor(x)
    shape = _resolved(shape, x)
    if order != "C" and _resolved_order("reshape", x, order, "CFA") == "F":
        return transpose(reshape(transpose(x), shape[::-1], copy=copy))
    is_c_ordered = x._view is None or (x._view.is_whole and not x._view.is_turned)
    is_view = is_c_ordered or reshaped_strides(x.shape, strides_of(x), shape) is not None
    if copy is False and not is_view:
        raise ValueError(f"reshape: these strides cannot give shape {shape} without a copy")
    if copy or not is_view:
        return as_array(_reshaped(snapshot(x), shape))
    return viewed(_reshaped(x, shape), x, _stage(x._data.layout, shape))


@planned
def _stage(source: Layout, shape: Shape) -> Reshaped:
    stays = source.split is None or (bool(shape and source.size) and not _plan(source, shape)[1])
    return Reshaped(source.shape, shape, stays)


def _reshaped(x: Tensor, shape: Shape) -> Tensor:
    if x.split is None or not shape:
        return regrouped(gathered(x), shape, None)
    if shape == x.shape:
        return regrouped(x, shape, x.split)
    if not x.size:
        layout = balanced(shape, min(x.split, len(shape) - 1), x._data.layout.num_shards)
        return reblocked(x, layout)
    target, route = _plan(x._data.layout, shape)
    return reblocked(_strung(reblocked(x, route[0]), route[1]) if route else x, target)


@op(method=True, view=True)
def ravel(x: Operand, order: str = "C") -> Tensor:
    """All elements along one axis, in any of NumPy's orders: a view if they lie that way."""
    x = _in_reading_order("ravel", as_tensor(x), order)
    return reshape(x, -1, copy=None if is_dense(x.shape, strides_of(x)) else True)


def flattened(x: Tensor, order: str) -> Tensor:
    return reshape(_in_reading_order("flatten", x, order), -1, copy=True)


def axis_or_flat(name: str, x: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """For an op along `axis`, or of the flattened `x` if that is None: both, checked."""
    return (ravel(x), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim, name))


def axis_or_vector(name: str, x: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """`axis_or_flat`, for the ops to which NumPy lets a 0-d array pass as a vector."""
    return axis_or_flat(name, x if x.ndim else ravel(x), axis)


def _resolved_order(name: str, x: Tensor, order: Any, allowed: str) -> str:
    order = checked_order(name, "C" if order is None else order, allowed)
    return either_order(x) if order == "A" else order


def _in_reading_order(name: str, x: Tensor, order: Any) -> Tensor:
    if order == "C" or (order := _resolved_order(name, x, order, "CFAK")) == "C":
        return x
    return transpose(x, None if order == "F" else reading_order(x))


def check_in_place(x: Tensor, shape: Any) -> None:
    """For `x.shape = shape`."""
    if is_scalar(x) or reshaped_strides(x.shape, strides_of(x), _resolved(shape, x)) is None:
        raise AttributeError(
            f"shape: this tensor cannot take shape {shape} in place; use x = x.reshape(...)"
        )


def _resolved(shape: Any, x: Tensor) -> Shape:
    if isinstance(shape, str | type | np.dtype):
        raise TypeError(
            f"a tensor's memory cannot be viewed as {shape}; x.astype converts the values, and "
            "x.numpy().view reads the bytes"
        )
    dims = integers(shape)
    if (resolved := _completed(dims, x.size)) is None:
        raise ValueError(f"reshape: cannot give shape {shape} to a tensor of shape {x.shape}")
    return resolved


@planned
def _completed(dims: Shape, size: int) -> Shape | None:
    known = math.prod(dim for dim in dims if dim != -1)
    if dims.count(-1) == 1 and known > 0:
        dims = tuple(size // known if dim == -1 else dim for dim in dims)
    return dims if math.prod(dims) == size and all(dim >= 0 for dim in dims) else None


def _counterpart(old: Shape, split: int, new: Shape) -> tuple[int, int]:
    """The last axis of `old`, up to `split`, at which an axis of `new` starts; and that axis."""
    for axis in range(split, -1, -1):
        before = math.prod(old[:axis])
        found = [j for j in range(len(new)) if math.prod(new[:j]) == before]
        if found:
            return axis, min(found, key=lambda j: (new[j] != old[axis], new[j] == 1))
    raise AssertionError("axis 0 always has a counterpart")


@planned
def _plan(source: Layout, shape: Shape) -> tuple[Layout, tuple[Layout, Layout] | None]:
    """The result's layout. If rows must move: the source as laps, and those strung into a line."""
    assert source.split is not None
    old, split, count = source.shape, source.split, source.num_shards
    old_axis, axis = _counterpart(old, split, shape)
    outer, laps = math.prod(shape[:axis]), math.prod(old[old_axis:split])
    row, new_row = math.prod(old[split + 1 :]), math.prod(shape[axis + 1 :])
    if laps == 1 and row == new_row:
        return source.reshaped(shape, axis), None
    # Seen as (outer, laps, lap), the result strings the laps together.
    lap = old[split] * row
    elements = spans_between(*(source.spans.bounds * row))
    if laps == 1:
        target = split_layout(shape, axis, spans_within(elements, range(0, lap, new_row)))
    else:
        target = balanced(shape, axis, count)
    line = split_layout((outer, 1, laps * lap), 2, spans_between(*(target.spans.bounds * new_row)))
    in_laps = split_layout((outer, laps, lap), 2, elements)
    return target, None if in_laps is line else (in_laps, line)


def _strung(source: Tensor, line: Layout) -> Tensor:
    _, laps, lap = source.shape
    if laps > 4 * line.num_shards:
        # Too many for a piece each, and enough to deal out whole.
        source = relayout(source, balanced(source.shape, 1, line.num_shards))
        held = spans_between(*(source._data.layout.spans.bounds * lap))
        return relayout(reblocked(source, split_layout(line.shape, 2, held)), line)
    return move(laps_plan(source._data.layout, 1, line), [source])


def laps_plan(source: Layout, axis: int, line: Layout) -> Plan:
    """Lay the rows of `axis` end to end along the next axis, with a piece for each."""
    (laps, lap), box, pieces = source.shape[axis : axis + 2], full_box(source.shape), []
    for i in range(laps):
        taken = (*box[:axis], range(i, i + 1), *box[axis + 1 :])
        given = (*box[:axis], range(1), range(i * lap, (i + 1) * lap), *box[axis + 2 :])
        pieces.append(Piece(0, taken, given))
    return Plan((source,), line, tuple(pieces))
