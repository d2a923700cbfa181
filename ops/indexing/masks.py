"""Reading and writing through one mask, without a list of all the points that it picks."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from distkit.core.devices.base import Array
from distkit.core.layout.layouts import Layout, Shape, balanced, replicated
from distkit.core.layout.plans import Plan, Tile, copy_plan
from distkit.engine.kernels import picking
from distkit.engine.storage.letters import layout_of_finds
from distkit.engine.storage.sharded import Slot, per_block
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.movement import move, relayout
from distkit.engine.toolkit.planning import planned
from distkit.engine.toolkit.recording import linear_per_block
from distkit.ops.indexing.parsing import Selection
from distkit.ops.shape.axes import reblocked
from distkit.ops.shape.reshaping import laps_plan
from distkit.ops.windows.strided import PART_SIZE, stretches


def lone_mask(selection: Selection) -> tuple[int, Tensor] | None:
    """The first axis that the mask covers, and the mask, if that is the only index array."""
    if len(selection.arrays) != 1:
        return None
    ((axis, array),) = selection.arrays.items()
    return (axis, array) if array.dtype == bool else None


def moved_axis(ndim: int, axis: int, place: int) -> tuple[int, ...]:
    """The order that takes `axis` to `place`."""
    others = [i for i in range(ndim) if i != axis]
    return (*others[:place], axis, *others[place:])


def masked(x: Tensor, axis: int, mask: Tensor) -> Tensor:
    """`x[:, ..., :, mask]`, with the mask from `axis` on. A mask on the split axis balances it."""
    is_replicated = x.split is None
    if is_replicated and mask.split is not None:
        # Each shard of the mask picks from its own part of `x`.
        x = relayout(x, mask._data.layout.reshaped(x.shape, axis + mask.split))
    own = x._data.layout
    if interleaves(own, axis, mask.ndim):
        x, mask = in_order(x, axis), mask_in_order(own, axis, mask)
    x = Picks(x._data.layout, axis, mask).read(x)
    if is_replicated or x.split != axis or _may_stay(x):
        return x
    return relayout(x, balanced(x.shape, axis, own.num_shards))


def _may_stay(picked: Tensor) -> bool:
    """In `distkit.numpy` most picks are soon written back, so only lopsided ones are dealt out."""
    counts = picked._data.layout.spans.counts
    return bool(picked.mesh.auto_shards) and max(counts) * len(counts) <= 1.5 * sum(counts)


def interleaves(layout: Layout, axis: int, ndim: int) -> bool:
    """Whether shards take turns in the C order of the `ndim` axes from `axis` on."""
    return layout.split is not None and axis < layout.split < axis + ndim


@planned
def _ordering(layout: Layout, axis: int) -> tuple[Plan, Plan, Layout]:
    """For a layout that `interleaves`: the move to one that does not, the move back, and that one.

    The axes from `axis` up to the split one become one axis of laps, which are dealt out whole.
    If there are too few for that, they are strung together with the split axis.
    """
    assert layout.split is not None
    shape, count = _merged(layout.shape, axis, layout.split - axis), layout.num_shards
    source, (laps, lap) = layout.reshaped(shape, axis + 1), shape[axis : axis + 2]
    if laps > 4 * count:
        target = balanced(shape, axis, count)
        return copy_plan(source, target), copy_plan(target, source), target
    line = balanced((*shape[:axis], 1, laps * lap, *shape[axis + 2 :]), axis + 1, count)
    plan = laps_plan(source, axis, line)
    return plan, plan.reversed()[0], line.reshaped(_merged(shape, axis, 2), axis)


def in_order(x: Tensor, axis: int) -> Tensor:
    """`x`, which `interleaves`, reshaped and split along `axis`."""
    plan, _, layout = _ordering(x._data.layout, axis)
    return reblocked(move(plan, [reblocked(x, plan.sources[0])]), layout)


def mask_in_order(layout: Layout, axis: int, mask: Tensor) -> Tensor:
    """The mask for what `in_order` makes of an array of `layout`."""
    assert layout.split is not None
    return in_order(relayout(mask, layout.reshaped(mask.shape, layout.split - axis)), 0)


def layout_in_order(layout: Layout, axis: int) -> Layout:
    return _ordering(layout, axis)[2]


def out_of_order(x: Tensor, layout: Layout, axis: int) -> Tensor:
    """The inverse of `in_order`, for an array that had `layout`."""
    back = _ordering(layout, axis)[1]
    return reblocked(move(back, [reblocked(x, back.sources[0])]), layout)


def _merged(shape: Shape, axis: int, ndim: int) -> Shape:
    return (*shape[:axis], math.prod(shape[axis : axis + ndim]), *shape[axis + ndim :])


class Picks:
    """What `mask` picks, from `axis` on, of an array whose layout `source` does not interleave.

    `layout` is that of the picked values while each is still in the shard that it comes from.
    """

    def __init__(self, source: Layout, axis: int, mask: Tensor) -> None:
        self.source, self.axis = source, axis
        is_split = source.split == axis
        cut = source.reshaped(mask.shape, 0) if is_split else replicated(mask.shape)
        self.mask = relayout(mask, cut)._data
        finds = layout_of_finds(mask.mesh, cut, per_block(mask.mesh, cut, _count, self.mask))
        shape = (*source.shape[:axis], finds.size, *source.shape[axis + mask.ndim :])
        if is_split:
            self.layout = finds.reshaped(shape, axis)
        elif source.split is not None and source.split > axis:
            self.layout = source.reshaped(shape, source.split - mask.ndim + 1)
        else:
            self.layout = source.reshaped(shape, source.split)

    def read(self, x: Tensor) -> Tensor:
        return linear_per_block(x, self.layout, x.dtype, self._picked, self._placed, self.mask)

    def among_zeros(self, x: Tensor) -> Tensor:
        """The adjoint of `read`."""
        return linear_per_block(x, self.source, x.dtype, self._placed, self._picked, self.mask)

    def write(self, slot: Slot, block: Array, values: Any, mask: Array) -> None:
        """A kernel. `values` is a block of the picked values, or one number."""
        if picking.has_rows(block, self.axis + mask.ndim) and _is_packed(values, self.axis):
            picking.unpack(block, self.axis, mask, values)
            return
        for part, index, place in self._tiles(slot, block, mask):
            part[index] = values[place] if np.ndim(values) else values

    def _placed(self, slot: Slot, values: Array, mask: Array) -> Array:
        block = slot.zeros(values.dtype)
        self.write(slot, block, values, mask)
        return block

    def _picked(self, slot: Slot, block: Array, mask: Array) -> Array:
        values = slot.empty(block.dtype)
        if picking.has_rows(block, self.axis + mask.ndim):
            return picking.packed(block, self.axis, mask, values)
        for part, index, place in self._tiles(slot, block, mask):
            values[place] = part[index]
        return values

    def _tiles(self, slot: Slot, block: Array, mask: Array) -> Iterator[tuple[Array, Any, Tile]]:
        """Views of `block`, each with the index of its picks and their place among all picks."""
        axis, end = self.axis, self.axis + mask.ndim
        room = PART_SIZE[slot.device.kind] // max(math.prod(block.shape[end:]), 1)
        done = 0
        for tile in stretches(block.shape[:end], room):
            part, chosen = block[tile], mask[tile[axis:]]
            if part.flags.c_contiguous:
                part, chosen = (
                    part.reshape(_merged(part.shape, axis, mask.ndim)),
                    chosen.reshape(-1),
                )
            # NumPy lists true elements without branching, and so beats its own masked loops.
            points = slot.xp.nonzero(chosen)
            start = done if any(rows.start for rows in tile[axis:]) else 0
            done = start + len(points[0])
            if done > start:
                yield part, (*[slice(None)] * axis, *points), (*tile[:axis], slice(start, done))


def _is_packed(values: Any, axis: int) -> bool:
    """Whether `picking` can read them without making a copy that is as large as all the picks."""
    return not np.ndim(values) or values.flags.c_contiguous or not any(values.strides[: axis + 1])


def fill(slot: Slot, part: Array, values: Any, where: Array) -> None:
    """A kernel: `copyto`. `where` has all of `part`'s axes, and length 1 on those that it lacks."""
    own = [axis for axis, length in enumerate(where.shape) if length > 1]
    first, end = (own[0], own[-1] + 1) if own else (0, 0)
    if not own or any(getattr(values, "strides", ())) or not picking.has_rows(part, end):
        slot.xp.copyto(part, values, casting="unsafe", where=where)
    else:
        value = values[(0,) * part.ndim] if np.ndim(values) else values
        picking.unpack(part, first, where.reshape(where.shape[first:end]), value)


def _count(slot: Slot, mask: Array) -> int:
    return int(slot.xp.count_nonzero(mask))
