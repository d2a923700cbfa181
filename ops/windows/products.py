"""Contracting windows with another array, on one device, without expanding them whole."""

import math
from collections.abc import Hashable

import numpy as np

from distkit.devices.base import Array, Device
from distkit.layout.plans import Tile
from distkit.ops.kernels.window import Term, working_dtype
from distkit.ops.linalg.factors import Factor, Labels, by_matmul, shape_of
from distkit.ops.windows.strided import overlaps, parts, recast
from distkit.ops.windows.sums import Formula, sum_terms
from distkit.storage.summing import carrier

# BLAS needs windows copied, which pays if each element then enters more products than this.
FEW_USES = 8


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
    return _in_parts(device, windows, other, wanted)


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

    return Formula(shape_of(lengths, wanted), dtype, part, factors)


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


def _in_parts(device: Device, windows: Factor, other: Factor, wanted: Labels) -> Array:
    shape = shape_of(_lengths(windows, other, wanted), wanted)
    dtype, tiles = windows.array.dtype, list(parts(device, windows.array.shape))
    summed = [axis for axis, label in enumerate(windows.labels) if label not in wanted]
    addends = len({tuple(tile[axis].start for axis in summed) for tile in tiles})
    result = Factor(device.zeros(shape, carrier(dtype, addends)), wanted)
    order = _copying_order(windows, other, wanted)
    for tile in tiles:
        where = dict(zip(windows.labels, tile))
        part = Factor(device.clone(windows.cut(where).arranged(order)), order)
        place = result.cut(where).array
        place += window_product(device, part, other.cut(where), wanted, dtype)
    return recast(device, result.array, dtype)


def _copying_order(windows: Factor, other: Factor, wanted: Labels) -> Labels:
    """Axes that make a stack of matrices, either way up: a copy is fast if its last is long."""
    batch = tuple(name for name in wanted if name in windows.labels and name in other.labels)
    free = tuple(name for name in wanted if name not in other.labels)
    inner = tuple(name for name in windows.labels if name not in wanted)
    lengths, strides = windows.lengths(), dict(zip(windows.labels, windows.array.strides))

    def run(labels: Labels) -> int:
        adjacent = labels and strides[labels[-1]] == windows.array.itemsize
        return lengths[labels[-1]] if adjacent else 0

    return batch + (inner + free if run(free) > run(inner) else free + inner)


def _lengths(a: Factor, b: Factor, wanted: Labels) -> dict[Hashable, int]:
    """The length of every axis, `wanted` first."""
    return dict.fromkeys(wanted, 0) | a.lengths() | b.lengths()
