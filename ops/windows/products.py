"""Contracting windows with another array, on one device, without expanding them whole."""

import math
from collections.abc import Hashable, Sequence

import numpy as np

from distkit.core.devices.base import Array, Device
from distkit.core.layout.layouts import Shape
from distkit.core.layout.plans import Tile
from distkit.engine.kernels.window import Term, Window, working_dtype
from distkit.engine.storage.formulas import Formula
from distkit.ops.linalg.factors import Factor, Labels, by_matmul, shape_of
from distkit.ops.windows.patches import added_product, patch_product
from distkit.ops.windows.strided import overlaps, recast
from distkit.ops.windows.sums import sum_terms

# BLAS needs windows copied, which pays if each element then enters more products than this.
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
    return patch_product(device, windows, other, wanted)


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
        return added_product(device, a, b, tuple(wanted[axis] for axis in order), shape, windows)

    return Formula(shape_of(lengths, wanted), dtype, part, factors, added)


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
