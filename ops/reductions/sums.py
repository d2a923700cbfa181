"""Reductions that add: sum, mean, var, std and logsumexp; and cumsum."""

import builtins
import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distkit.devices.base import Array, Device
from distkit.layout.layouts import Shape, balanced, replicated, with_length
from distkit.layout.plans import Tile
from distkit.ops.core.base import as_tensor, cast, checked_dtype, needs_grad, record
from distkit.ops.core.calls import collective
from distkit.ops.elementwise import ufuncs
from distkit.ops.elementwise.functions import real, select
from distkit.ops.kernels.window import Term
from distkit.ops.reductions import extrema
from distkit.ops.reductions.reducing import Reduction
from distkit.ops.shape.reshaping import ravel
from distkit.ops.slicing import sliced
from distkit.ops.windows.shortcuts import formula_edge
from distkit.ops.windows.strided import overlaps, recast, slabs
from distkit.ops.windows.sums import Formula, sum_terms, window_sum
from distkit.storage.exchange import relaid
from distkit.storage.sharded import Sharded, Slot, accumulator, compute, copied, per_block
from distkit.storage.summing import SHORT, block_sum, carrier
from distkit.tensors import Tensor


@functools.cache
def _result_dtype(fn: Any, source: np.dtype, dtype: Any) -> np.dtype:
    return checked_dtype(fn(np.ones(1, source)).dtype if dtype is None else dtype)


def _divided(total: Sharded, divisor: Any, dtype: np.dtype) -> Sharded:
    """`total / divisor` as `dtype`, in `total`'s memory, which nothing else may hold.

    As in NumPy, a large count is not rounded first.
    """
    if divisor == 1:
        return total if total.dtype == dtype else copied(total, dtype)
    by = _exactly(divisor, total.dtype)

    def kernel(slot: Slot, block: Array) -> Array:
        return slot.xp.divide(block, by, out=block, casting="unsafe")

    return compute(total.mesh, total.layout, dtype, kernel, total)


def _exactly(divisor: Any, dtype: np.dtype) -> Any:
    return divisor if dtype.kind in "fc" and divisor < 2**24 else np.float64(divisor)


def _total(x: Tensor, over: Reduction, dtype: np.dtype, divisor: int) -> Tensor:
    wide, own = accumulator(dtype), x.dtype

    def kernel(slot: Slot, block: Array) -> Array:
        if overlaps(block):
            return window_sum(slot.device, block, over.axes, wide)
        return block_sum(slot.xp, block, over.axes, wide)

    def spread(slot: Slot, shape: Shape, grad: Array) -> Formula:
        device, share = slot.device, over.widened(grad, shape)
        if divisor != 1:
            share = device.xp.asarray(recast(device, share, wide) / divisor)
        return Formula.of(device.xp.broadcast_to(recast(device, share, own), shape))

    result = _divided(over.run(wide, "add", kernel, x._data), divisor, dtype)
    if not needs_grad(x):
        return Tensor(result)
    return record(result, formula_edge(x, over.source, spread))


@collective
def sum(x: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """The sum over `axis`, or all axes. Over the split axis the result is replicated."""
    x = as_tensor(x, borrow=True)
    return _total(x, Reduction(x, axis, keepdims), _result_dtype(np.sum, x.dtype, dtype), 1)


@collective
def mean(x: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """The mean over `axis`, or all axes: the whole sum over the whole count."""
    x = as_tensor(x, borrow=True)
    over = Reduction(x, axis, keepdims)
    if not over.count:
        warnings.warn("Mean of empty slice", RuntimeWarning, stacklevel=3)
    return _total(x, over, _result_dtype(np.mean, x.dtype, dtype), over.count)


def _exact_where_flat(
    x: Tensor, over: Reduction, center: Sharded, squares_about: Callable[[Sharded], Sharded]
) -> tuple[Sharded, Sharded]:
    """The mean, and the sum of squares about it: exactly 0 where all terms are equal.

    The mean of equal numbers can be off by a rounding, and `std`'s gradient would scale that gap
    up to 1. So a sum that small is taken again, about the first term.
    """
    mesh, layout, total = x.mesh, center.layout, squares_about(center)
    real = np.finfo(total.dtype)
    steps = over.count if real.bits == 64 else builtins.min(over.count, SHORT)
    noise = (steps * float(real.eps)) ** 2 * over.count

    def doubtful(sums: Array, middle: Array) -> Array:
        with np.errstate(all="ignore"):
            bound = middle * middle if middle.dtype.kind != "c" else abs(middle) ** 2
            bound *= noise
            return (sums <= bound) & (sums > 0)

    def any_doubt(slot: Slot, sums: Array, middle: Array) -> bool:
        # Looking would make the host wait for a GPU.
        if slot.device.kind != "cpu":
            return True
        if sums.size and middle.dtype.kind != "c":
            # Most data pass this test, which needs no array as large as the result.
            largest = builtins.max(-float(middle.min()), float(middle.max()))
            if float(sums.min()) > 2 * noise * largest * largest:
                return False
        return bool(doubtful(sums, middle).any())

    # Ranks agree on this wherever the second sum needs them all: its operands are replicated.
    if over.count < 2 or not builtins.any(per_block(mesh, layout, any_doubt, total, center)):
        return center, total
    box = tuple(range(1 if axis in over.axes else n) for axis, n in enumerate(x.shape))
    first = copied(sliced(x.detach(), box, gathers=x.split in over.axes)._data, center.dtype)
    with np.errstate(all="ignore"):
        again = squares_about(first)

    def choose(slot: Slot, sums: Array, middle: Array, check: Array, term: Array) -> list[Array]:
        xp, flat = slot.xp, doubtful(sums, middle) & (check == 0)
        return [xp.where(flat, term.reshape(slot.shape), middle), xp.where(flat, check, sums)]

    chosen = per_block(mesh, layout, choose, total, center, again, first)
    centers, totals = ([pair[i] for pair in chosen] for i in (0, 1))
    return Sharded(mesh, layout, center.dtype, centers), Sharded(mesh, layout, total.dtype, totals)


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
        xp, middle = slot.xp, over.widened(middle, block.shape)
        if overlaps(block):
            pair = recast(slot.device, block, center_dtype), xp.broadcast_to(middle, block.shape)
            return sum_terms(slot.device, Term.SQUARED_GAP, pair, over.axes)
        gaps = xp.subtract(block, middle, out=slot.device.empty(block.shape, center_dtype))
        gaps = xp.square(gaps, out=gaps) if own.kind != "c" else gaps.real**2 + gaps.imag**2
        return block_sum(slot.xp, gaps, over.axes, gaps.dtype)

    def slope(
        slot: Slot, shape: Shape, grad: Array, block: Array, middle: Array, value: Array
    ) -> Formula:
        xp = slot.xp
        scale = (xp.where(value == 0, 0, grad / value) if root else 2 * grad) / freedom
        middles, scales = (
            xp.broadcast_to(over.widened(xp.asarray(a), shape), shape) for a in (middle, scale)
        )

        def part(box: Tile) -> Array:
            return (block[box] - middles[box]) * scales[box]

        return Formula(shape, center_dtype, part)

    def squares_about(middle: Sharded) -> Sharded:
        return over.run(wide, "add", squares, x._data, middle)

    center, total = _exact_where_flat(x, over, center, squares_about)
    result = _divided(total, freedom, wide)
    if root:
        result = ufuncs.sqrt(Tensor(result))._data
    edge = formula_edge(x, over.source, slope, x._data, center, result)
    return cast(record(result, edge), dtype)


@collective
def var(
    x: Any, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False
) -> Tensor:
    """The variance over `axis`, or all axes, with divisor `count - ddof`."""
    return _variance(as_tensor(x, borrow=True), axis, dtype, ddof, keepdims, root=False)


@collective
def std(
    x: Any, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False
) -> Tensor:
    """The square root of `var`."""
    return _variance(as_tensor(x, borrow=True), axis, dtype, ddof, keepdims, root=True)


@collective
def logsumexp(x: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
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
