"""A GPU's `xp`: CuPy, with NumPy's behaviour wherever ops would notice a difference.

So ops are one code for both libraries. Any name that is not defined here is CuPy's own.
"""

import functools
from types import SimpleNamespace
from typing import Any

import numpy as np

from distkit.core.devices import gpus
from distkit.core.devices.arrays import is_gpu_array
from distkit.core.devices.base import Array
from distkit.core.devices.dtypes import FLOATS, INEXACT
from distkit.core.devices.linalg import Linalg
from distkit.core.devices.searching import search_floats
from distkit.core.devices.ufuncs import Ufunc, as_dtype

# CuPy's scan along an axis counts in 32 bits, and pads each row to less than twice its length.
SCAN_ELEMENTS = 2**30


@functools.cache
def namespace() -> "Namespace":
    return Namespace(gpus.load_cupy())


def _promoted(*values: Any) -> np.dtype:
    return np.result_type(*(getattr(value, "dtype", value) for value in values))


class Namespace:
    def __init__(self, cupy: Any) -> None:
        self.cupy = cupy
        fft = cupy.fft
        self.fft = SimpleNamespace(fft=fft.fft, ifft=fft.ifft, rfft=fft.rfft, irfft=self._irfft)
        self.linalg = Linalg(cupy)
        self.lib = SimpleNamespace(stride_tricks=SimpleNamespace(as_strided=self._as_strided))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        twin: Any = getattr(np, name, None)
        elementwise = isinstance(twin, np.ufunc) and twin.signature is None
        found = Ufunc(self.cupy, twin) if elementwise else getattr(self.cupy, name)
        setattr(self, name, found)
        return found

    def _as_strided(self, x: Array, shape: Any, strides: Any, writeable: bool = True) -> Array:
        """CuPy has no read-only arrays."""
        return self.cupy.lib.stride_tricks.as_strided(x, shape, strides)

    def _irfft(self, a: Array, n: int, axis: int, norm: str | None) -> Array:
        """NumPy ignores the imaginary parts that a real signal cannot have; cuFFT must get none."""
        before = (slice(None),) * (axis % a.ndim)
        spectrum = a[(*before, slice(n // 2 + 1))].astype(np.result_type(a.dtype, 1j))
        for term in (0,) if n % 2 else (0, n // 2):
            spectrum.imag[(*before, slice(term, term + 1))] = 0
        return self.cupy.fft.irfft(spectrum, n, axis, norm)

    def full(self, shape: Any, fill_value: Any, dtype: Any) -> Array:
        return self.cupy.full(shape, as_dtype(fill_value, np.dtype(dtype)), dtype)

    def where(self, condition: Any, x: Any, y: Any) -> Array:
        """CuPy refuses a Python bool as the condition, and promotes Python numbers further."""
        dtype = _promoted(x, y)
        x, y = (v if is_gpu_array(v) else np.asarray(v).astype(dtype)[()] for v in (x, y))
        return self.cupy.where(condition if is_gpu_array(condition) else np.bool_(condition), x, y)

    def clip(self, x: Array, low: Any, high: Any, out: Array | None = None) -> Array:
        """CuPy's has no complex loops, and can lose a NaN unless the bounds are in order."""
        if x.dtype.kind in "iu":
            limits = np.iinfo(x.dtype)
            low = max(low, limits.min) if type(low) is int else low
            high = min(high, limits.max) if type(high) is int else high
        dtype = _promoted(x, low, high)
        low, high = as_dtype(low, dtype), as_dtype(high, dtype)
        if dtype.kind == "c" or is_gpu_array(low) or is_gpu_array(high) or not low <= high:
            return self.minimum(self.maximum(x, low), high, out=out)
        return self.cupy.clip(x, low, high, out=out)

    def isclose(self, a: Any, b: Any, rtol: float, atol: float, equal_nan: bool) -> Array:
        """CuPy's compares short integers, and the tolerances with them, in float16."""
        b = as_dtype(b, _promoted(b, 1.0)) if hasattr(b, "dtype") else b * 1.0
        near = (self.absolute(self.subtract(a, b)) <= atol + rtol * abs(b)) & self.isfinite(b)
        close = near | self.equal(a, b)
        return close | (self.isnan(a) & self.isnan(b)) if equal_nan else close

    def round(self, x: Array, decimals: int) -> Array:
        """NumPy scales in the array's precision, CuPy in float64: 0.015 can go either way."""
        if x.dtype.kind == "c":
            result = x.copy()
            for part in (result.real, result.imag):
                part[...] = self.round(part, decimals)
            return result
        if x.dtype.kind in "iu" and decimals < 0:
            # NumPy goes through float64. CuPy's integer arithmetic overflows from 2**31.
            rounded = self.round(x.astype(np.float64), decimals)
            return (rounded if x.itemsize == 8 else rounded.astype(np.int64)).astype(x.dtype)
        if x.dtype.kind != "f" or not decimals:
            return self.cupy.round(x, decimals)
        scale = x.dtype.type(np.float64(10) ** abs(decimals))
        return self.rint(x * scale) / scale if decimals > 0 else self.rint(x / scale) * scale

    def angle(self, z: Array) -> Array:
        """For real numbers CuPy's overlooks NaN and the sign of zero."""
        return self.arctan2(z.imag, z.real) if z.dtype.kind == "c" else self.arctan2(0, z)

    def unravel_index(self, flat: Array, shape: tuple[int, ...]) -> tuple[Array, ...]:
        """For positions known to be in range: CuPy's waits twice for the GPU to check them."""
        places = []
        for length in reversed(shape):
            flat, place = self.cupy.divmod(flat, length)
            places.append(place)
        return tuple(reversed(places))

    def cumsum(self, a: Array, axis: int, dtype: Any, out: Array) -> Array:
        """In parts that CuPy's scan can index. It would also launch kernels for an empty array."""
        if a.size <= SCAN_ELEMENTS:
            return self.cupy.cumsum(a, axis, dtype, out) if a.size else out
        cut = next((i for i, length in enumerate(a.shape) if i != axis and length > 1), axis)
        before, half = (slice(None),) * cut, a.shape[cut] // 2
        first, second = (*before, slice(half)), (*before, slice(half, None))
        for part in (first, second):
            self.cumsum(a[part], axis, dtype, out[part])
        if cut == axis:
            self.add(out[second], out[(*before, slice(half - 1, half))], out=out[second])
        return out

    def sum(self, a: Array, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Array:
        """CuPy's kernels cannot take complex numbers to integers or bools."""
        if a.dtype.kind == "c" and dtype is not None and np.dtype(dtype).kind in "biu":
            a = a != 0 if np.dtype(dtype).kind == "b" else a.real
        return a.sum(axis, dtype, keepdims=keepdims)

    def searchsorted(self, a: Array, v: Array, side: str = "left") -> Array:
        """For two vectors of one dtype."""
        if a.dtype.kind in FLOATS:
            return search_floats(self.cupy, a, v, side)
        return self.cupy.searchsorted(a, v, side=side)

    def argmin(self, a: Array, axis: int | None = None) -> Array:
        return self._first_nan_or(a.argmin(axis), a, axis)

    def argmax(self, a: Array, axis: int | None = None) -> Array:
        return self._first_nan_or(a.argmax(axis), a, axis)

    def _first_nan_or(self, places: Any, a: Array, axis: int | None) -> Array:
        """Of several NaNs, CuPy picks whichever its reduction meets first."""
        if a.dtype.kind not in INEXACT:
            return places
        nans = self.isnan(a)
        return self.cupy.where(nans.any(axis), nans.argmax(axis), places)
