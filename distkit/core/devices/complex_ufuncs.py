"""Complex ufuncs for which CuPy loses digits, or gives NaN where NumPy gives 0 or infinity.

Each takes the `Ufunc` that it stands in for, and operands that have the dtypes of NumPy's loop.
"""

import math
from typing import Any

import numpy as np

from distkit.core.devices.arrays import is_gpu_array
from distkit.core.devices.base import Array


def _joined(cupy: Any, real: Array, imag: Array, dtype: np.dtype) -> Array:
    """Not `real + 1j * imag`, which makes NaN of an infinite part."""
    result = cupy.empty(real.shape, dtype)
    result.real[...], result.imag[...] = real, imag
    return result


def expm1(ufunc: Any, z: Array) -> Array:
    """CuPy subtracts 1 from `exp(z)`, which cancels near zero."""
    cupy, x, y = ufunc.cupy, z.real, z.imag
    half = cupy.sin(y / 2)
    real = cupy.expm1(x) * cupy.cos(y) - 2 * half * half
    return _joined(cupy, real, cupy.exp(x) * cupy.sin(y), z.dtype)


def log2(ufunc: Any, z: Array) -> Array:
    """CuPy's complex division by log(2) spreads an infinite real part to the imaginary one."""
    natural = ufunc.cupy.log(z)
    return _joined(ufunc.cupy, natural.real / math.log(2), natural.imag / math.log(2), z.dtype)


def _vanishing(cupy: Any, quotient: Array, a: Any, b: Any) -> Array:
    """`quotient`, with zero where a finite `a` was divided by a `b` with one infinite part."""
    one_finite = cupy.isfinite(b.real) | cupy.isfinite(b.imag)
    vanishes = cupy.isfinite(a) & cupy.isinf(b) & one_finite
    return cupy.where(vanishes, quotient.dtype.type(0), quotient)


def reciprocal(ufunc: Any, z: Array) -> Array:
    return _vanishing(ufunc.cupy, ufunc.kernel(z), z.dtype.type(1), z)


def divide(ufunc: Any, a: Any, b: Any) -> Array:
    """By zero, NumPy divides each part alone."""
    cupy, quotient = ufunc.cupy, ufunc.kernel(a, b)
    if not is_gpu_array(b) and b != 0 and np.isfinite(b):
        return quotient
    zero = quotient.real.dtype.type(0)
    by_zero = _joined(cupy, cupy.divide(a.real, zero), cupy.divide(a.imag, zero), quotient.dtype)
    return cupy.where(cupy.equal(b, 0), by_zero, _vanishing(cupy, quotient, a, b))


def power(ufunc: Any, base: Any, exponent: Any) -> Array:
    """In NumPy a power of zero is 0 if the exponent's real part is positive, 1 for 0, else NaN."""
    cupy, result = ufunc.cupy, ufunc.kernel(base, exponent)
    zero, nan = result.dtype.type(0), result.dtype.type(complex(np.nan, np.nan))
    of_zero = cupy.where(cupy.greater(exponent.real, 0), zero, nan)
    return cupy.where(cupy.equal(base, 0) & cupy.not_equal(exponent, 0), of_zero, result)
