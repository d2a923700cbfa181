"""Products of windows through BLAS: tile by tile, the windows are copied into a matrix."""

import itertools
import math
from collections.abc import Hashable, Iterator, Sequence

from distkit.core.devices.base import Array, Device
from distkit.engine.kernels.window import Window
from distkit.engine.storage.summing import carrier
from distkit.ops.linalg.factors import Factor, Labels, by_matmul, shape_of
from distkit.ops.windows.strided import PART_SIZE, recast, stretches
from distkit.ops.windows.sums import add_tile

# BLAS packs its operands anew in each call, so a matrix's sides are kept at least this long.
LEAST_SIDE = 256
# A matrix holds this many parts' elements. It is read once, so it may outgrow the nearest caches.
PARTS_A_MATRIX = 4

Where = dict[Hashable, slice]


class _Matrices:
    """Windows as stacks of matrices: the axes `shared` with the other factor, by their own axes.

    `uses` is how many products each element enters.
    """

    def __init__(self, windows: Factor, batch: Labels, shared: Labels, uses: int) -> None:
        self.lengths, self.uses = windows.lengths(), uses
        self.strides = dict(zip(windows.labels, windows.array.strides))
        by_stride = sorted(windows.labels, key=lambda name: -abs(self.strides[name]))
        self.batch = tuple(name for name in by_stride if name in batch)
        self.shared = tuple(name for name in by_stride if name in shared and name not in batch)
        self.own = tuple(name for name in by_stride if name not in shared + batch)
        # A copy is fast if its rows are long.
        sides = sorted((self.own, self.shared), key=lambda s: self._row(s, windows.array.itemsize))
        self.order: Labels = (*self.batch, *sides[0], *sides[1])

    def _row(self, labels: Labels, itemsize: int) -> int:
        """How many elements at the end of these axes are neighbours in memory."""
        row = 1
        for name in reversed(labels):
            if self.lengths[name] > 1 and self.strides[name] != row * itemsize:
                break
            row *= self.lengths[name]
        return row

    def tiles(self, device: Device) -> Iterator[Where]:
        """The short side stays whole if it can, so that a tile is a few images or rows of one."""
        room = PARTS_A_MATRIX * PART_SIZE[device.kind]
        short, long = sorted((self.own, self.shared), key=self._size)
        across = min(self._size(short), max(room // LEAST_SIDE, math.isqrt(room)))
        down = max(room // max(across, min(self.uses, room // LEAST_SIDE)), 1)
        outer = stretches(shape_of(self.lengths, self.batch + long), down)
        inner = stretches(shape_of(self.lengths, short), across)
        for first, second in itertools.product(outer, inner):
            yield dict(zip(self.batch + long + short, first + second))

    def _size(self, labels: Labels) -> int:
        return math.prod(shape_of(self.lengths, labels))


def _ready(device: Device, x: Factor, matrices: _Matrices) -> Factor:
    """A small `x` with its axes in the matrices' order, so that no tile has to copy it again."""
    order = tuple(name for name in matrices.order if name in x.labels)
    order += tuple(name for name in x.labels if name not in order)
    if x.array.size > PARTS_A_MATRIX * PART_SIZE[device.kind]:
        return Factor(x.arranged(order), order)
    return Factor(
        device.xp.ascontiguousarray(x.arranged(order)).reshape(shape_of(x.lengths(), order)), order
    )


def patch_product(device: Device, windows: Factor, other: Factor, wanted: Labels) -> Array:
    """The contraction, with the axes `wanted`."""
    lengths, dtype = windows.lengths() | other.lengths(), windows.array.dtype
    batch = tuple(name for name in wanted if name in windows.labels and name in other.labels)
    columns = tuple(name for name in wanted if name not in windows.labels)
    matrices = _Matrices(windows, batch, other.labels, math.prod(shape_of(lengths, columns)))
    other, tiles = _ready(device, other, matrices), list(matrices.tiles(device))
    addends = len({tuple(where[name].start for name in matrices.shared) for where in tiles})
    # BLAS is slowest with both operands transposed, as a filter's gradient would have them.
    is_by_rows = addends > 1 or wanted[-1:] == columns[-1:]
    sides = (matrices.own, columns) if is_by_rows else (columns, matrices.own)
    made = (*matrices.batch, *sides[0], *sides[1])
    # Sums are made in the order of the products, and are put in the wanted one at the end.
    order, blank = (made, device.zeros) if addends > 1 else (wanted, device.empty)
    result = Factor(blank(shape_of(lengths, order), carrier(dtype, addends)), order)
    for where in tiles:
        patch = device.clone(windows.cut(where).arranged(matrices.order))
        product = by_matmul(device.xp, patch, matrices.order, *other.cut(where), made)
        place = result.cut(where).arranged(made)
        if addends > 1:
            place += product
        else:
            place[...] = product
        del patch, product  # or two tiles would be held at once
    if order == wanted:
        return recast(device, result.array, dtype)
    return device.clone(result.arranged(wanted), dtype)


def add_patch_product(
    device: Device, a: Factor, b: Factor, target: Factor, total: Array, windows: Sequence[Window]
) -> None:
    """Add the contraction to `target`, whose last axes run along `windows` of `total`."""
    lengths, wanted = a.lengths() | b.lengths(), target.labels
    a, b = sorted((a, b), key=lambda x: -x.array.size)
    batch = tuple(name for name in wanted if name in a.labels and name in b.labels)
    inner = tuple(name for name in a.labels if name not in wanted)
    matrices = _Matrices(target, batch, b.labels, math.prod(shape_of(lengths, inner)))
    b = _ready(device, b, matrices)
    for where in matrices.tiles(device):
        product = by_matmul(device.xp, *a.cut(where), *b.cut(where), matrices.order)
        tile = tuple(where[name] for name in wanted)
        add_tile(device, total, Factor(product, matrices.order).arranged(wanted), tile, windows)
        del product
