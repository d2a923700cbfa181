"""Assignment to a box of a tensor, whose rows stay in their shards."""

import functools
from collections.abc import Callable
from typing import Any

from distkit.core.devices.base import Array
from distkit.core.layout.layouts import Layout, Shape, replicated
from distkit.core.layout.plans import Box, full_box
from distkit.core.mesh import Mesh
from distkit.engine.fusion.moves import patch_rule, patched
from distkit.engine.fusion.recipes import write
from distkit.engine.fusion.scheduler import fills_at_once, recipes
from distkit.engine.fusion.sizes import is_worth_waiting
from distkit.engine.storage.sharded import Kernel, Sharded, Slot
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.broadcasting import aligned_for_chain, check_broadcast, spread
from distkit.engine.toolkit.operands import as_tensor
from distkit.engine.toolkit.recording import Edge, linear, needs_grad, record, unchanged
from distkit.engine.toolkit.stages import with_axes
from distkit.engine.toolkit.writing import overwrite, owned_blocks, rebind
from distkit.ops.indexing.parsing import Selection
from distkit.ops.indexing.reading import boxed
from distkit.ops.shape.axes import regrouped
from distkit.ops.slicing import ascending, local_boxes, slice_plan, sliced


class Region:
    """A selection's box within a tensor's shards, for a box that moves no data when cut out."""

    def __init__(self, mesh: Mesh, within: Layout, selection: Selection) -> None:
        self.selection, sources = selection, selection.sources
        plan = slice_plan(within, selection.box, False)
        boxes = local_boxes(plan, mesh).items()
        # By local shard, the index that gives its part of the box with the selection's axes.
        self.places = {shard: (*with_axes(box[:-1], sources), ...) for shard, box in boxes}
        keeps_split = within.split is not None and within.split in sources
        axis = sources.index(within.split) if keeps_split else None
        self.layout = (
            plan.target.reshaped(selection.shape, axis)
            if keeps_split
            else replicated(selection.shape)
        )
        is_dense = all(rows.step == 1 for rows in selection.box) and self.layout is plan.target
        is_most = is_dense and 2 * self.layout.size > within.size
        is_most = is_most and is_worth_waiting(mesh, self.layout)
        self.patch = patch_rule(self.layout, within, selection.box) if is_most else None

    def needs_all_axes(self, value: Layout, tracked: bool) -> bool:
        """Whether it is one row of the split axis, to which a value must first be moved."""
        return self.layout.split is None and (tracked or value.split is not None)

    def fill(self, x: Tensor, value: Tensor, tracked: bool) -> None:
        """Assign `value`, which has no axes or broadcasts to the box."""
        layout, patch, data = self.layout, self.patch, value._data
        if not patch and data.steps and not all(owned_blocks(x)):
            data.finish()  # it may be what reads `x`
        if data.is_lent or (data.layout is not layout and data.layout.ndim):
            value = aligned_for_chain(value, layout)
            data = value._data
        is_new = patch and not all(owned_blocks(x))
        if data.layout is not layout and (is_new or tracked or data.steps):
            value = spread(value, layout)
            data = value._data
        edges = self._edges(x, value, write, _as_recipes, unchanged) if tracked else ()
        if patch and is_new:
            # If the value reads `x`, as a stencil's does, it goes straight to new memory.
            result = patched(patch, data, x._data)
            rebind(x, record(result, *edges) if edges else Tensor(result))
            return
        is_one_call = fills_at_once(data)
        inputs = self._on_region, write, recipes(data)
        overwrite(x, *inputs, keep=True, edges=edges, is_one_call=is_one_call)

    def write(
        self,
        x: Tensor,
        value: Tensor,
        kernel: Kernel,
        operands: Callable[[Any], tuple[Any, ...]],
        read: Callable[[Tensor], Tensor],
    ) -> None:
        """Run `kernel(slot, region, *operands(value))` on each shard's part of the box."""
        edges = self._edges(x, value, kernel, operands, read) if needs_grad(x, value) else ()
        overwrite(x, self._on_region, kernel, *operands(value._data), keep=True, edges=edges)

    def _edges(
        self, x: Tensor, value: Tensor, kernel: Kernel, operands: Any, read: Any
    ) -> tuple[Edge, Edge]:
        """The value's gradient is `read` from the box of the result's; `x`'s is zero there."""

        def cleared(grad: Sharded) -> Sharded:
            rest = Tensor(grad)
            overwrite(rest, self._on_region, kernel, *operands(0), keep=True)
            return rest._data

        def picked(grad: Tensor) -> Tensor:
            return read(boxed(grad, self.selection))

        return (x, lambda grad: linear(grad, cleared, cleared)), (value, picked)

    def _on_region(self, slot: Slot, block: Array, kernel: Kernel, *args: Any) -> None:
        if slot.index in self.places:
            kernel(slot, block[self.places[slot.index]], *args)


def fitted(value: Tensor, shape: Shape) -> Tensor:
    """`value` with as many axes as `shape`, to which it broadcasts."""
    extra = value.ndim - len(shape)
    if extra > 0 and set(value.shape[:extra]) == {1}:
        value = value.squeeze(tuple(range(extra)))
    check_broadcast("assignment", value.shape, shape)
    return value.expand_dims(tuple(range(-extra))) if extra < 0 else value


def assign_box(x: Tensor, selection: Selection, value: Tensor) -> None:
    if value._data.layout.ndim and value._data.layout.shape != selection.shape:
        value = fitted(value, selection.shape)
    tracked, layout = needs_grad(x, value), value._data.layout
    region = region_of(x._data.mesh, x._data.layout, *selection[:3])
    if region is None or region.needs_all_axes(layout, tracked):
        selection, value = _with_all_axes(selection, fitted(value, selection.shape))
        region = region_of(x._data.mesh, x._data.layout, *selection[:3])
    assert region is not None
    region.fill(x, value, tracked)


@functools.lru_cache(maxsize=512)
def region_of(mesh: Mesh, within: Layout, box: Box, shape: Shape, sources: Any) -> Region | None:
    """None unless `box` is in rising order."""
    rising = tuple(map(ascending, box))
    return Region(mesh, within, Selection(rising, shape, sources, {}, 0)) if rising == box else None


def _with_all_axes(selection: Selection, value: Tensor) -> tuple[Selection, Tensor]:
    """The same assignment to a box in rising order, whose axes are those of the target."""
    box, sources, axes = selection.box, selection.sources, tuple(range(len(selection.box)))
    if sources != axes:
        value = as_tensor(value, borrow=True)
        if value.split is not None and sources[value.split] is None:
            value = value.gather()
        shape = tuple(value.shape[sources.index(i)] if i in sources else 1 for i in axes)
        value = regrouped(value, shape, None if value.split is None else sources[value.split])
    rising = Selection(tuple(map(ascending, box)), tuple(map(len, box)), axes, {}, 0)
    return rising, _reversed_like(value, box)


def _reversed_like(value: Tensor, box: Box) -> Tensor:
    """Reverse the value rather than the target, whose rows then stay in their shards."""
    ways = [-1 if rows.step < 0 and n > 1 else 1 for rows, n in zip(box, value.shape)]
    if -1 not in ways:
        return value
    return sliced(value, tuple(rows[::way] for rows, way in zip(full_box(value.shape), ways)))


def _as_recipes(new: Any) -> tuple[Any, ...]:
    return (recipes(new),)
