"""Contracting two arrays on one device, over labelled axes. Windows are never expanded whole."""

import functools
import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from distkit.devices.base import Array, Device
from distkit.layout.layouts import Shape
from distkit.layout.plans import Tile
from distkit.ops.kernels.window import Term, working_dtype
from distkit.ops.windows.strided import overlaps, parts, recast, restrided
from distkit.ops.windows.sums import Formula, sum_terms
from distkit.storage.summing import carrier

# A name per axis. A name is on both operands and the result (a batch axis), on both operands
# (it is summed over), or on one operand and the result. So each adjoint is a contraction too.
Labels = tuple[Hashable, ...]

# BLAS needs windows copied, which pays if each element then enters more products than this.
FEW_USES = 8


class Factor(NamedTuple):
    array: Array
    labels: Labels

    def lengths(self) -> dict[Hashable, int]:
        return dict(zip(self.labels, self.array.shape))

    def arranged(self, labels: Sequence[Hashable]) -> Array:
        return self.array.transpose([self.labels.index(label) for label in labels])

    def cut(self, tile: dict[Hashable, slice]) -> "Factor":
        index = (*(tile.get(label, slice(None)) for label in self.labels), ...)
        return Factor(self.array[index], self.labels)

    def spread(self, xp: Any, lengths: dict[Hashable, int]) -> Array:
        """A view with the axes `lengths`, broadcast along those that it lacks."""
        own = dict(zip(self.labels, self.array.strides))
        return restrided(xp, self.array, lengths.values(), (own.get(name, 0) for name in lengths))


def contract(device: Device, a: Factor, b: Factor, wanted: Labels, dtype: np.dtype) -> Array:
    """The contraction, in `dtype`, with the axes `wanted`."""
    a, b = (Factor(recast(device, x.array, dtype), x.labels) for x in (a, b))
    windowed = [x for x in (a, b) if overlaps(x.array)]
    if not windowed or not (a.array.size and b.array.size):
        return _by_matmul(device.xp, a, b, wanted)
    windows = max(windowed, key=lambda x: x.array.size)
    other = b if windows is a else a
    if _suits_kernel(dtype, other, windows.labels):
        return _by_kernel(device, windows, _in_planes(device, other, windows.labels), wanted)
    return _in_parts(device, windows, other, wanted)


def contraction_formula(
    device: Device, a: Factor, b: Factor, wanted: Labels, dtype: np.dtype
) -> Formula:
    """`contract`, left to be computed."""
    a, b = (Factor(recast(device, x.array, dtype), x.labels) for x in (a, b))
    lengths = _lengths(a, b, wanted)

    def part(tile: Tile) -> Array:
        where = dict(zip(wanted, tile))
        return contract(device, a.cut(where), b.cut(where), wanted, dtype)

    def factors() -> tuple[Array, ...]:
        if not _suits_kernel(dtype, b, wanted):
            return ()
        return tuple(_in_planes(device, x, wanted).spread(device.xp, lengths) for x in (a, b))

    return Formula(_shape(lengths, wanted), dtype, part, factors)


def _lengths(a: Factor, b: Factor, wanted: Labels) -> dict[Hashable, int]:
    """The length of every axis, `wanted` first."""
    return dict.fromkeys(wanted, 0) | a.lengths() | b.lengths()


def _shape(lengths: dict[Hashable, int], labels: Sequence[Hashable]) -> Shape:
    return tuple(lengths[label] for label in labels)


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
    shape = _shape(_lengths(windows, other, wanted), wanted)
    dtype, tiles = windows.array.dtype, list(parts(device, windows.array.shape))
    summed = [axis for axis, label in enumerate(windows.labels) if label not in wanted]
    addends = len({tuple(tile[axis].start for axis in summed) for tile in tiles})
    result = Factor(device.zeros(shape, carrier(dtype, addends)), wanted)
    order = _copying_order(windows, other, wanted)
    for tile in tiles:
        where = dict(zip(windows.labels, tile))
        part = Factor(device.clone(windows.cut(where).arranged(order)), order)
        place = result.cut(where).array
        place += contract(device, part, other.cut(where), wanted, dtype)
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


class _Stack(NamedTuple):
    """How an array becomes a stack of matrices, or a stack of matrices an array."""

    order: Shape
    shape: Shape


@functools.lru_cache(maxsize=1024)
def _matmul_plan(
    of_a: Labels, shape_a: Shape, of_b: Labels, shape_b: Shape, wanted: Labels
) -> tuple[bool, _Stack, _Stack, _Stack]:
    """Whether the operands change places; and the stacks of the left, the right and the result."""
    lengths = dict(zip(of_a + of_b, shape_a + shape_b))
    # In the larger operand's order, so that it is not the one to be copied.
    larger = of_a if math.prod(shape_a) >= math.prod(shape_b) else of_b
    inner = [label for label in larger if label not in wanted]
    batch = [label for label in wanted if label in of_a and label in of_b]
    free = [label for label in wanted if label not in batch]
    # The other way round, such a product comes out in C order.
    swapped = bool(free) and free[0] in of_b and free[-1] in of_a
    left, right = (of_b, of_a) if swapped else (of_a, of_b)
    rows, columns = ([label for label in free if label in side] for side in (left, right))

    def stack(labels: Labels, down: list[Hashable], across: list[Hashable]) -> _Stack:
        sides = (math.prod(_shape(lengths, side)) for side in (down, across))
        order = tuple(map(labels.index, batch + down + across))
        return _Stack(order, (*_shape(lengths, batch), *sides))

    made = batch + rows + columns
    result = _Stack(tuple(map(made.index, wanted)), _shape(lengths, made))
    return swapped, stack(left, rows, inner), stack(right, inner, columns), result


def _by_matmul(xp: Any, a: Factor, b: Factor, wanted: Labels) -> Array:
    """The contraction as one call of `matmul`."""
    plan = _matmul_plan(a.labels, a.array.shape, b.labels, b.array.shape, wanted)
    swapped, left, right, result = plan
    first, second = (
        _for_blas(xp, x.array.transpose(stack.order).reshape(stack.shape))
        for x, stack in zip((b, a) if swapped else (a, b), (left, right))
    )
    return xp.matmul(first, second).reshape(result.shape).transpose(result.order)


def _for_blas(xp: Any, x: Array) -> Array:
    """Matrices that BLAS cannot read, such as broadcast ones, send NumPy into a slow loop."""
    (down, across), (rows, columns) = x.strides[-2:], x.shape[-2:]
    by_rows = across == x.itemsize and down >= columns * across
    by_columns = down == x.itemsize and across >= rows * down
    return x if by_rows or by_columns else xp.ascontiguousarray(x)
