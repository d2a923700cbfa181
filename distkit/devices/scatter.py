"""`np.add.at` on a GPU, with NumPy's order of additions and so with its bits.

CuPy's own uses atomics, whose order changes from run to run, and it lacks complex numbers.
"""

import math
from typing import Any

import numpy as np

from distkit.devices.base import Array

SOURCE = r"""
// The points are sorted by row. The thread at the first point of a row adds all of that row's.
template <typename T>
static __device__ void add_runs(T *total, const long long *rows, const long long *order,
                                const T *values, long long count, long long width) {
    long long step = (long long)gridDim.x * blockDim.x;
    long long task = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    for (; task < count * width; task += step) {
        long long point = task / width, column = task - point * width, row = rows[point];
        if (point > 0 && rows[point - 1] == row) continue;
        T sum = total[row * width + column];
        for (; point < count && rows[point] == row; point++)
            sum += values[order[point] * width + column];
        total[row * width + column] = sum;
    }
}

#define ADD_RUNS(name, T)                                                                    \
    extern "C" __global__ void name(T *total, const long long *rows, const long long *order, \
                                    const T *values, long long count, long long width) {     \
        add_runs(total, rows, order, values, count, width);                                  \
    }

ADD_RUNS(add_runs_float32, float)
ADD_RUNS(add_runs_float64, double)
ADD_RUNS(add_runs_uint64, unsigned long long)
"""

_THREADS, _MOST_BLOCKS = 256, 2**14


def add_at(cupy: Any, total: Array, index: tuple[Array, ...], values: Array) -> None:
    """Add `values` to `total` at `index`: integer arrays, in range, for its leading axes."""
    grid = np.broadcast_shapes(*(axis.shape for axis in index))
    count, rest = math.prod(grid), total.shape[len(index) :]
    if not count or not total.size:
        return
    rows = cupy.zeros(grid, np.int64)
    for axis, length in zip(index, total.shape):
        rows = rows * length + axis.astype(np.int64, copy=False) % length
    order = cupy.argsort(rows.reshape(-1), kind="stable")

    # Integers wrap alike at any width, and a complex sum is two real ones.
    is_float = total.dtype.kind in "fc"
    dtype: Any = np.promote_types(total.dtype, np.float32) if is_float else np.dtype(np.uint64)
    part = np.finfo(dtype).dtype if is_float else dtype
    sums = cupy.ascontiguousarray(total, dtype)
    addends = cupy.ascontiguousarray(cupy.broadcast_to(values, grid + rest), dtype)
    width = math.prod(rest) * dtype.itemsize // part.itemsize

    blocks = min(math.ceil(count * width / _THREADS), _MOST_BLOCKS)
    arrays = sums.view(part), rows.reshape(-1)[order], order, addends.view(part)
    kernel = cupy.RawKernel(SOURCE, f"add_runs_{part}")  # CuPy compiles it once
    kernel((blocks,), (_THREADS,), (*arrays, np.int64(count), np.int64(width)))
    if sums is not total:
        total[...] = sums
