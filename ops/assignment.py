"""`x[...] = value`. The value is aligned to the target, and the target stays in its layout."""

from collections.abc import Callable
from typing import Any

from distkit.devices.base import Array
from distkit.layout.layouts import Shape
from distkit.layout.plans import schedule, whole
from distkit.ops.align import check_broadcast, spread
from distkit.ops.axes import permuted, regrouped
from distkit.ops.base import as_tensor, cast, mesh_of, needs_grad, plain_array, record, snapshot
from distkit.ops.calls import collective
from distkit.ops.index_parsing import Selection, parse
from distkit.ops.indexing import boxed, final_order, point_indices
from distkit.ops.points import Points, points_shape
from distkit.ops.pointwise import select
from distkit.ops.slicing import ascending, slice_plan, sliced
from distkit.ops.writing import check_writable, overwrite, rebind
from distkit.storage.exchange import exchange
from distkit.storage.sharded import Sharded, Slot
from distkit.tensors import Tensor


@collective
def setitem(x: Tensor, index: Any, value: Any) -> None:
    if x._is_selection:
        raise ValueError(
            "cannot assign into the result of indexing or view: unlike in NumPy, it would not "
            "write through to the original. Index once, as in x[i, j] = v, or take a .copy()."
        )
    check_writable("assignment", x)
    selection = parse(x, index)
    mesh = mesh_of([x, value])
    if type(value) is Tensor:
        # A snapshot, in case the value is `x` itself.
        value = snapshot(cast(value, x.dtype))
    else:
        value = cast(as_tensor(plain_array(value, x.dtype), mesh, borrow=True), x.dtype)
    if selection.arrays:
        _assign_points(x, selection, value)
    else:
        _assign_box(x, selection, _fitted(value, selection.shape))


def _fitted(value: Tensor, shape: Shape) -> Tensor:
    """`value` with as many axes as `shape`, to which it broadcasts."""
    extra = value.ndim - len(shape)
    if extra > 0 and set(value.shape[:extra]) == {1}:
        value = value.squeeze(tuple(range(extra)))
    check_broadcast("assignment", value.shape, shape)
    return value.expand_dims(tuple(range(-extra))) if extra < 0 else value


def _write(
    x: Tensor,
    value: Tensor,
    write: Callable[[Tensor, Any], None],
    read: Callable[[Sharded], Sharded],
) -> None:
    """Do `write(x, value)`. The value's gradient is `read` from there, and `x`'s is zero there."""
    tracked, history = needs_grad(x, value), x._node
    write(x, value._data)
    if not tracked:
        return

    def cleared(grad: Sharded) -> Sharded:
        rest = Tensor(grad)
        write(rest, 0)
        return rest._data

    rebind(x, record(x._data, (Tensor(x._data, history), cleared), (value, read)))


def _assign_box(x: Tensor, selection: Selection, value: Tensor) -> None:
    """`value` has the axes of `selection.shape`."""
    sources = selection.sources
    if value.split is not None and sources[value.split] is None:
        value = value.gather()
    shape = tuple(value.shape[sources.index(i)] if i in sources else 1 for i in range(x.ndim))
    value = regrouped(value, shape, None if value.split is None else sources[value.split])
    # Reverse the value rather than the target, whose rows then stay in their shards.
    flips = [rows.step < 0 and length > 1 for rows, length in zip(selection.box, shape)]
    if any(flips):
        value = sliced(value, tuple(r[::-1] if flip else r for r, flip in zip(whole(shape), flips)))
    plan = slice_plan(x._data.layout, tuple(map(ascending, selection.box)), False)
    places = {
        move.from_block: move.taken
        for moves in schedule(plan, x.mesh.placement).incoming
        for move in moves
    }

    def kernel(slot: Slot, block: Array, new: Any) -> None:
        if slot.index in places:
            block[places[slot.index]] = new

    def write(target: Tensor, new: Any) -> None:
        overwrite(target, kernel, new, keep=True)

    _write(x, spread(value, plan.target), write, lambda grad: exchange(plan, [grad]))


def _assign_points(x: Tensor, selection: Selection, value: Tensor) -> None:
    """Cut the box out, change its points, and put it back; in place if the box is all of `x`."""
    is_whole = selection.box == whole(x.shape) and selection.sources == tuple(range(x.ndim))
    part = x if is_whole else boxed(x, selection)
    if not _blend(part, selection, value):
        order, indices = point_indices(selection)
        front = permuted(part, order)
        _put(front, selection, indices, value)
        if front is not part:
            rebind(part, permuted(front, tuple(map(order.index, range(part.ndim)))))
    if part is not x:
        _assign_box(x, selection, part)


def _blend(part: Tensor, selection: Selection, value: Tensor) -> bool:
    """One mask and one number need no list of points. Returns whether that was the case."""
    (axis, mask), *others = selection.arrays.items()
    if others or mask.dtype != bool or value.ndim:
        return False
    mask = mask.expand_dims((*range(axis), *range(axis + mask.ndim, part.ndim)))
    rebind(part, select(spread(mask, part._data.layout), value, part))
    return True


def _put(x: Tensor, selection: Selection, indices: list[Tensor], value: Tensor) -> None:
    grid = points_shape(indices)
    shape = grid + x.shape[len(indices) :]
    order = final_order(selection, len(grid), len(shape))
    value = _fitted(value, tuple(shape[axis] for axis in order))
    value = permuted(value, tuple(map(order.index, range(len(shape)))))
    points = Points(x._data.layout, indices, in_order=True)

    def write(target: Tensor, new: Any) -> None:
        owned = points.to_owners(new) if type(new) is Sharded else new
        overwrite(target, points.write, points.coordinates, owned, keep=True)

    _write(x, spread(value, points.layout), write, lambda grad: points.read(grad, True))
