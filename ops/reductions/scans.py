"""Running sums."""

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distkit.devices.base import Array, Device
from distkit.layout.layouts import balanced, replicated, with_length
from distkit.ops.core.arguments import DType, Operand
from distkit.ops.core.declaration import op
from distkit.ops.core.operands import as_tensor
from distkit.ops.core.recording import linear
from distkit.ops.reductions.sums import result_dtype
from distkit.ops.shape.reshaping import ravel
from distkit.ops.windows.strided import slabs
from distkit.storage.exchange import relaid
from distkit.storage.sharded import Sharded, Slot, accumulator, compute, copied
from distkit.storage.summing import carrier
from distkit.tensors import Tensor


@op(method=True)
def cumsum(x: Operand, axis: int | None = None, dtype: DType = None) -> Tensor:
    """Running sums along `axis`, or of the flattened tensor. Shards exchange only their totals."""
    x = as_tensor(x, borrow=True)
    if axis is None or not x.ndim:
        x, axis = ravel(x), axis or 0
    along, own = normalize_axis_index(axis, x.ndim, "cumsum"), x.dtype
    dtype = result_dtype(np.cumsum, own, dtype)
    return linear(x, lambda a: _scan(a, along, dtype, 1), lambda g: _scan(g, along, g.dtype, -1))


def _running_sums(device: Device, x: Array, axis: int, out: Array) -> None:
    """`cumsum` into `out`. Long ones run in double precision, a cached part at a time."""
    xp, dtype = device.xp, carrier(out.dtype, x.shape[axis])
    if dtype == out.dtype:
        xp.cumsum(x, axis=axis, dtype=dtype, out=out)
        return
    before = (slice(None),) * axis
    carried = device.empty(with_length(x.shape, axis, 1), dtype)
    for box in slabs(device, x.shape):
        terms, carry = device.clone(x[box], dtype), carried[with_length(box, axis, slice(None))]
        if box[axis].start:
            terms[(*before, slice(1))] += carry
        sums = device.empty(terms.shape, dtype)
        xp.cumsum(terms, axis=axis, dtype=dtype, out=sums)
        out[box], carry[...] = sums, sums[(*before, slice(-1, None))]


def _scan(data: Sharded, axis: int, dtype: np.dtype, direction: int) -> Sharded:
    mesh, layout, wide = data.mesh, data.layout, accumulator(dtype)

    def at(rows: slice) -> tuple[slice, ...]:
        return (slice(None),) * axis + (rows,)

    def running(slot: Slot, block: Array) -> Array:
        result, way = slot.empty(wide), at(slice(None, None, direction))
        _running_sums(slot.device, block[way], axis, result[way])
        return result

    def last(slot: Slot, sums: Array) -> Array:
        end = slice(-1, None) if direction > 0 else slice(1)
        return sums[at(end)] if sums.shape[axis] else slot.zeros(wide)

    def shifted(slot: Slot, sums: Array, carried: Array) -> Array:
        before = slot.index - direction
        if 0 <= before < layout.num_shards:
            sums += carried[at(slice(before, before + 1))]
        return sums

    result = compute(mesh, layout, wide, running, data)
    if layout.split == axis:
        shape = with_length(layout.shape, axis, layout.num_shards)
        totals = compute(mesh, balanced(shape, axis, layout.num_shards), wide, last, result)
        carried = _scan(relaid(totals, replicated(shape)), axis, wide, direction)
        result = compute(mesh, layout, wide, shifted, result, carried)
    return result if wide == dtype else copied(result, dtype)
