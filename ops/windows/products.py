"""Contracting windows with another array, on one device, without expanding them whole."""

import math
from collections.abc import Hashable, Sequence

import numpy as np

from distkit.core.devices.base import Array, Device
from distkit.core.layout.layouts import Shape
from distkit.core.layout.plans import Tile
from distkit.engine.kernels.product import RUN, multiply_into
from distkit.engine.kernels.sweep import PLAIN_TERMS, can_sweep
from distkit.engine.kernels.window import Term, Window, working_dtype
from distkit.engine.storage.formulas import Formula
from distkit.engine.storage.summing import carrier
from distkit.ops.linalg.factors import Factor, Labels, by_matmul, shape_of
from distkit.ops.windows.patches import add_patch_product, patch_product
from distkit.ops.windows.strided import overlaps, recast, windows_of
from distkit.ops.windows.sums import sum_terms

# Multiplying in blocks, as BLAS does, pays if each element enters more products than this.
FEW_USES = 3


def window_product(device: Device, a: Factor, b: Factor, wanted: Labels, dtype: np.dtype) -> Array:
    """The contraction, in `dtype`, with the axes `wanted`."""
    a, b = (Factor(recast(device, x.array, dtype), x.labels) for x in (a, b))
    windowed = [x for x in (a, b) if overlaps(x.array)]
    if not windowed or not (a.array.size and b.array.size):
        return by_matmul(device.xp, *a, *b, wanted)
    windows = max(windowed, key=lambda x: x.array.size)
    other = b if windows is a else a
    if _suits_kernel(dtype, other, windows.labels):
        return _by_kernel(device, windows, _in_planes(device, other, windows.labels), wanted)
    if not (can_sweep(a.array) and can_sweep(b.array)):
        return patch_product(device, windows, other, wanted)
    lengths = _lengths(a, b, wanted)
    terms = math.prod(n for label, n in lengths.items() if label not in wanted)
    result = device.empty(shape_of(lengths, wanted), carrier(dtype, terms // RUN))
    _multiply(Factor(result, wanted), a, b, adds=False)
    return recast(device, result, dtype)


def product_formula(
    device: Device, a: Factor, b: Factor, wanted: Labels, dtype: np.dtype
) -> Formula:
    """`window_product`, left to be computed."""
    a, b = (Factor(recast(device, x.array, dtype), x.labels) for x in (a, b))
    lengths = _lengths(a, b, wanted)

    def part(tile: Tile) -> Array:
        where = dict(zip(wanted, tile))
        return window_product(device, a.cut(where), b.cut(where), wanted, dtype)

    def factors() -> tuple[Array, ...]:
        if not _suits_kernel(dtype, b, wanted):
            return ()
        return tuple(_in_planes(device, x, wanted).spread(device.xp, lengths) for x in (a, b))

    def added(order: Shape, shape: Shape, windows: Sequence[Window]) -> Array | None:
        is_plain = all(x.array.size and not overlaps(x.array) for x in (a, b))
        if _suits_kernel(dtype, b, wanted) or not is_plain:
            return None
        return _added(device, a, b, tuple(wanted[axis] for axis in order), shape, windows)

    return Formula(shape_of(lengths, wanted), dtype, part, factors, added)


def _added(
    device: Device, a: Factor, b: Factor, wanted: Labels, shape: Shape, windows: Sequence[Window]
) -> Array:
    """The contraction, whose last axes run along `windows`, overlap-added into `shape`."""
    lengths, total = _lengths(a, b, wanted), device.empty(shape, working_dtype(a.array.dtype))
    total[...] = 0  # lazy zeros would fault in twice: when read, and when written
    target = Factor(windows_of(device.xp, total, shape_of(lengths, wanted), windows), wanted)
    is_short = math.prod(window.size for window in windows) <= PLAIN_TERMS
    if is_short and can_sweep(a.array) and can_sweep(b.array):
        _multiply(target, a, b, adds=True)
    else:
        add_patch_product(device, a, b, target, total, windows)
    return total


def _multiply(out: Factor, a: Factor, b: Factor, adds: bool) -> None:
    lengths = _lengths(a, b, out.labels)
    target, first, second = (x.spread(np, lengths) for x in (out, a, b))
    multiply_into(target, first, second, adds)


def _suits_kernel(dtype: np.dtype, other: Factor, of_windows: Labels) -> bool:
    """Integers have no BLAS, and the window kernel has no complex product."""
    uses = math.prod(n for label, n in other.lengths().items() if label not in of_windows)
    return dtype.kind in "biu" or (dtype.kind == "f" and uses <= FEW_USES)


def _in_planes(device: Device, x: Factor, of_windows: Labels) -> Factor:
    """`x` with the axes that the windows lack outermost, so that the kernel reads along rows."""
    order = tuple(sorted(x.labels, key=of_windows.__contains__))
    if order == x.labels or overlaps(x.array) or 0 in x.array.strides:
        return x
    return Factor(device.xp.ascontiguousarray(x.arranged(order)), order)


def _by_kernel(device: Device, a: Factor, b: Factor, wanted: Labels) -> Array:
    dtype, lengths = a.array.dtype, _lengths(a, b, wanted)
    wide = (Factor(recast(device, x.array, working_dtype(dtype)), x.labels) for x in (a, b))
    factors = [x.spread(device.xp, lengths) for x in wide]
    summed = range(len(wanted), len(lengths))
    return recast(device, sum_terms(device, Term.PRODUCT, factors, summed), dtype)


def _lengths(a: Factor, b: Factor, wanted: Labels) -> dict[Hashable, int]:
    """The length of every axis, `wanted` first."""
    return dict.fromkeys(wanted, 0) | a.lengths() | b.lengths()
