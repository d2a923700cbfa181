"""`searchsorted` of floats on a GPU, by their integer keys.

CuPy's own compares the floats, and so takes every float32 subnormal for zero.
"""

from typing import Any

import numpy as np

from distkit.core.devices.base import Array
from distkit.core.devices.gpus import grid_for
from distkit.core.devices.keys import key_dtype

SOURCE = r"""
// The key of the float with these bits, as keys.py defines it.
template <typename T> static __device__ T key_of(T bits, T infinity) {
    T top = (T)1 << (8 * sizeof(T) - 1), size = bits & (T)~top;
    if (size > infinity) return (T)~(T)0;
    return bits > top ? (T)~bits : (T)(size | top);
}

#define SEARCH(name, T)                                                                      \
    extern "C" __global__ void name(long long *places, const T *run, const T *values,        \
                                    long long length, long long count, T infinity,           \
                                    int is_right) {                                          \
        long long step = (long long)gridDim.x * blockDim.x;                                  \
        long long task = (long long)blockIdx.x * blockDim.x + threadIdx.x;                   \
        for (; task < count; task += step) {                                                 \
            T wanted = key_of(values[task], infinity);                                       \
            long long low = 0, high = length;                                                \
            while (low < high) {                                                             \
                long long middle = low + (high - low) / 2;                                   \
                T key = key_of(run[middle], infinity);                                       \
                if (key < wanted || (is_right && key == wanted)) low = middle + 1;           \
                else high = middle;                                                          \
            }                                                                                \
            places[task] = low;                                                              \
        }                                                                                    \
    }

SEARCH(search_uint16, unsigned short)
SEARCH(search_uint32, unsigned int)
SEARCH(search_uint64, unsigned long long)
"""


def search_floats(cupy: Any, run: Array, values: Array, side: str) -> Array:
    """The places of the vector `values` in the sorted vector `run`, of one float dtype."""
    unsigned, places = key_dtype(run.dtype), cupy.empty(values.shape, np.int64)
    if not values.size:
        return places
    bits = (cupy.ascontiguousarray(a).view(unsigned) for a in (run, values))
    infinity = np.array(np.inf, run.dtype).view(unsigned)[()]
    numbers = np.int64(run.size), np.int64(values.size), infinity, np.int32(side == "right")
    kernel = cupy.RawKernel(SOURCE, f"search_{unsigned}")  # CuPy compiles it once
    kernel(*grid_for(values.size), (places, *bits, *numbers))
    return places
