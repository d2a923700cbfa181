"""Selecting a range along every axis."""

import builtins
import functools
import operator
from collections.abc import Sequence
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from distkit.core.devices.base import Array
from distkit.core.layout.layouts import Layout, balanced, replicated, split_layout
from distkit.core.layout.plans import (
    Box,
    Index,
    Piece,
    Plan,
    Tile,
    as_slice,
    full_box,
    positions_within,
    schedule,
)
from distkit.core.layout.spans import spans_within
from distkit.core.mesh import Mesh
from distkit.engine.fusion import moves
from distkit.engine.storage.blockwise import later
from distkit.engine.storage.exchange import exchange
from distkit.engine.storage.formulas import Formula
from distkit.engine.storage.sharded import Sharded, Slot
from distkit.engine.tape import Takes, recording
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Ints, Operand, checked_axes
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.movement import move
from distkit.engine.toolkit.operands import as_tensor
from distkit.engine.toolkit.recording import record
from distkit.engine.toolkit.stages import Picked
from distkit.engine.toolkit.views import viewed
from distkit.ops.windows.gradients import is_windows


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
    if x._node is not None and is_windows(x) and recording.get():
        # Their gradient must come as formulas, so any rows move only in a second step.
        x = _in_place(x, slice_plan(x._data.layout, tuple(map(ascending, box)), False))
        ways = (1 if rows.step > 0 else -1 for rows in box)
        box = tuple(kept[::way] for kept, way in zip(full_box(x.shape), ways))
    layout = x._data.layout
    plan = slice_plan(layout, box, layout.split is not None and box[layout.split].step < 0, gathers)
    if not plan.stays or (x._node is not None and x._node.takes is not Takes.TOTAL):
        return move(plan, [x])
    return _in_place(x, plan)


def _taken(data: Sharded, plan: Plan) -> Sharded:
    rule = None if data.is_lent else moves.slice_rule(plan)
    return moves.slicer(rule, data.reach)(data) if rule else exchange(plan, [data])


def _in_place(x: Tensor, plan: Plan) -> Tensor:
    """A slice that moves no data. Its gradient among zeros is made only as far as it is needed."""
    result = _taken(x._data, plan)
    if x._node is None:
        return Tensor(result)

    def vjp(grad: Tensor) -> Tensor:
        mesh, data = grad.mesh, grad._data
        form, places = (mesh, plan.sources[0], data.dtype), local_boxes(plan, mesh)
        placed = later(*form, _among_zeros, data, places, in_parts=True)
        return record(placed, (grad, lambda again: move(plan, [again])))

    return record(result, (x, vjp))


def _among_zeros(slot: Slot, grad: Array, places: dict[int, Index]) -> Formula:
    """A kernel: the gradient of a slice, which took `places` of each block."""
    place = places.get(slot.index)

    def part(tile: Tile) -> Array:
        values = slot.device.zeros(tuple(rows.stop - rows.start for rows in tile), grad.dtype)
        if place is not None and values.shape == slot.shape:
            values[place] = grad
        elif place is not None:
            taken = [range(length)[rows] for length, rows in zip(slot.shape, place)]
            hit = [positions_within(rows, at.start, at.stop) for rows, at in zip(taken, tile)]
            if all(found := [rows[some] for rows, some in zip(taken, hit)]):
                values[(*map(as_slice, found, [at.start for at in tile]),)] = grad[tuple(hit)]
        return values

    def add_to(block: Array) -> None:
        if place is not None:
            slot.xp.add(block[place], grad, out=block[place])

    return Formula(slot.shape, grad.dtype, part, add_to=add_to)


def boxed_view(x: Tensor, box: Box) -> Tensor:
    """`sliced`, for an op whose result is a view."""
    return viewed(sliced(x, box), x, Picked.of(x.shape, _tidy(box)))


def rows_of(x: Tensor, axis: int, start: int | None, stop: int | None) -> Tensor:
    """`x[start:stop]` along `axis`."""
    return x[(builtins.slice(None),) * axis + (builtins.slice(start, stop),)]


@functools.lru_cache(maxsize=512)
def local_boxes(plan: Plan, mesh: Mesh) -> dict[int, Index]:
    """For a slice that moves no data: by local shard, the part of it that the slice takes."""
    incoming = schedule(plan, mesh.placement).incoming
    return {move.from_block: move.taken for moves in incoming for move in moves}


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
    return boxed_view(x, tuple(box))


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
    return boxed_view(
        x, tuple(rows[::-1] if i in axes else rows for i, rows in enumerate(full_box(x.shape)))
    )
