"""Running sums and products. Each shard runs by itself, and shards exchange only their totals."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distkit.core.devices.base import Array, Device
from distkit.core.devices.dtypes import INEXACT
from distkit.core.layout.layouts import balanced, replicated, with_length
from distkit.engine.kernels.serial import scanned
from distkit.engine.storage.exchange import relaid
from distkit.engine.storage.sharded import Sharded, Slot, accumulator, compute, copied
from distkit.engine.storage.summing import carrier
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import DType, Operand
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.operands import as_tensor, cast
from distkit.engine.toolkit.recording import frozen, linear, record
from distkit.ops.creation import places_along
from distkit.ops.elementwise.functions import extremes, select
from distkit.ops.reductions.sums import result_dtype
from distkit.ops.shape.joining import concat, roll
from distkit.ops.shape.reshaping import axis_or_vector
from distkit.ops.windows.strided import slabs


def neutral_of(name: str, dtype: np.dtype) -> Any:
    """The value of `dtype` that changes nothing when the associative ufunc `name` takes it in."""
    if name in ("fmin", "fmax") and dtype.kind in INEXACT:
        return dtype.type(np.nan)
    if name in ("minimum", "maximum", "fmin", "fmax"):
        return dtype.type(extremes(dtype)["min" in name])
    return np.array(getattr(np, name).identity).astype(dtype)[()]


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


def scan(name: str, data: Sharded, axis: int, dtype: np.dtype, direction: int = 1) -> Sharded:
    """The running values of the associative ufunc `name`; from the end if `direction` is -1."""
    mesh, layout, wide = data.mesh, data.layout, accumulator(dtype)

    def at(rows: slice) -> tuple[slice, ...]:
        return (slice(None),) * axis + (rows,)

    def running(slot: Slot, block: Array) -> Array:
        result, way = slot.empty(wide), at(slice(None, None, direction))
        if direction > 0 and scanned(name, block, axis, result):
            return result
        if name == "add":
            _running_sums(slot.device, block[way], axis, result[way])
        elif block.size:
            getattr(slot.xp, name).accumulate(block[way], axis=axis, dtype=wide, out=result[way])
        return result

    def last(slot: Slot, own: Array) -> Array:
        if not own.shape[axis]:
            return slot.xp.full(slot.shape, neutral_of(name, wide), wide)
        return own[at(slice(-1, None) if direction > 0 else slice(1))]

    def continued(slot: Slot, own: Array, carried: Array) -> Array:
        before = slot.index - direction
        earlier = (
            layout.spans.counts[: slot.index] if direction > 0 else layout.spans.counts[before:]
        )
        if any(earlier):
            getattr(slot.xp, name)(own, carried[at(slice(before, before + 1))], out=own)
        return own

    result = compute(mesh, layout, wide, running, data)
    if layout.split == axis:
        shape = with_length(layout.shape, axis, layout.num_shards)
        totals = compute(mesh, balanced(shape, axis, layout.num_shards), wide, last, result)
        carried = scan(name, relaid(totals, replicated(shape)), axis, wide, direction)
        result = compute(mesh, layout, wide, continued, result, carried)
    return result if wide == dtype else copied(result, dtype)


def shifted(x: Tensor, axis: int, by: int, fill: Any) -> Tensor:
    """`x` moved `by` places along `axis`, with `fill` in the places that it leaves."""
    source = places_along(x, axis) - by
    return select((source >= 0) & (source < x.shape[axis]), roll(x, by, axis), x.dtype.type(fill))


def carried_back(grad: Tensor, slopes: Tensor, axis: int, direction: int = 1) -> Tensor:
    """The adjoint of a scan in which element `i` depends on the one before it by `slopes[i]`.

    Each round doubles the distance that the gradient has travelled.
    """
    slopes, reach = shifted(slopes, axis, -direction, 0), 1
    while reach < grad.shape[axis]:
        grad = grad + slopes * shifted(grad, axis, -reach * direction, 0)
        slopes, reach = slopes * shifted(slopes, axis, -reach * direction, 0), 2 * reach
    return grad


def running_sum(x: Tensor, axis: int, dtype: np.dtype, direction: int = 1) -> Tensor:
    return linear(
        x,
        lambda data: scan("add", data, axis, dtype, direction),
        lambda grad: scan("add", grad, axis, grad.dtype, -direction),
    )


def running_product(x: Tensor, axis: int, direction: int = 1) -> Tensor:
    saved = frozen(x)

    def vjp(grad: Tensor) -> Tensor:
        factors, products = saved.conj(), running_product(saved, axis, direction).conj()
        if (products == 0).any():
            before = shifted(products, axis, direction, 1)
            return before * carried_back(grad, factors, axis, direction)
        return running_sum(grad * products, axis, grad.dtype, -direction) / factors

    return record(scan("multiply", x._data, axis, x.dtype, direction), (x, vjp))


@op(method=True, out="unsafe")
def cumsum(x: Operand, axis: int | None = None, dtype: DType = None) -> Tensor:
    """Running sums along `axis`, or of the flattened tensor. Shards exchange only their totals."""
    x, along = axis_or_vector("cumsum", as_tensor(x, borrow=True), axis)
    return running_sum(x, along, result_dtype(np.cumsum, x.dtype, dtype))


@op(method=True, out="unsafe")
def cumprod(x: Operand, axis: int | None = None, dtype: DType = None) -> Tensor:
    """Running products along `axis`, or of the flattened tensor."""
    x, along = axis_or_vector("cumprod", as_tensor(x), axis)
    return running_product(cast(x, result_dtype(np.cumprod, x.dtype, dtype)), along)


def _cumulative(
    run: Callable[..., Tensor], first: int, x: Any, axis: int | None, dtype: Any, with_first: bool
) -> Tensor:
    x = as_tensor(x)
    if axis is None and x.ndim > 1:
        raise ValueError(f"a tensor of {x.ndim} axes needs the axis argument")
    result = run(x, axis, dtype)
    if not with_first:
        return result
    along = normalize_axis_index(axis or 0, result.ndim)
    start = np.broadcast_to(result.dtype.type(first), with_length(result.shape, along, 1))
    return concat([start, result], along)


@op(out="unsafe")
def cumulative_sum(
    x: Operand, *, axis: int | None = None, dtype: DType = None, include_initial: bool = False
) -> Tensor:
    """The Array API's `cumsum`. `include_initial` puts a 0 in front."""
    return _cumulative(cumsum, 0, x, axis, dtype, include_initial)


@op(out="unsafe")
def cumulative_prod(
    x: Operand, *, axis: int | None = None, dtype: DType = None, include_initial: bool = False
) -> Tensor:
    """The Array API's `cumprod`. `include_initial` puts a 1 in front."""
    return _cumulative(cumprod, 1, x, axis, dtype, include_initial)
