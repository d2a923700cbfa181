"""`np.add.at` on a GPU, in a fixed order.

CuPy's own uses atomics, whose order changes from run to run, and it lacks complex numbers. Here up
to `_GROUP` values of one row are added in NumPy's order, and so with its bits. More are added as a
tree of such groups, so that a histogram with a few bins still keeps the whole GPU busy.
"""

from typing import Any

import numpy as np

from distkit.core.devices.base import Array
from distkit.core.devices.dtypes import INEXACT
from distkit.core.devices.gpus import grid_for

SOURCE = r"""
// The points are sorted by row, and `turns` counts the earlier points of each one's row. Every
// `stride`th point holds a partial sum. A thread adds up to `group` of those into the first.
template <typename T>
static __device__ void add_runs(T *total, T *values, const long long *rows, const long long *turns,
                                long long count, long long width, long long stride,
                                long long group) {
    long long step = (long long)gridDim.x * blockDim.x, reach = stride * group;
    long long task = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    for (; task < count * width; task += step) {
        long long point = task / width, column = task - point * width, turn = turns[point];
        if (turn % reach) continue;
        long long row = rows[point], end = point + reach < count ? point + reach : count;
        T sum = values[task];
        if (turn == 0 && stride == 1) sum = total[row * width + column] + sum;
        for (point += stride; point < end && rows[point] == row; point += stride)
            sum += values[point * width + column];
        values[task] = sum;
        if (turn == 0) total[row * width + column] = sum;
    }
}

#define ADD_RUNS(name, T)                                                                     \
    extern "C" __global__ void name(T *total, T *values, const long long *rows,               \
                                    const long long *turns, long long count, long long width, \
                                    long long stride, long long group) {                      \
        add_runs(total, values, rows, turns, count, width, stride, group);                    \
    }

ADD_RUNS(add_runs_float32, float)
ADD_RUNS(add_runs_float64, double)
ADD_RUNS(add_runs_uint64, unsigned long long)
"""

_GROUP = 512


def by_row(cupy: Any, total: Array, index: tuple[Array, ...], *values: Array) -> list[Array]:
    """The points, stably sorted: their flat rows, their turns within a row, and their `values`."""
    grid = np.broadcast_shapes(*(axis.shape for axis in index))
    rows, shape = cupy.zeros(grid, np.int64), grid + total.shape[len(index) :]
    for axis, length in zip(index, total.shape):
        rows = rows * length + axis.astype(np.int64, copy=False) % length
    order = cupy.argsort(rows.reshape(-1), kind="stable")
    rows = rows.reshape(-1)[order]
    turns = cupy.arange(len(rows)) - cupy.searchsorted(rows, rows)
    listed = (cupy.broadcast_to(v, shape).reshape(len(rows), -1)[order] for v in values)
    return [rows, turns, *listed]


def add_at(cupy: Any, total: Array, index: tuple[Array, ...], values: Array) -> None:
    """Add `values` to `total` at `index`: integer arrays, in range, for its leading axes."""
    if not all(x.size for x in (total, *index)):
        return
    rows, turns, addends = by_row(cupy, total, index, values)
    # Integers wrap alike at any width, and a complex sum is two real ones.
    is_float = total.dtype.kind in INEXACT
    dtype: Any = np.promote_types(total.dtype, np.float32) if is_float else np.dtype(np.uint64)
    part = np.finfo(dtype).dtype if is_float else dtype
    sums = cupy.ascontiguousarray(total, dtype)
    addends = cupy.ascontiguousarray(addends, dtype)
    count, width = len(rows), addends.shape[1] * dtype.itemsize // part.itemsize

    launch = grid_for(count * width)
    arrays = sums.view(part), addends.view(part), rows, turns
    kernel = cupy.RawKernel(SOURCE, f"add_runs_{part}")  # CuPy compiles it once
    # As many rounds as one row with all the points would need: asking would make the host wait.
    stride = 1
    while stride == 1 or stride < count:
        kernel(*launch, (*arrays, *map(np.int64, (count, width, stride, _GROUP))))
        stride *= _GROUP
    if sums is not total:
        total[...] = sums
