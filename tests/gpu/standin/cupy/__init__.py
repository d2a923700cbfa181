"""A strict stand-in for CuPy, for machines without a GPU. It computes with NumPy.

It has only what distkit and its tests call, with CuPy's signatures or narrower ones; and it
raises `Violation` at what CuPy would let pass: see _machine.py. test_standin.py holds it to the
installed CuPy. Put its folder on PYTHONPATH to use it.
"""

import numpy as _np

from cupy import _machine, _numbers, _ufuncs, cuda, fft, lib, linalg, random  # noqa: F401
from cupy._array import adopt as _adopt
from cupy._array import launch as _launch
from cupy._array import ndarray
from cupy._array import require_array as _require_array
from cupy._array import wait as _wait
from cupy._kernels import RawKernel  # noqa: F401

__version__ = "14.2.0+standin"
_SCAN_THREADS = 2**31
globals().update(_ufuncs.ALL)


def get_default_memory_pool():
    return cuda.memory.MemoryPool()


def empty(shape, dtype=float):
    return ndarray(shape, dtype)


def full(shape, fill_value, dtype=None):
    return _launch(_np.full, shape, fill_value, dtype)


def zeros(shape, dtype=float):
    return full(shape, 0, dtype)


def ones(shape, dtype=float):
    return full(shape, 1, dtype)


def zeros_like(a, dtype=None):
    return zeros(a.shape, dtype or a.dtype)


def ones_like(a, dtype=None):
    return ones(a.shape, dtype or a.dtype)


def arange(start, stop=None, step=1, dtype=None):
    return _launch(_np.arange, start, stop, step, dtype)


def asarray(a, dtype=None):
    if isinstance(a, ndarray):
        _machine.queue([a.data.mem])
        return a.astype(dtype or a.dtype, copy=False)
    values = _np.asarray(a, dtype)
    _machine.counts["uploads"] += bool(values.ndim)
    return _adopt(values.astype(values.dtype.newbyteorder("=")))


def asnumpy(a):
    return a.get() if isinstance(a, ndarray) else _np.asarray(a)


def ascontiguousarray(a, dtype=None):
    _require_array(a)
    result = a.astype(a.dtype if dtype is None else dtype, "C", copy=False)
    return result if result.ndim else result.reshape(1)


def from_dlpack(array):
    """The result has no base, as in CuPy."""
    if array.__dlpack_device__()[0] != 2:
        raise TypeError("CPU arrays cannot be directly imported to CuPy.")
    view = array.__dlpack__(stream=1)
    pointer = cuda.MemoryPointer(view.data.mem, view.data.ptr - view.data.mem.ptr)
    return ndarray(view.shape, view.dtype, pointer, view.strides)


def ndim(a):
    return getattr(a, "ndim", 0)


def real(val):
    return asarray(val).real


def broadcast_to(array, shape):
    _require_array(array)
    form = _np.broadcast_to(array._a, shape)
    # No CuPy array is read-only.
    return array._view(_np.lib.stride_tricks.as_strided(array._a, form.shape, form.strides))


def moveaxis(a, source, destination):
    return a._view(_np.moveaxis(a._a, source, destination))


def copyto(dst, src, casting="same_kind", where=None):
    _launch(_np.copyto, dst, src, casting, True if where is None else where, into=dst)


def where(condition, x=None, y=None):
    return _launch(_np.where, *_ufuncs.promoted([condition.astype("?", copy=False), x, y]))


def clip(a, a_min, a_max, out=None):
    def kernel(x, low, high, to):
        if _np.result_type(x, low, high).kind == "c":
            raise TypeError("Wrong type of arguments for cupy_clip")
        result = _np.where(low > high, high, _np.where(x < low, low, _np.where(x > high, high, x)))
        return result if to is None else _np.copyto(to, result)

    _require_array(a)
    return _launch(kernel, *_ufuncs.promoted([a, a_min, a_max]), out, into=out)


def round(a, decimals=0):
    def kernel(x):
        if x.dtype.kind not in "fc":
            rounded = _np.round(x, decimals)
            # Integers are rounded to tens and above in 32 bits.
            return rounded if decimals >= 0 else rounded.astype("int32").astype(x.dtype)
        return _np.round(x.astype(_np.promote_types(x.dtype, float)), decimals).astype(x.dtype)

    _require_array(a)
    return _launch(kernel, a)


def matmul(a, b, out=None):
    _require_array(a, b)
    return _launch(_np.matmul, a, b, out=out, into=out)


def cumsum(a, axis=None, dtype=None, out=None):
    _require_array(a)
    if axis is not None:
        length = a.shape[axis]
        padded = 1 << (length - 1).bit_length() if length <= 512 else -(-length // 512) * 512
        if a.size // max(length, 1) * padded > _SCAN_THREADS:
            raise _machine.Violation("the scan's 32-bit indices overflow")
    return _launch(_np.cumsum, a, axis, dtype, out, into=out)


def concatenate(tup, axis=0):
    return _launch(_np.concatenate, tuple(tup), axis)


def stack(tup, axis=0):
    return _launch(_np.stack, tuple(tup), axis)


def roll(a, shift, axis=None):
    return _launch(_np.roll, a, shift, axis)


def argsort(a, axis=-1, kind=None):
    if kind not in (None, "stable"):
        raise ValueError("kind can only be None or 'stable'")
    return _launch(_numbers.order, a, axis)


def partition(a, kth, axis=-1):
    return _launch(_np.partition, a, kth, axis)


def searchsorted(a, v, side="left"):
    _require_array(a)
    return _launch(lambda *both: _np.searchsorted(*map(_numbers.flushed, both), side), a, v)


def take_along_axis(a, indices, axis):
    return _launch(_np.take_along_axis, a, indices, axis)


def nonzero(a):
    _wait()
    return tuple(_launch(_np.argwhere, a).T) if a.ndim else _np.nonzero(0)


def count_nonzero(a, axis=None):
    _require_array(a)
    return _launch(_np.count_nonzero, a, axis)


def bincount(x):
    _wait()
    return _launch(_np.bincount, x)
