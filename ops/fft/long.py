"""Transforms along the split axis when no other axis can take the split, as for a vector.

A signal of length `p * q`, seen as a matrix, is transformed down its columns, multiplied by roots
of unity, and transformed along its rows (the four-step method). A length with no such factors
becomes a convolution of a longer length that has them (Bluestein's method).
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import distkit as dk
from distkit.core.devices.base import Array
from distkit.core.layout.layouts import Layout, balanced
from distkit.engine.storage.sharded import Slot, compute
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.movement import rebalanced
from distkit.engine.toolkit.operands import cast
from distkit.engine.toolkit.planning import planned
from distkit.ops.creation import positions
from distkit.ops.fft.lines import OPPOSITE_NORM, Step, on_lines
from distkit.ops.shape.padding import with_last_length


def across_shards(x: Tensor, step: Step) -> Tensor:
    """`step` along the split axis."""
    kind, points, axis, norm = step
    x = cast(x.moveaxis(axis, -1), np.result_type(x.dtype, 1j))
    if kind == "irfft":
        half = with_last_length(x, points // 2 + 1)
        # A term that is its own mirror image is real, whatever its imaginary part holds.
        half = dk.where(2 * positions(half, half.ndim - 1) % points == 0, half.real, half)
        x = dk.concat([half, dk.conj(dk.flip(half[..., 1 : (points + 1) // 2], -1))], -1)
    x = _transformed(with_last_length(x, points), kind.startswith("i"), norm)
    return (x.real if kind == "irfft" else x[..., : step.length]).moveaxis(-1, axis)


@planned
def _smaller_factor(length: int) -> int:
    return next(p for p in range(math.isqrt(length), 0, -1) if length % p == 0)


def _transformed(x: Tensor, inverse: bool, norm: str | None) -> Tensor:
    length = x.shape[-1]
    rows = _smaller_factor(length)
    if rows >= min(x._data.layout.num_shards, math.isqrt(length)):
        return _four_step(x, rows, inverse, norm)
    scale = {"forward": 1 / length, "ortho": length**-0.5}
    return _bluestein(x, inverse) * scale.get(OPPOSITE_NORM[norm] if inverse else str(norm), 1)


def _roots(x: Tensor, layout: Layout, order: int, powers: Callable[[Array], Array]) -> Tensor:
    """The vector `exp(2j * pi * powers(index) / order)`, in `x`'s dtype."""

    def kernel(slot: Slot) -> Array:
        xp, roots = slot.xp, slot.empty(x.dtype)
        angles = powers(xp.arange(slot.start, slot.start + slot.size)) * (2 * math.pi / order)
        roots.real[...] = xp.cos(angles)
        roots.imag[...] = xp.sin(angles, out=angles)
        return roots

    return Tensor(compute(x.mesh, layout, x.dtype, kernel))


def _four_step(x: Tensor, rows: int, inverse: bool, norm: str | None) -> Tensor:
    shape, count, last = x.shape, x._data.layout.num_shards, x.ndim
    kind, sign, columns = "ifft" if inverse else "fft", 1 if inverse else -1, shape[-1] // rows
    x = rebalanced(x.reshape(*shape[:-1], rows, columns), -1)
    x = on_lines(x, Step(kind, rows, last - 1, norm))
    x = x * _twiddles(x, balanced((rows, columns), 1, count), sign * shape[-1])
    x = rebalanced(x, -2)
    x = on_lines(x, Step(kind, columns, last, norm))
    # Row i and column j now hold frequency i + rows * j.
    x = rebalanced(x.swapaxes(-1, -2), -2)
    return x.reshape(shape)


def _twiddles(x: Tensor, layout: Layout, order: int) -> Tensor:
    """`exp(2j * pi * row * column / order)`, as products of two short tables of rows."""
    rows = layout.shape[0]
    few = math.isqrt(rows)

    def kernel(slot: Slot) -> Array:
        xp, columns = slot.xp, slot.xp.arange(slot.start, slot.start + slot.shape[1])
        coarse, fine = (
            xp.exp(some[:, None] * columns * (2j * math.pi / order))
            for some in (xp.arange(0, rows, few), xp.arange(few))
        )
        return (coarse[:, None] * fine).reshape(len(coarse) * few, len(columns))[:rows]

    return Tensor(compute(x.mesh, layout, x.dtype, kernel))


def _bluestein(x: Tensor, inverse: bool) -> Tensor:
    """Unscaled. As `2 * j * k` is `j**2 + k**2 - (k - j)**2`, the sum is a convolution."""
    from scipy.fft import next_fast_len

    length, count = x.shape[-1], x._data.layout.num_shards
    rows = next_fast_len(math.isqrt(2 * length))
    padded = rows * next_fast_len(-(-2 * length // rows))

    def chirp(size: int, sign: int) -> Tensor:
        def powers(k: Any) -> Array:
            return _square_modulo(k - (k >= length) * padded, 2 * length)

        return _roots(x, balanced((size,), 0, count), sign * 2 * length, powers)

    sign = 1 if inverse else -1
    spectrum = _four_step(with_last_length(x * chirp(length, sign), padded), rows, False, None)
    spectrum = spectrum * _four_step(chirp(padded, -sign), rows, False, None)
    sums = rebalanced(_four_step(spectrum, rows, True, None)[..., :length], -1)
    return sums * chirp(length, sign)


def _square_modulo(k: Array, modulus: int) -> Array:
    """In two halves, since the square of a length from 3e9 does not fit 64 bits."""
    high, low = k // 2**21, k % 2**21
    return (k * high % modulus * 2**21 + k * low) % modulus
