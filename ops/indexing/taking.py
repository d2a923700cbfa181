"""`take` and `take_along_axis`."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distkit.core.devices.arrays import is_gpu_array
from distkit.core.devices.base import Array
from distkit.core.devices.cpu import HOST
from distkit.core.layout.layouts import Layout, Shape, balanced, with_length
from distkit.engine.storage.sharded import Slot, accumulator, compute
from distkit.engine.storage.summing import add_at
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Indices, Operand
from distkit.engine.toolkit.broadcasting import aligned, broadcast_layout, spread
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.movement import relayout
from distkit.engine.toolkit.operands import as_tensor, cast, lend, mesh_of
from distkit.engine.toolkit.recording import linear_per_block
from distkit.ops.creation import places_along
from distkit.ops.elementwise import ufuncs
from distkit.ops.elementwise.functions import clip
from distkit.ops.indexing.parsing import is_long
from distkit.ops.indexing.points import (
    INDEX,
    check_bounds,
    common_shape,
    pick,
)
from distkit.ops.shape.reshaping import axis_or_flat, ravel


def _source(x: Any, indices: Any) -> Tensor:
    """`x` as a tensor. An array on the host stays lent: it may be a file, larger than memory."""
    x = lend(x, mesh_of([x, indices]))
    return x if x.ndim and x._data.is_lent and not is_gpu_array(x._data.blocks[0]) else as_tensor(x)


def _read_lent(x: Tensor, layout: Layout, key: Callable[[Array], Any], index: Tensor) -> Tensor:
    """`x[key(block)]` for each block of `index`. Nothing else of the lent `x` is read."""
    (array,) = x._data.blocks

    def kernel(slot: Slot, rows: Array) -> Array:
        return slot.device.clone(np.asarray(array[key(HOST.put(rows))]), x.dtype)

    return Tensor(compute(x.mesh, layout, x.dtype, kernel, index._data))


def _integer_tensor(op: str, x: Tensor, indices: Any) -> Tensor:
    """The indices, still lent if they are the caller's array."""
    index = lend(indices, mesh_of([x, indices]))
    if index.dtype.kind in "iu":
        return index
    if index.dtype == bool or (isinstance(indices, list | tuple) and not index.size):
        return cast(index, INDEX)
    error = TypeError if op == "take" else IndexError
    raise error(f"{op}: indices must be integers, not {index.dtype}")


@op(method=True, out="unsafe")
def take(
    x: Operand,
    indices: Indices,
    axis: int | None = None,
    *,
    mode: Literal["raise", "wrap", "clip"] = "raise",
) -> Tensor:
    """The elements at `indices` along `axis`, or of the flattened tensor.

    `mode` says what an index out of range does: "raise", "wrap" or "clip". Only the rows that
    are named travel; taking from the split axis gives a balanced result.
    """
    x = _source(x, indices)
    index = _integer_tensor("take", x, indices)
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"take: mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    x = x if x.ndim else ravel(x)
    axis = axis if axis is None else normalize_axis_index(axis, x.ndim, "take")
    if x.split is not None and axis in (None, x.split) and is_long(index):
        index = relayout(index, balanced(index.shape, 0, x._data.layout.num_shards))
    index, length = as_tensor(cast(index, INDEX)), x.size if axis is None else x.shape[axis]
    if mode != "raise" and length:
        index = ufuncs.remainder(index, length) if mode == "wrap" else clip(index, 0, length - 1)
    if x._data.is_lent:
        return _take_lent(x, index, axis)
    return x[_unravelled(x, index) if axis is None else (slice(None),) * axis + (index,)]


def _take_lent(x: Tensor, index: Tensor, axis: int | None) -> Tensor:
    check_bounds(index, axis or 0, x.size if axis is None else x.shape[axis])
    own = index._data.layout
    if axis is None:
        lengths, size = x.shape if x.size else (1,) * x.ndim, x.size or 1
        return _read_lent(x, own, lambda rows: np.unravel_index(rows % size, lengths), index)
    shape = (*x.shape[:axis], *index.shape, *x.shape[axis + 1 :])
    layout = own.reshaped(shape, None if own.split is None else own.split + axis)
    return _read_lent(x, layout, lambda rows: (*[slice(None)] * axis, rows), index)


def _unravelled(x: Tensor, index: Tensor) -> tuple[Tensor, ...]:
    """Positions in the flattened `x` as an index per axis; flattening `x` might move all of it."""
    check_bounds(index, 0, x.size)
    indices = []
    for length in reversed(x.shape[1:]):
        index, within = ufuncs.divmod(index, length or 1)
        indices.append(within)
    return (index, *reversed(indices))


@op(method=True)
def take_along_axis(x: Operand, indices: Indices, axis: int | None = -1) -> Tensor:
    """For each position on the other axes, the elements of `x` at that position's `indices`."""
    x = _source(x, indices)
    index = _integer_tensor("take_along_axis", x, indices)
    x, axis = axis_or_flat("take_along_axis", x, axis)
    if index.ndim != x.ndim:
        raise ValueError(f"take_along_axis: indices have {index.ndim} axes, the tensor {x.ndim}")
    shape = common_shape([index.shape if i == axis else _line(x.shape, i) for i in range(x.ndim)])
    if x.split is not None and is_long(index):
        own = x._data.layout
        if x.split == axis:
            index = aligned(index, balanced(shape, 0, own.num_shards))
        else:
            index = aligned(index, broadcast_layout([own], shape))
    index = as_tensor(index)
    if all(shape):
        check_bounds(index, axis, x.shape[axis])
    if x.split == axis:
        return pick(x, [index if i == axis else places_along(x, i) for i in range(x.ndim)])
    layout = broadcast_layout([t._data.layout for t in (x, index) if t.split is not None], shape)
    index = spread(index, layout)
    if x._data.is_lent and layout.split in (None, axis):
        return _read_lent(x, layout, lambda rows: _along(np, x.shape, rows, axis), index)
    wide = with_length(shape, axis, x.shape[axis])
    # Split along `axis`, each shard of the indices may name any element.
    x = x if layout.split == axis else aligned(x, layout.reshaped(wide, layout.split))
    return _take_locally(x, index, axis)


def _line(shape: Shape, axis: int) -> Shape:
    """`shape` with every other axis of length 1."""
    return with_length((1,) * len(shape), axis, shape[axis])


def _along(xp: Any, shape: Shape, rows: Array, axis: int) -> tuple[Array, ...]:
    """The index that takes `rows` along `axis` of a block of `shape`."""
    return tuple(
        rows if i == axis else xp.arange(n).reshape(_line(shape, i)) for i, n in enumerate(shape)
    )


def _take_locally(x: Tensor, index: Tensor, axis: int) -> Tensor:
    dtype, along = x.dtype, index._data

    def forward(slot: Slot, block: Array, rows: Array) -> Array:
        return slot.xp.ascontiguousarray(block[_along(slot.xp, block.shape, rows, axis)])

    def backward(slot: Slot, grad: Array, rows: Array) -> Array:
        total = slot.zeros(accumulator(dtype))
        add_at(slot.device, total, _along(slot.xp, total.shape, rows, axis), grad)
        return total

    return linear_per_block(x, along.layout, dtype, forward, backward, along)
