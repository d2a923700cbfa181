"""`x[...]`."""

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from distkit.core.devices.base import Array
from distkit.core.devices.cpu import HOST
from distkit.core.layout.choice import grown
from distkit.core.layout.layouts import Layout, Shape, balanced, replicated, with_length
from distkit.core.layout.plans import Plan, Tile, full_box
from distkit.engine import native
from distkit.engine.fusion import moves
from distkit.engine.operators import operated
from distkit.engine.storage.blockwise import later
from distkit.engine.storage.exchange import exchange, local_views
from distkit.engine.storage.formulas import Formula
from distkit.engine.storage.sharded import Sharded, Slot, copied
from distkit.engine.storage.stream_views import picked_stream
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.broadcasting import spread
from distkit.engine.toolkit.calls import collective
from distkit.engine.toolkit.movement import relayout
from distkit.engine.toolkit.operands import mesh_of
from distkit.engine.toolkit.planning import plain_words, planned
from distkit.engine.toolkit.recording import record, snapshot, unchanged
from distkit.engine.toolkit.repeats import Run, direct
from distkit.engine.toolkit.stages import Picked, with_axes
from distkit.engine.toolkit.views import is_scalar, make_view, wants_view
from distkit.ops.indexing.masks import lone_mask, masked, moved_axis
from distkit.ops.indexing.parsing import Selection, is_array_index, parse
from distkit.ops.indexing.points import (
    check_bounds,
    pick,
    points_shape,
    true_positions,
)
from distkit.ops.shape.axes import permuted, regrouped
from distkit.ops.slicing import slice_plan, sliced

_NO_AXES = replicated(())


def read_plain(x: Tensor, index: Any) -> Tensor | None:
    """`x[index]` for a replicated `x`, if NumPy can take it with no plan, as element loops need."""
    data = x._data
    if x._node is not None or not is_plain_array(data) or not native.is_plain_call(index):
        return None
    part = data.stored[0][index]
    if type(part) is not np.ndarray:
        return Tensor(Sharded(data.mesh, _NO_AXES, data.dtype, [np.array(part)]))
    result = Tensor(Sharded(data.mesh, replicated(part.shape), data.dtype, [part]))
    if not wants_view(sys._getframe(2)):
        return result
    given = index if isinstance(index, tuple) else (index,)
    return make_view(result, x, Picked(data.layout.shape, given), index)


def _repeat(x: Tensor, index: Any) -> Run | None:
    """For a basic index of a split tensor without a history, that gives a view."""
    given, layout = index if isinstance(index, tuple) else (index,), x._data.layout
    if plain_words(given) is None or x._node is not None or layout.split is None:
        return None
    selection = parse(x, given)
    if _is_element(selection, given) or (take := _taker(x, selection)) is None:
        return None
    stage = stage_of(x.shape, selection)
    run = functools.partial(native.indexed, take, (stage,))
    return direct(run) if layout.split in selection.sources else run


def _taker(x: Tensor, selection: Selection) -> Callable[[Sharded], Sharded] | None:
    """`boxed`, for arrays that are laid out as `x` is."""
    layout, (box, shape, sources, *_) = x._data.layout, selection
    if layout.split not in sources:
        return functools.partial(_far, slice_plan(layout, box, False, True), replicated(shape))
    plan = slice_plan(layout, box, box[layout.split or 0].step < 0)
    if sources == tuple(range(layout.ndim)) and (rule := moves.slice_rule(plan)):
        return moves.slicer(rule, x._data.reach)
    if not (plan.stays and (views := local_views(plan, x.mesh.placement))):
        return None
    places = [with_axes(view[:-1], sources) for view in views]
    target = plan.target.reshaped(shape, sources.index(layout.split))
    return functools.partial(_views, target, places)


def _far(plan: Plan, layout: Layout, data: Sharded) -> Sharded:
    (block,) = exchange(plan, [data]).blocks
    return Sharded(data.mesh, layout, data.dtype, [block.reshape(layout.shape)])


def _views(layout: Layout, places: list[Any], data: Sharded) -> Sharded:
    return Sharded(data.mesh, layout, data.dtype, list(map(operator.getitem, data.blocks, places)))


def _copies(entry: Any) -> bool:
    """An array without axes selects as an integer does, but NumPy still copies for it."""
    if type(entry) is Tensor and not is_scalar(entry):
        return True
    return isinstance(entry, np.ndarray) or is_array_index(entry)


def _may_change(entry: Any) -> bool:
    """Whether it is a slice with an array for a bound."""
    return type(entry) is slice and any(map(_copies, (entry.start, entry.stop, entry.step)))


def _is_element(selection: Selection, given: tuple[Any, ...]) -> bool:
    return not selection.shape and not any(entry is ... for entry in given)


@functools.partial(collective, planner=_repeat)
def getitem(x: Tensor, index: Any) -> Tensor:
    """`x[index]`: a view where NumPy's is one, if the call is the user's."""
    given = index if isinstance(index, tuple) else (index,)
    selection = parse(x, given)
    if selection.arrays:
        return _picked(x, selection)
    result = boxed(x, selection)
    if _is_element(selection, given):
        # It must not keep the memory under it from being written in place.
        return record(copied(result._data), (result, unchanged))
    if any(map(_copies, given)) or not wants_view(sys._getframe(1)):
        return result
    # An index that can come to mean other rows does not identify the view.
    key = object() if any(map(_may_change, given)) else index
    return make_view(result, x, stage_of(x.shape, selection), key)


operated["getitem"] = getitem.calls  # type: ignore[attr-defined]


def stage_of(shape: Shape, selection: Selection) -> Picked:
    return _stage(shape, selection.box, selection.sources)


_stage = planned(Picked.of)


def is_plain_array(data: Sharded) -> bool:
    """Whether its one block is all of it, on the host: NumPy can then index it with no plan."""
    return data.layout.is_replicated and data.mesh.is_on_cpus and data.stored is not None


def _picked(x: Tensor, selection: Selection) -> Tensor:
    result = x if _keeps_all(x, selection) else boxed(x, selection)
    if lone := lone_mask(selection):
        result = masked(result, *lone)
        result = permuted(result, moved_axis(result.ndim, lone[0], selection.place))
    else:
        order, indices = point_indices(selection)
        result, indices = _split_if_grown(result, indices, order, selection.place)
        if _repeats_a_table(result, indices, order[0]) and selection.place == order[0]:
            return _looked_up(result, indices[0], order[0])
        if x.mesh.has_streams and (found := _streamed(result, indices, order[0], selection.place)):
            return Tensor(found)
        result = pick(permuted(result, order), indices)
        result = permuted(result, final_order(selection, len(points_shape(indices)), result.ndim))
    return result


def _split_if_grown(
    x: Tensor, indices: list[Tensor], order: tuple[int, ...], place: int
) -> tuple[Tensor, list[Tensor]]:
    """In `distkit.numpy`, split small operands so that their large result comes out split."""
    count, layouts = mesh_of([x, *indices]).auto_shards, [t._data.layout for t in (x, *indices)]
    if not count or not all(layout.is_replicated for layout in layouts):
        return x, indices
    grid, rest = points_shape(indices), order[len(indices) :]
    lengths = [x.shape[axis] for axis in rest]
    axis = grown(replicated((*lengths[:place], *grid, *lengths[place:])), layouts, count).split
    if axis is None:
        return x, indices
    if place <= axis < place + len(grid):
        return x, [spread(index, balanced(grid, axis - place, count)) for index in indices]
    return relayout(x, balanced(x.shape, rest[axis - len(grid) * (axis > place)], count)), indices


def _streamed(x: Tensor, indices: list[Tensor], axis: int, place: int) -> Sharded | None:
    """Rows that one replicated vector picks, as a stream, where they can be one."""
    rows, *others = indices
    if others or rows.ndim != 1 or rows.split is not None or place != axis:
        return None
    if x._node is not None or x.split is None or not (x.size and rows.size):
        return None
    return picked_stream(x._data, axis, HOST.put(rows._data.blocks[0]))


def _keeps_all(x: Tensor, selection: Selection) -> bool:
    """Whether the first step changes nothing. Its gradient would still be a pass over `x`."""
    return selection[:3] == (full_box(x.shape), x.shape, tuple(range(x.ndim)))


def _repeats_a_table(x: Tensor, indices: list[Tensor], axis: int) -> bool:
    """Whether one vector of indices makes a replicated result that is much larger than `x`."""
    rows, *others = indices
    is_plain = not others and rows.ndim == 1 and rows.split is None and x._data.layout.is_replicated
    return is_plain and x._node is None and rows.size > 2 * x.shape[axis]


def _looked_up(table: Tensor, rows: Tensor, axis: int) -> Tensor:
    """In `x - means[labels]` each shard of a split `x` takes only its own rows from the table."""

    def kernel(slot: Slot, values: Array, places: Array) -> Formula:
        def part(tile: Tile) -> Array:
            within = values[with_length(tile, axis, slice(None))]
            return slot.xp.ascontiguousarray(within[(slice(None),) * axis + (places[tile[axis]],)])

        return Formula(slot.shape, values.dtype, part)

    form = table.mesh, replicated(with_length(table.shape, axis, rows.size)), table.dtype
    return Tensor(later(*form, kernel, table._data, rows._data, in_parts=True, is_kept=True))


def boxed(x: Tensor, selection: Selection) -> Tensor:
    """The first step of a selection. An integer on the split axis gives a replicated result."""
    if x._data.in_parts and _keeps_all(x, selection):
        return snapshot(x)  # xarray indexes one axis at a time, also those that it keeps whole
    layout = x._data.layout
    keeps_split = layout.split is not None and layout.split in selection.sources
    part = sliced(x, selection.box, not keeps_split)
    if selection.sources == tuple(range(layout.ndim)):
        return part
    axis = selection.sources.index(layout.split) if keeps_split else None
    return regrouped(part, selection.shape, axis)


def point_indices(selection: Selection) -> tuple[tuple[int, ...], list[Tensor]]:
    """The order that brings the picked axes to the front, and a checked index tensor for each."""
    indices: dict[int, Tensor] = {}
    for axis, array in selection.arrays.items():
        indices.update(enumerate(true_positions(array) if array.dtype == bool else [array], axis))
    # As in NumPy, an index that selects nothing is not held to the bounds.
    if all(points_shape(list(indices.values()))):
        for axis, array in selection.arrays.items():
            if array.dtype != bool:
                check_bounds(array, selection.sources[axis], selection.shape[axis])
    others = (axis for axis in range(len(selection.shape)) if axis not in indices)
    return (*indices, *others), list(indices.values())


def final_order(selection: Selection, point_axes: int, ndim: int) -> tuple[int, ...]:
    """From the points' axes first, to where NumPy puts them."""
    rest = range(point_axes, ndim)
    return (*rest[: selection.place], *range(point_axes), *rest[selection.place :])
