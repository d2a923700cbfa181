"""`x[...] = value`. The value is aligned to the target, and the target stays in its layout."""

from typing import Any

import numpy as np

from distkit.core.devices.base import Array
from distkit.core.layout.layouts import Shape, replicated
from distkit.core.layout.plans import full_box
from distkit.core.profiling.recorder import timed
from distkit.engine import native
from distkit.engine.operators import operated
from distkit.engine.storage.sharded import Sharded, Slot
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.broadcasting import aligned, spread
from distkit.engine.toolkit.calls import collective, refuse_inside_shard
from distkit.engine.toolkit.operands import as_tensor, cast, lend, mesh_of
from distkit.engine.toolkit.planning import plain_words
from distkit.engine.toolkit.recording import frozen, linear, needs_grad
from distkit.engine.toolkit.repeats import Run
from distkit.engine.toolkit.stages import Picked, Stage
from distkit.engine.toolkit.views import is_scalar
from distkit.engine.toolkit.writing import check_writable, owned_blocks
from distkit.ops.elementwise.functions import select
from distkit.ops.indexing.masks import (
    Picks,
    fill,
    interleaves,
    layout_in_order,
    lone_mask,
    mask_in_order,
    moved_axis,
    out_of_order,
)
from distkit.ops.indexing.parsing import Selection, parse
from distkit.ops.indexing.points import Points, points_shape
from distkit.ops.indexing.reading import boxed, final_order, is_plain_array, point_indices, stage_of
from distkit.ops.indexing.regions import Region, assign_box, fitted, region_of
from distkit.ops.shape.axes import inverse, permuted


def write_replicated(x: Tensor, index: Any, value: Any) -> bool:
    """`x[index] = value` for a replicated `x`, if the check need not see the call itself."""
    view, given = x._view, index if isinstance(index, tuple) else (index,)
    if view is not None and not view.is_whole:
        return view.is_far and _write_far(x, index, value)
    if not native.is_plain_call(index):
        return False
    if x._node is not None or not is_plain_array(x._data) or is_scalar(x):
        return False
    if type(value) is Tensor:
        if value._node is not None or not is_plain_array(value._data):
            return False
    elif type(value) not in (int, float):
        return False
    (block,) = _value_for(x, value)._data.blocks
    if not owned_blocks(x)[0]:
        return False
    x._data.changed()
    x._data.stored[0][given if ... in given else (*given, ...)] = block
    return True


def _write_far(x: Tensor, index: Any, value: Any) -> bool:
    """The check sees the write to the base. To note this call too, it would have to fetch `x`.

    That is a message, so a profile, which one rank alone may have, must not decide it.
    """
    if plain_words(index if isinstance(index, tuple) else (index,)) is None:
        return False
    if x._view.history.node is not None or needs_grad(value):
        return False
    refuse_inside_shard("setitem")
    _timed_setitem(x, index, value)
    return True


def _repeat(x: Tensor, index: Any, value: Any) -> Run | None:
    """For a basic index, and a value that needs no other shape, where neither has a history."""
    given, is_tensor = index if isinstance(index, tuple) else (index,), type(value) is Tensor
    if plain_words(given) is None or not x.ndim or not (is_tensor or type(value) in (int, float)):
        return None
    selection, layout = parse(x, given), value._data.layout if is_tensor else replicated(())
    region = region_of(x.mesh, x._data.layout, *selection[:3])
    if x._node is not None or (is_tensor and value._node is not None) or region is None:
        return None
    if layout.shape not in ((), selection.shape) or region.needs_all_axes(layout, False):
        return None

    def run(args: tuple[Any, ...], _: Any) -> Any:
        x, _, value = args
        if x._view is not None and not x._view.is_whole:
            return NotImplemented
        return region.fill(x, _value_for(x, value), False)

    return run


def setitem(x: Tensor, index: Any, value: Any) -> None:
    check_writable("assignment", x)
    view, given = x._view, index if isinstance(index, tuple) else (index,)
    # A write takes the values away from the views of `x`, so its operands are read first.
    selection, value = _held(parse(x, given)), _value_for(x, value)
    if view is None:
        _assign(x, selection, value)
    elif view.is_whole or selection.arrays:
        view.write(x, value, _Assigned(x.shape, selection))
    else:
        fitted(value, selection.shape)
        view.write(x, value, stage_of(x.shape, selection))


operated["setitem"] = collective(setitem, _repeat).calls  # type: ignore[attr-defined]
_timed_setitem = timed(setitem)


def _held(selection: Selection) -> Selection:
    if not selection.arrays:
        return selection
    return selection._replace(arrays={at: frozen(x) for at, x in selection.arrays.items()})


def _value_for(x: Tensor, value: Any) -> Tensor:
    """`value` in `x`'s dtype, as a tensor that is no view."""
    own: Any = x._view or x._data
    if type(value) in (int, float) and own.mesh.is_on_cpus:
        return Tensor(Sharded(own.mesh, replicated(()), own.dtype, [np.array(value, own.dtype)]))
    if type(value) is not Tensor:
        if isinstance(value, np.floating) and own.dtype.kind in "iu":
            value = int(value)  # refuses NaN and infinity, as NumPy does; a cast would make one up
        return cast(lend(value, own.mesh, own.dtype), own.dtype)
    data, view = value._data, value._view
    if data.mesh is not own.mesh:
        mesh_of([x, value])
    if view is not None and view.cell is getattr(own, "cell", None) and view.path:
        # In `x[1] = x[0]` the value views `x`, which would then be copied whole.
        data = view.apart(data)
    value = Tensor(data, value._node)
    return value if data.dtype == own.dtype else cast(value, own.dtype)


class _Assigned(Stage):
    """The last step of a write through a view: any index, parsed."""

    __slots__ = ("selection", "shape")

    def __init__(self, shape: Shape, selection: Selection) -> None:
        self.shape, self.selection = shape, selection

    def within(self, before: Picked) -> Stage | None:
        """Points of a slice are points of its base, so the slice need not be copied for them."""
        both = stage_of(self.shape, self.selection).within(before)
        if both is None or both.turns:
            return None
        box, sources = both.parsed()
        return _Assigned(before.shape, self.selection._replace(box=box, sources=sources))

    def write(self, x: Tensor, value: Tensor) -> None:
        _assign(x, self.selection, value)


def _assign(x: Tensor, selection: Selection, value: Tensor) -> None:
    if selection.arrays:
        _assign_points(x, selection, as_tensor(value, borrow=True))
    else:
        assign_box(x, selection, value)


def _assign_points(x: Tensor, selection: Selection, value: Tensor) -> None:
    if x.split is not None and (
        x.split not in selection.sources or selection.box[x.split].step < 0
    ):
        # Cutting this box out moves it, so it is changed there and then put back.
        part = boxed(x, selection)
        axes = tuple(range(part.ndim))
        within = selection._replace(box=full_box(part.shape), sources=axes)
        _assign_points(part, within, value)
        assign_box(x, selection, part)
        return
    region, lone = Region(x.mesh, x._data.layout, selection), lone_mask(selection)
    if not lone:
        _put(x, region, value)
    elif value.ndim:
        _put_masked(x, region, *lone, value)
    else:
        _fill_masked(x, region, *lone, value)


def _put_masked(x: Tensor, region: Region, axis: int, mask: Tensor, value: Tensor) -> None:
    """`value` has an entry for each true element of `mask`, or broadcasts to that."""
    layout = region.layout
    if interleaves(layout, axis, mask.ndim):
        picks = Picks(layout_in_order(layout, axis), axis, mask_in_order(layout, axis, mask))
    else:
        picks = Picks(layout, axis, mask)
    order = moved_axis(picks.layout.ndim, axis, region.selection.place)
    value = fitted(value, tuple(picks.layout.shape[i] for i in order))
    value = spread(permuted(value, inverse(order)), picks.layout)
    if picks.source is layout:
        region.write(x, value, picks.write, lambda new: (new, picks.mask), picks.read)
        return
    value = picks.among_zeros(value)
    value = out_of_order(value, layout, axis)
    _fill_masked(x, region, axis, mask, value)


def _fill_masked(x: Tensor, region: Region, axis: int, mask: Tensor, value: Tensor) -> None:
    """`value` broadcasts to the whole region, so the true elements need not be counted."""
    mask = mask.expand_dims((*range(axis), *range(axis + mask.ndim, region.layout.ndim)))
    mask = aligned(mask, region.layout)

    def read(grad: Tensor) -> Tensor:
        return select(spread(mask, region.layout), grad, 0)

    region.write(x, spread(value, region.layout), fill, lambda new: (new, mask), read)


def _put(x: Tensor, region: Region, value: Tensor) -> None:
    front, indices = point_indices(region.selection)
    source = region.layout.transposed(front)
    grid = points_shape(indices)
    shape = grid + source.shape[len(indices) :]
    order = final_order(region.selection, len(grid), len(shape))
    value = fitted(value, tuple(shape[axis] for axis in order))
    value = permuted(value, inverse(order))
    points = Points(source, indices, in_order=True)

    def kernel(slot: Slot, part: Array, coordinates: Array, new: Any) -> None:
        points.write(slot, part.transpose(front), coordinates, new)

    def operands(new: Any) -> tuple[Any, ...]:
        return points.coordinates, points.to_owners(new) if isinstance(new, Sharded) else new

    def read(grad: Tensor) -> Tensor:
        return linear(
            permuted(grad, front), lambda g: points.read(g, survivors_only=True), points.written
        )

    region.write(x, spread(value, points.layout), kernel, operands, read)
