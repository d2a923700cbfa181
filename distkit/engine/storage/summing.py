"""Adding up within one block, so that long sums in single precision do not drift.

NumPy adds pairwise only along the axis that is innermost in memory. Along any other it adds one
term after another, and ten million float32 terms lose all but their first digit.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from distkit.core.devices.base import Array, Device
from distkit.core.layout.layouts import Shape

# Up to this many terms, one after another, lose too little to be worth a second step.
SHORT = 256
# A longer sum is cut into runs of this many terms, whose sums are added in double precision.
RUN = 128
# NumPy adds at least this many neighbours pairwise: the size of its buffer.
PAIRWISE = 8192
# NumPy's inner loop reaches its full speed on rows of this many bytes.
ROW_BYTES = 4096
# NumPy adds fewer neighbours than this one after another.
SHORT_ROW = 8

_DOUBLE = {"f": np.dtype(np.float64), "F": np.dtype(np.complex128)}


def carrier(dtype: np.dtype, count: int) -> np.dtype:
    """The dtype that can carry a sum of `dtype` through `count` terms, one after another."""
    return _DOUBLE.get(dtype.char, dtype) if count > SHORT else dtype


class _Cut(NamedTuple):
    """The first `covered` rows of `axis`, seen in `shape`, have their runs along `run_axes`."""

    axis: int
    covered: int
    shape: Shape
    run_axes: Shape
    other_axes: Shape


def block_sum(xp: Any, x: Array, axes: Shape, dtype: np.dtype) -> Array:
    """`x.sum(axes, dtype)`, with an error that does not grow with the number of terms."""
    cut = None
    if x.size > SHORT and xp is np and _has_short_rows(x, axes, dtype):
        return _by_columns(x)
    if x.size > SHORT and dtype.char in _DOUBLE:
        # CuPy adds contiguous rows in a tree. Nothing is assumed of its order in any other view.
        cut = _cut(x.shape, x.strides, axes, isinstance(x, np.ndarray) or x.flags.c_contiguous)
    if cut is None:
        # `np.sum` takes longer to reach this call than a small array takes to add.
        return np.add.reduce(x, axes, dtype) if xp is np else xp.sum(x, axis=axes, dtype=dtype)
    before = (slice(None),) * cut.axis
    runs = x[(*before, slice(cut.covered))].reshape(cut.shape)
    sums = runs.sum(axis=cut.run_axes, dtype=dtype, keepdims=True)
    total = sums.sum(axis=cut.other_axes, dtype=_DOUBLE[dtype.char])
    if cut.covered < x.shape[cut.axis]:
        total += block_sum(xp, x[(*before, slice(cut.covered, None))], axes, dtype)
    return total.astype(dtype)


def _has_short_rows(x: Array, axes: Shape, dtype: np.dtype) -> bool:
    """Whether NumPy would take longer to start each row's sum than to add it, as for channels."""
    is_plain = axes == (x.ndim - 1,) and x.dtype == dtype and dtype.char in "fd"
    return is_plain and x.shape[-1] < SHORT_ROW and x.size >= SHORT * x.shape[-1]


def _by_columns(x: Array) -> Array:
    """In NumPy's order, from zero."""
    total = np.add(x[..., 0], 0, order="C")
    for column in range(1, x.shape[-1]):
        total += x[..., column]
    return total


@functools.lru_cache(maxsize=1024)
def _cut(shape: Shape, strides: Shape, axes: Shape, has_pairwise: bool) -> _Cut | None:
    """How to cut a sum into runs; None if NumPy's own order will do."""
    inner = _pairwise_axes(shape, strides, axes) if has_pairwise else []
    outer = sorted(set(axes) - set(inner), key=lambda axis: abs(strides[axis]))
    buffers = math.ceil(math.prod(shape[axis] for axis in inner) / PAIRWISE)
    if buffers * math.prod(shape[axis] for axis in outer) <= SHORT:
        return None
    room, order = PAIRWISE * RUN, inner + outer
    for axis in order:
        room = room if axis in inner else min(room, RUN)
        if shape[axis] > room:
            break
        room //= shape[axis]
    whole = order[: order.index(axis)]
    # Runs that take every so-manyth row lie side by side, which gives narrow rows a long loop.
    lanes = 1 if inner else min(ROW_BYTES // (abs(strides[axis]) or 4), shape[axis] // room) or 1
    groups = shape[axis] // (room * lanes)

    def moved(some: Any) -> Shape:
        return tuple(i + 2 * (i > axis) for i in some)

    seen = (*shape[:axis], groups, room, lanes, *shape[axis + 1 :])
    run_axes, all_axes = (*moved(whole), axis + 1), (*moved(axes), axis + 1, axis + 2)
    return _Cut(axis, groups * room * lanes, seen, run_axes, all_axes)


def _pairwise_axes(shape: Shape, strides: Shape, axes: Shape) -> list[int]:
    """The summed axes that make up NumPy's inner loop, innermost first."""
    order = [axis for axis in reversed(range(len(shape))) if shape[axis] > 1]
    if not all(strides[axis] for axis in order):
        # A broadcast axis keeps its place in NumPy's order, and may part any two others.
        moving = sorted((i for i in order if strides[i]), key=lambda i: abs(strides[i]))
        order = moving[:1] if strides[order[0]] else order[:1]
    found: list[int] = []
    for axis in sorted(order, key=lambda i: abs(strides[i])):
        if axis not in axes or (found and strides[axis] != strides[found[-1]] * shape[found[-1]]):
            break
        found.append(axis)
    return found


def add_at(device: Device, total: Array, index: tuple[Array, ...], values: Array) -> None:
    """`np.add.at` on `total`'s leading axes; in double precision if a point has many terms."""
    xp, dtype = device.xp, total.dtype
    if dtype.char in _DOUBLE and total.size:
        dtype = carrier(dtype, _most_repeats(xp, index, total.shape))
    if dtype == total.dtype:
        xp.add.at(total, index, values)
        return
    sums = device.zeros(total.shape, dtype)
    xp.add.at(sums, index, values.astype(dtype))
    total += sums


def _most_repeats(xp: Any, index: tuple[Array, ...], shape: Shape) -> int:
    """How often the commonest point is named, or any bound on that up to `SHORT`."""
    count = math.prod(np.broadcast_shapes(*(axis.shape for axis in index)))
    if count <= SHORT:
        return count
    flat: Any = 0
    for rows, length in zip(index, shape):
        flat = flat * length + rows.astype(np.intp, copy=False) % length
    return int(xp.bincount(xp.asarray(flat).reshape(-1)).max())


def unify_nans(device: Device, x: Array) -> None:
    """Give every NaN in `x` the bits of `np.nan`.

    Which of two NaNs an operation passes on differs between NumPy's vector and scalar loops, and
    so with the way in which a mesh cuts up the work. A GPU has one loop for all elements.
    """
    if device.kind != "cpu" or x.dtype.kind not in "fc" or not x.size:
        return
    parts = [x]
    if x.dtype.kind == "c":
        parts = [x.reshape(-1).view(x.real.dtype)] if x.flags.c_contiguous else [x.real, x.imag]
    for part in parts:
        # The quickest way to learn whether there is a NaN.
        if math.isnan(part.item() if part.size == 1 else np.maximum.reduce(part, None)):
            part[np.isnan(part)] = np.nan
