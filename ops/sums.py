"""Reductions that add: sum, mean, var, std and logsumexp; and cumsum."""

import builtins
import functools
import warnings
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distkit.devices.base import Array
from distkit.layout.layouts import balanced, replicated, with_length
from distkit.ops import extrema, ufuncs
from distkit.ops.align import accumulator
from distkit.ops.base import as_tensor, cast, checked_dtype, record
from distkit.ops.calls import collective
from distkit.ops.pointwise import real, select
from distkit.ops.reducing import Reduction
from distkit.ops.reshaping import ravel
from distkit.storage.exchange import relaid
from distkit.storage.sharded import Sharded, Slot, compute, copied
from distkit.tensors import Tensor


@functools.cache
def _result_dtype(fn: Any, source: np.dtype, dtype: Any) -> np.dtype:
    return checked_dtype(fn(np.ones(1, source)).dtype if dtype is None else dtype)


def _divided(total: Sharded, divisor: Any, dtype: np.dtype) -> Sharded:
    """`total / divisor` as `dtype`. As in NumPy, a large count is not rounded first."""
    if divisor == 1:
        return total if total.dtype == dtype else copied(total, dtype)
    exact = total.dtype.kind in "fc" and divisor < 2**24
    by = divisor if exact else np.float64(divisor)
    return compute(total.mesh, total.layout, dtype, lambda slot, a: slot.xp.divide(a, by), total)


def _total(x: Tensor, over: Reduction, dtype: np.dtype, divisor: int) -> Tensor:
    wide = accumulator(dtype)

    def kernel(slot: Slot, block: Array) -> Array:
        return block.sum(axis=over.axes, dtype=wide)

    def spread(slot: Slot, _: None, grad: Array) -> Array:
        share = grad if divisor == 1 else grad.astype(wide, copy=False) / divisor
        share = share.real if own.kind == "f" else share
        return slot.xp.broadcast_to(slot.xp.asarray(share, own), slot.shape)

    own = x.dtype
    result = _divided(over.run(wide, "add", kernel, x._data), divisor, dtype)
    return record(result, (x, over.adjoint(own, spread, None)))


@collective
def sum(x: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The sum over `axis`, or all axes. Over the split axis the result is replicated."""
    x = as_tensor(x, borrow=True)
    return _total(x, Reduction(x, axis, keepdims), _result_dtype(np.sum, x.dtype, dtype), 1)


@collective
def mean(x: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The mean over `axis`, or all axes: the whole sum over the whole count."""
    x = as_tensor(x, borrow=True)
    over = Reduction(x, axis, keepdims)
    if not over.count:
        warnings.warn("Mean of empty slice", RuntimeWarning, stacklevel=3)
    return _total(x, over, _result_dtype(np.mean, x.dtype, dtype), over.count)


def _variance(x: Tensor, axis: Any, dtype: Any, ddof: float, keepdims: bool, root: bool) -> Tensor:
    """In two passes, the mean first, so that a large offset costs no digits."""
    over, own = Reduction(x, axis, keepdims), x.dtype
    dtype = _result_dtype(np.var, own, dtype)
    wide = accumulator(dtype if dtype.kind in "fc" else np.float64)
    freedom = builtins.max(over.count - ddof, 0)
    if not freedom:
        warnings.warn("Degrees of freedom <= 0 for slice", RuntimeWarning, stacklevel=4)
    center_dtype = np.result_type(wide, np.complex64) if own.kind == "c" else wide
    center = _total(x.detach(), over, center_dtype, over.count)._data

    def squares(slot: Slot, block: Array, middle: Array) -> Array:
        xp, gaps = slot.xp, slot.device.empty(block.shape, center_dtype)
        xp.subtract(block, over.widened(middle, block.shape), out=gaps)
        gaps = xp.square(gaps, out=gaps) if own.kind != "c" else gaps.real**2 + gaps.imag**2
        return gaps.sum(axis=over.axes)

    def slope(slot: Slot, block: Array, grad: Array, middle: Array, value: Array) -> Array:
        scale = slot.xp.where(value == 0, 0, grad / value) if root else 2 * grad.astype(wide)
        return (block - middle) * (scale / freedom)

    result = _divided(over.run(wide, "add", squares, x._data, center), freedom, wide)
    if root:
        result = ufuncs.sqrt(Tensor(result))._data
    return cast(record(result, (x, over.adjoint(own, slope, x._data, center, result))), dtype)


@collective
def var(
    x: Any, axis: Any = None, dtype: Any = None, ddof: float = 0, keepdims: bool = False
) -> Tensor:
    """The variance over `axis`, or all axes, with divisor `count - ddof`."""
    return _variance(as_tensor(x, borrow=True), axis, dtype, ddof, keepdims, root=False)


@collective
def std(
    x: Any, axis: Any = None, dtype: Any = None, ddof: float = 0, keepdims: bool = False
) -> Tensor:
    """The square root of `var`."""
    return _variance(as_tensor(x, borrow=True), axis, dtype, ddof, keepdims, root=True)


@collective
def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))` over `axis`, or all axes, without overflow."""
    x = as_tensor(x, borrow=True)
    dtype = x.dtype if x.dtype.kind in "fc" else np.dtype(np.float64)
    x, over = cast(x, accumulator(dtype)), Reduction(x, axis, keepdims)
    with np.errstate(divide="ignore", under="ignore", over="ignore"):
        if not over.count:
            return cast(ufuncs.log(sum(x, axis, keepdims=keepdims)), dtype)
        peak = extrema.max(real(x.detach()), over.axes, keepdims=True)
        peak = select(ufuncs.isfinite(peak), peak, 0)
        result = ufuncs.log(sum(ufuncs.exp(x - peak), over.axes, keepdims=True)) + peak
    return cast(result if keepdims else result.squeeze(over.axes), dtype)


@collective
def cumsum(x: Any, axis: int | None = None, dtype: Any = None) -> Tensor:
    """Running sums along `axis`, or of the flattened tensor. Shards exchange only their totals."""
    x = as_tensor(x, borrow=True)
    if axis is None or not x.ndim:
        x, axis = ravel(x), axis or 0
    along, own = normalize_axis_index(axis, x.ndim, "cumsum"), x.dtype
    dtype = _result_dtype(np.cumsum, own, dtype)
    result = _scan(x._data, along, dtype, 1)
    return record(result, (x, lambda grad: _scan(grad, along, grad.dtype, -1)))


def _scan(data: Sharded, axis: int, dtype: np.dtype, direction: int) -> Sharded:
    mesh, layout, wide = data.mesh, data.layout, accumulator(dtype)

    def at(rows: slice) -> tuple[slice, ...]:
        return (slice(None),) * axis + (rows,)

    def running(slot: Slot, block: Array) -> Array:
        result, way = slot.empty(wide), at(slice(None, None, direction))
        slot.xp.cumsum(block[way], axis=axis, dtype=wide, out=result[way])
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
