"""Contracting two arrays on a CPU where they lie, so that windows need not be copied for BLAS."""

import math
from collections.abc import Sequence

import numpy as np

from . import _product
from .cpu import cpu_kernel

RUN = 512  # terms that are added one after another, before they join the result
_ROWS, _VECTOR_BYTES = 6, 64  # what the widest path computes at once


def multiply_into(out: np.ndarray, a: np.ndarray, b: np.ndarray, adds: bool) -> None:
    """Sum `a * b` over the axes on which `out` is broadcast, into `out` or with `adds` onto it.

    All have one shape, not empty. `a` and `b` are aligned, and both float32 or both float64; `out`
    has their dtype or float64, and with `adds` it may be windows. The order of the additions
    follows from the shapes and strides. There are no floating-point warnings, and a NaN has the
    bits of `np.nan`.
    """
    # An axis of length 1 stands in if no other can be the columns.
    out, a, b = (x.squeeze()[None] for x in (out, a, b))
    choices = [
        (x, y, axis)
        for x, y in ((a, b), (b, a))
        for axis in range(out.ndim)
        if not axis or (out.strides[axis] and not x.strides[axis])
    ]
    a, b, column = min(choices, key=lambda choice: _cost(out, *choice))
    batch, terms, rows = _groups(out, b, column)
    batch.sort(key=lambda axis: -abs(out.strides[axis]))
    terms.sort(key=lambda axis: -abs(a.strides[axis] or b.strides[axis]))
    # Rows that overlap come far apart, since a processor is slow to read part of a recent write.
    rows.sort(key=lambda axis: abs(out.strides[axis]), reverse=not adds)
    arrays = (x.transpose(column, *batch, *terms, *rows) for x in (out, a, b))
    _product.multiply(cpu_kernel(), adds, len(batch), len(terms), *arrays)


def _groups(out: np.ndarray, b: np.ndarray, column: int) -> tuple[list[int], ...]:
    """The other axes: the batch, the terms and the rows."""
    groups: tuple[list[int], ...] = [0] if column else [], [], []
    for axis in range(1, out.ndim):
        if axis != column:
            groups[1 if not out.strides[axis] else 0 if b.strides[axis] else 2].append(axis)
    return groups


def _cost(out: np.ndarray, _: np.ndarray, b: np.ndarray, column: int) -> float:
    """Roughly, in cycles per product: to multiply, to copy `b`, and to write the sums."""

    def size(axes: Sequence[int]) -> int:
        return math.prod(out.shape[axis] for axis in axes)

    def moving(x: np.ndarray) -> float:
        stride = x.strides[column]
        return 12 / columns + (0.1 if stride == x.itemsize else 1.5 + min(abs(stride) / 256, 3))

    columns, (terms, rows) = out.shape[column], map(size, _groups(out, b, column)[1:])
    vectors = max(math.ceil(columns * b.itemsize / _VECTOR_BYTES), 1.4)
    multiplying = vectors / 2 / columns * math.ceil(rows / _ROWS) * _ROWS / rows
    return multiplying + moving(b) / rows + moving(out) / min(terms, RUN)
