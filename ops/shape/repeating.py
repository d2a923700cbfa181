"""Repeating elements, or whole tensors."""

import math
from typing import Any

import numpy as np

from distkit.core.devices.base import Array
from distkit.core.layout.layouts import with_length
from distkit.engine.storage.letters import layout_of_finds
from distkit.engine.storage.sharded import Slot, compute, per_block
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Indices, Ints, Operand, checked_shape
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.movement import gathered, relayout
from distkit.engine.toolkit.operands import as_tensor, as_tensors, cast
from distkit.ops.creation import zeros_like
from distkit.ops.indexing.points import INDEX
from distkit.ops.indexing.taking import take
from distkit.ops.shape.axes import broadcast_to, expand_dims, with_ndim
from distkit.ops.shape.joining import concat
from distkit.ops.shape.reshaping import axis_or_vector, ravel, reshape


def _stretched(x: Tensor, axis: int, count: int, is_inner: bool) -> Tensor:
    """`axis` made `count` times as long, by a new axis just inside it or just outside."""
    new = axis + is_inner
    wide = expand_dims(x, new)
    wide = broadcast_to(wide, with_length(wide.shape, new, count))
    return reshape(wide, with_length(x.shape, axis, x.shape[axis] * count))


@op(method=True)
def repeat(x: Operand, repeats: Indices, axis: int | None = None) -> Tensor:
    """Repeat each element along `axis`, or of the flattened tensor.

    `repeats` is one count for all, or a count for each.
    """
    x, counts = as_tensors(x, repeats)
    if counts.dtype.kind not in "biu" and counts.size and hasattr(repeats, "dtype"):
        raise TypeError(f"repeat: repeats must be integers, not {counts.dtype}")
    (x, axis), counts = axis_or_vector("repeat", x, axis), cast(counts, INDEX)
    if counts.shape not in ((), (1,), (x.shape[axis],)):
        raise ValueError(f"repeat: repeats of shape {counts.shape} do not fit {x.shape[axis]} rows")
    if counts.size and (least := counts.min().item()) < 0:
        raise ValueError(f"repeat: repeats cannot be negative, as {least} is")
    if counts.size == 1:
        return _stretched(x, axis, counts.item(), is_inner=True)
    if x.split == axis:
        counts = relayout(counts, x._data.layout.reshaped(counts.shape, 0))
    elif x.split is not None:
        counts = gathered(counts)  # as long as an axis that every shard has whole
    return take(x, _repeated_rows(counts), axis)


def _repeated_rows(counts: Tensor) -> Tensor:
    """Each row's number, as often as `counts` says. `take` evens the shards out."""
    mesh, source = counts.mesh, counts._data.layout
    totals = per_block(mesh, source, lambda _, block: int(block.sum()), counts._data)
    layout = layout_of_finds(mesh, source, totals)

    def kernel(slot: Slot, block: Array) -> Array:
        if not slot.shape[0]:
            return slot.empty(INDEX)
        start = 0 if source.is_replicated else source.spans.starts[slot.index]
        if slot.xp is np:
            return np.arange(start, start + len(block)).repeat(block)
        # CuPy takes no array of counts.
        ends = slot.xp.cumsum(block, 0, INDEX, slot.device.empty(block.shape, INDEX))
        return slot.xp.searchsorted(ends, slot.xp.arange(slot.shape[0]), side="right") + start

    return Tensor(compute(mesh, layout, INDEX, kernel, counts._data))


@op(method=True)
def tile(x: Operand, reps: Ints) -> Tensor:
    """Lay copies of `x` side by side, `reps` along each axis. A tiled split axis is balanced."""
    counts: Any = checked_shape(reps.tolist() if isinstance(reps, Tensor | np.ndarray) else reps)
    x = with_ndim(as_tensor(x), len(counts))
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        if count != 1:
            x = _stretched(x, axis, count, is_inner=False)
    return x


@op
def resize(x: Operand, new_shape: Ints) -> Tensor:
    """The elements of `x` in C order, repeated or cut short to fill `new_shape`."""
    x, shape = ravel(x), checked_shape(new_shape)
    if not x.size:
        return reshape(zeros_like(x, shape=math.prod(shape)), shape)
    laps, rest = divmod(math.prod(shape), x.size)
    return reshape(concat([tile(x, laps), x[:rest]]), shape)
