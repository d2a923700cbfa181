"""One block of each distribution, from parameters that are scalars or arrays, and its gradients.

The native kernels take scalar parameters. Array parameters are applied here, with the same
operations in the same order, so that both give the same bits. float16 values are float32 values,
rounded once at the end.
"""

import math
from typing import Any

import numpy as np

from distkit.core.devices.arrays import is_array
from distkit.core.devices.base import Array
from distkit.engine.kernels.random import Source
from distkit.engine.storage.sharded import accumulator

# The standard deviation of each part of complex noise.
_SQRT_HALF = math.sqrt(0.5)


def _scratch(source: Source, out: Array, dtype: Any, *parameters: Any) -> Array:
    """Where to draw: `out`, unless it has another dtype or is a parameter still to be read."""
    if out.dtype == dtype and not any(x is out for x in parameters):
        return out
    return source.xp.empty(out.shape, dtype)


def _store(out: Array, values: Array) -> None:
    if values is not out:
        out[...] = values


def normal(source: Source, out: Array, mean: Any, std: Any) -> None:
    xp, is_complex = source.xp, out.dtype.kind == "c"
    values = _scratch(source, out, accumulator(out.dtype), mean, std)
    scale = std * _SQRT_HALF if is_complex else std
    if is_array(scale):
        source.normal(values)
        for part in (values.real, values.imag) if is_complex else (values,):
            xp.multiply(part, scale, out=part)
        xp.add(values, mean, out=values)
    elif is_array(mean):
        source.normal(values, scale=scale)
        xp.add(values, mean, out=values)
    else:
        source.normal(values, mean, scale)
    _store(out, values)


def std_slope(source: Source, out: Array) -> None:
    source.normal(out, scale=_SQRT_HALF if out.dtype.kind == "c" else 1.0)


def uniform(source: Source, out: Array, low: Any, high: Any) -> None:
    """`low` and `high` have the working dtype, and values that `out`'s can hold exactly."""
    xp = source.xp
    values = _scratch(source, out, low.dtype, low, high)
    below = (xp if is_array(high) else np).nextafter
    top, width = below(high.astype(out.dtype), out.dtype.type(-np.inf)), high - low
    if is_array(low) or is_array(high):
        source.uniform(values)
        xp.multiply(values, width, out=values)
        xp.add(values, low, out=values)
        xp.copyto(values, top, where=values >= top)
    else:
        source.uniform(values, low, width, top)
    _store(out, values)


def low_slope(source: Source, out: Array) -> None:
    source.uniform(out)
    source.xp.subtract(1, out, out=out)


def high_slope(source: Source, out: Array) -> None:
    source.uniform(out)


def integers(source: Source, out: Array, low: Any, high: Any) -> None:
    if not (is_array(low) or is_array(high)):
        source.integers(out, low, high)
        return
    xp = source.xp
    bits = xp.empty((*out.shape, 2), np.uint64)
    source.bits(bits)
    # Arithmetic modulo 2**64, on arrays with an axis: NumPy's scalars would warn as they wrap.
    start, stop = (
        x.astype(np.uint64)[None] if is_array(x) else np.uint64(x % 2**64) for x in (low, high)
    )
    span: Any = stop - start
    offset = _integer_below(xp, span, bits[None, ..., 0], bits[None, ..., 1])
    out[...] = (start + offset).astype(out.dtype)[0]


def _integer_below(xp: Any, span: Array, low: Array, high: Array) -> Array:
    """`integer_below` of kernels/random.h, with a span for each element."""
    middle = high * span
    carry = middle + _upper_product(low, span) < middle
    return xp.where(span == 0, high, _upper_product(high, span) + carry)


def _upper_product(a: Array, b: Array) -> Array:
    """The upper 64 bits of the 128-bit product."""
    a0, a1, b0, b1 = a & 0xFFFFFFFF, a >> 32, b & 0xFFFFFFFF, b >> 32
    first = a1 * b0 + (a0 * b0 >> 32)
    second = a0 * b1 + (first & 0xFFFFFFFF)
    return a1 * b1 + (first >> 32) + (second >> 32)


def permutation(source: Source, out: Array, n: int) -> None:
    values = _scratch(source, out, np.int64)
    source.permutation(values, n)
    _store(out, values)
