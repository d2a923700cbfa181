"""`topk`: each shard offers its own best, and only those are ordered across shards."""

import operator
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distkit.core.devices.base import Array
from distkit.core.devices.keys import key_dtype, keys_of
from distkit.core.layout.layouts import split_layout, with_length
from distkit.core.layout.spans import spans_of
from distkit.engine.storage.sharded import Sharded, Slot, per_block
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Operand
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.operands import as_tensor
from distkit.ops.indexing.points import INDEX
from distkit.ops.order.lines import dealt
from distkit.ops.order.sorting import order_by, taken
from distkit.ops.slicing import rows_of


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


def _least(slot: Slot, keys: Array, count: int) -> Array:
    """The places of the `count` least keys of each row, rising. Of equal ones, the first."""
    xp = slot.xp
    bound = xp.partition(keys, count - 1, -1)[:, count - 1 : count]
    chosen, ties = keys < bound, keys == bound
    room = count - chosen.sum(axis=1)
    rows, columns = xp.nonzero(ties)
    fits = xp.arange(len(rows)) - xp.searchsorted(rows, rows) < room[rows]
    chosen[rows[fits], columns[fits]] = True
    return xp.nonzero(chosen)[1].reshape(-1, count)


def _candidates(x: Tensor, k: int, axis: int, largest: bool) -> tuple[Tensor, Tensor]:
    """The keys and the places of each shard's best `k`."""
    source, dtypes = x._data.layout, (key_dtype(x.dtype), INDEX)
    if x.split == axis:
        counts = np.minimum(source.spans.counts, k)
        layout = split_layout(with_length(x.shape, axis, int(counts.sum())), axis, spans_of(counts))
    else:
        layout = source.reshaped(with_length(x.shape, axis, k), x.split)

    def kernel(slot: Slot, block: Array) -> list[Array]:
        if not all(slot.shape):
            return [slot.empty(dtype) for dtype in dtypes]
        xp, lines = slot.xp, slot.xp.moveaxis(block, axis, -1)
        keys = keys_of(xp, lines).reshape(-1, lines.shape[-1])
        keys = ~keys if largest else keys
        places = _least(slot, keys, slot.shape[axis])
        start = source.spans.starts[slot.index] if x.split == axis else 0
        found = xp.take_along_axis(keys, places, 1), places + start
        shape = (*lines.shape[:-1], -1)
        return [slot.device.clone(xp.moveaxis(a.reshape(shape), -1, axis)) for a in found]

    pairs = per_block(x.mesh, layout, kernel, x._data)
    keys, places = (
        Tensor(Sharded(x.mesh, layout, dtype, [pair[i] for pair in pairs]))
        for i, dtype in enumerate(dtypes)
    )
    return keys, places


@op(method=True, numpy=[])
def topk(x: Operand, k: int, axis: int = -1, largest: bool = True) -> TopK:
    """The `values` and `indices` of the `k` greatest along `axis`, or the least; the best first.

    As in PyTorch, NaN is the greatest. Of equal values the first is preferred.
    """
    x, k = as_tensor(x), operator.index(k)
    axis = normalize_axis_index(axis, x.ndim, "topk")
    if x.dtype.kind == "c":
        raise TypeError(f"topk: x must be real, not {x.dtype}")
    if not 0 <= k <= x.shape[axis]:
        raise ValueError(f"topk: k={k} must be from 0 to {x.shape[axis]}, the axis's length")
    keys, places = _candidates(x, k, axis, largest)
    first = rows_of(order_by([keys], axis), axis, 0, k)
    indices = places.take_along_axis(first, axis)
    indices = dealt(indices, axis) if x.split == axis else indices
    return TopK(taken(x, indices, axis), indices)
