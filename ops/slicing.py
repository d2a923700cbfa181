"""Selecting a range along every axis."""

import builtins
import functools
import operator
from collections.abc import Sequence
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from distkit.core.layout.layouts import Layout, balanced, replicated, split_layout
from distkit.core.layout.plans import (
    Box,
    Index,
    Piece,
    Plan,
    full_box,
    schedule,
)
from distkit.core.layout.spans import spans_within
from distkit.core.mesh import Mesh
from distkit.engine.storage.deferred import AmongZeros
from distkit.engine.storage.exchange import exchange
from distkit.engine.tape import Takes, recording
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Ints, Operand, checked_axes
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.movement import move
from distkit.engine.toolkit.operands import as_tensor
from distkit.engine.toolkit.recording import record
from distkit.ops.windows.gradients import Unexpanded, among_zeros, is_windows


@functools.lru_cache(maxsize=512)
def slice_plan(source: Layout, box: Box, reverses: bool, gathers: bool = False) -> Plan:
    """Ascending rows stay in their shards; `reverses` balances them, `gathers` replicates them.

    Ranges of under two elements are equal whatever their step, hence the flag.
    """
    box, shape, axis = _tidy(box), tuple(map(len, box)), source.split
    if axis is None or gathers:
        target = replicated(shape)
    elif reverses:
        target = balanced(shape, axis, source.num_shards)
    else:
        rows = box[axis]
        target = split_layout(shape, axis, spans_within(source.spans, ascending(rows)))
    stays = axis is None or not (reverses or gathers)
    return Plan((source,), target, (Piece(0, box, full_box(shape)),), stays=stays)


def ascending(rows: range) -> range:
    """The same rows in rising order, with numbers no larger than the axis is long."""
    if len(rows) < 2:
        return range(rows[0], rows[0] + 1) if rows else range(0)
    return rows if rows.step > 0 else rows[::-1]


def _tidy(box: Box) -> Box:
    """Without the steps, which may be huge, of ranges too short to use them."""
    return tuple(rows if len(rows) > 1 else ascending(rows) for rows in box)


def sliced(x: Tensor, box: Box, gathers: bool = False) -> Tensor:
    layout = x._data.layout
    reverses = layout.split is not None and box[layout.split].step < 0
    if is_windows(x) and recording.get():
        x = _sliced_windows(x, tuple(map(ascending, box)))
        box = tuple(
            kept[:: 1 if rows.step > 0 else -1] for kept, rows in zip(full_box(x.shape), box)
        )
    layout = x._data.layout
    plan = slice_plan(layout, box, reverses, gathers)
    if x._node is None or x._node.takes is not Takes.TOTAL or not plan.stays:
        return move(plan, [x])

    def vjp(grad: Tensor) -> Tensor:
        # A stencil has many slices of one tensor, which should not each cost a pass over it.
        placed = AmongZeros(grad._data, layout, local_boxes(plan, grad._data.mesh))
        return record(placed, (grad, lambda again: move(plan, [again])))

    return record(exchange(plan, [x._data]), (x, vjp))


def rows_of(x: Tensor, axis: int, start: int | None, stop: int | None) -> Tensor:
    """`x[start:stop]` along `axis`."""
    return x[(builtins.slice(None),) * axis + (builtins.slice(start, stop),)]


@functools.lru_cache(maxsize=512)
def local_boxes(plan: Plan, mesh: Mesh) -> dict[int, Index]:
    """For a slice that moves no data: by local shard, the part of it that the slice takes."""
    incoming = schedule(plan, mesh.placement).incoming
    return {move.from_block: move.taken for moves in incoming for move in moves}


def _sliced_windows(x: Tensor, box: Box) -> Tensor:
    """The reversed plan would put the gradient among zeros as large as the windows expanded."""
    mesh, layout = x.mesh, x._data.layout
    plan = slice_plan(layout, box, False)
    places = local_boxes(plan, mesh)

    def vjp(grad: Tensor) -> Tensor:
        placed = Unexpanded(mesh, layout, grad.dtype, among_zeros, grad._data, places)
        return record(placed, (grad, lambda again: move(plan, [again])))

    return record(exchange(plan, [x._data]), (x, vjp))


@op(method=True, view=True)
def slice(
    x: Operand,
    starts: Sequence[int],
    ends: Sequence[int],
    axes: Sequence[int] | None = None,
    steps: Sequence[int] | None = None,
) -> Tensor:
    """`x[start:end:step]` along each of `axes`: ONNX Slice's arguments, NumPy's clamping.

    `axes` defaults to the first `len(starts)`. With a positive step on the split axis no data
    moves and shards turn uneven; with a negative one the result is balanced.

    >>> slice(np.arange(10), [8], [2], steps=[-2]).tolist()
    [8, 6, 4]
    """
    x = as_tensor(x)
    starts, ends = _integers(starts), _integers(ends)
    axes = list(range(len(starts))) if axes is None else _integers(axes)
    steps = [1] * len(starts) if steps is None else _integers(steps)
    given = f"starts={starts}, ends={ends}, axes={axes}, steps={steps}"
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise ValueError(f"slice: the lists must have one length: {given}")
    axes = [normalize_axis_index(axis, x.ndim, "slice") for axis in axes]
    if len(set(axes)) < len(axes):
        raise ValueError(f"slice: an axis is repeated: {given}")
    if 0 in steps:
        raise ValueError(f"slice: a step cannot be zero: {given}")
    box = list(full_box(x.shape))
    for axis, start, end, step in zip(axes, starts, ends, steps):
        box[axis] = box[axis][builtins.slice(start, end, step)]
    return sliced(x, tuple(box))


def _integers(values: Any) -> list[int]:
    listed = values.tolist() if type(values) is Tensor else values
    if not hasattr(listed, "__iter__"):
        raise TypeError(f"slice: expected a list with an integer per axis, not {values!r}")
    return [operator.index(value) for value in listed]


@op(method=True, view=True)
def flip(x: Operand, axis: Ints | None = None) -> Tensor:
    """Reverse `axis`, or all axes. Reversing the split axis gives a balanced result."""
    x = as_tensor(x)
    axes = checked_axes(axis, x.ndim)
    return sliced(
        x, tuple(rows[::-1] if i in axes else rows for i, rows in enumerate(full_box(x.shape)))
    )
