"""The least or greatest of a few terms, as in pooling, and its gradient.

Tile by tile, each term of the windows is copied into one long row. On a CPU that is quicker than
halving, whose steps would be passes over short rows.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from distkit.core.devices.base import Array
from distkit.core.layout.layouts import Shape
from distkit.engine.kernels.sweep import PLAIN_TERMS, can_sweep, sweep_into, swept_copy
from distkit.engine.kernels.window import Window
from distkit.ops.windows import reducing
from distkit.ops.windows.strided import PART_SIZE, overlaps, stretches, windows_of

# If an element lies in more windows than this, halving has the quicker gradient too.
_MOST_USES = 12


def _has_few_terms(x: Array, axes: Sequence[int]) -> bool:
    terms = math.prod(x.shape[axis] for axis in axes)
    return 1 < terms <= reducing.FEW_TERMS and reducing.is_large(x) and can_sweep(x)


def _row_length(x: Array) -> int:
    """Of the axis that NumPy's inner loop would take."""
    return int(x.shape[_kept(x, ())[-1]])


def _kept(x: Array, axes: Sequence[int]) -> list[int]:
    """The other axes, in the order of memory."""
    others = (axis for axis in range(x.ndim) if axis not in axes)
    return sorted(others, key=lambda axis: (x.shape[axis] > 1, -abs(x.strides[axis])))


def _tiles(axes: Sequence[int], x: Array, *others: Array) -> Iterator[list[Array]]:
    """Matching parts of the arrays that stay in the cache, each with `axes` first and whole."""
    order = [*axes, *_kept(x, axes)]
    arrays, count = [array.transpose(order) for array in (x, *others)], len(axes)
    room = PART_SIZE["cpu"] // math.prod(arrays[0].shape[:count])
    for tile in stretches(arrays[0].shape[count:], room):
        index: Any = (..., *tile)
        yield [array[index] for array in arrays]


def pooled(name: str, x: Array, axes: Sequence[int]) -> Array | None:
    """`x.min(axes)` or `x.max(axes)` by `name`, with the axes kept; None unless this is quick."""
    # Halving shares work between windows that overlap. That outweighs short rows, until backward.
    if not _has_few_terms(x, axes) or _row_length(x) >= reducing.SHORT_ROW or overlaps(x):
        return None
    best = np.empty([1 if axis in axes else n for axis, n in enumerate(x.shape)], x.dtype)
    for terms, place in _tiles(axes, x, best):
        rows = swept_copy(terms).reshape(-1, place.size)
        place[...] = getattr(rows, name)(axis=0).reshape(place.shape)
    return best


def pooled_gradient(
    arrays: Sequence[Array], shape: Shape, windows: Sequence[Window], counts_ties: bool
) -> Array | None:
    """The gradient, of `shape`, under `windows`; None unless this is quick.

    `arrays` are the terms, their extremes, and the extremes' gradient, which ties have yet to
    share if `counts_ties`.
    """
    x, best, grad = arrays
    axes = [axis for axis, length in enumerate(x.shape) if best.shape[axis] != length]
    is_short = math.prod(window.size for window in windows) <= PLAIN_TERMS
    is_sparse = x.size <= _MOST_USES * math.prod(shape)
    if not (is_short and is_sparse and _has_few_terms(x, axes) and grad.dtype == x.dtype):
        return None
    total = np.empty(shape, x.dtype)
    total[...] = 0  # lazy zeros would fault in twice: when read, and when written
    target = windows_of(np, total, x.shape, windows)
    for terms, own, share, place in _tiles(axes, x, best, grad, target):
        rows = swept_copy(terms).reshape(-1, own.size)
        shares = _shares(rows, own.reshape(-1), share.reshape(-1), counts_ties)
        sweep_into(place, shares.reshape(place.shape))
    return total


def _shares(rows: Array, best: Array, grad: Array, counts_ties: bool) -> Array:
    """The gradient of each term. `rows` is used up."""
    wins = rows == best
    if np.isnan(best.max()):
        wins |= np.isnan(rows)
    rows[...] = wins
    with np.errstate(all="ignore"):
        share = grad / rows.sum(axis=0) if counts_ties else grad
        # A product is quicker than `where`, but would pass an infinite gradient to losers as NaN.
        is_finite = np.isfinite(share.sum())
    return np.multiply(rows, share, out=rows) if is_finite else np.where(wins, share, 0)
