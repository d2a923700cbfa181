"""CuPy's ufuncs, with NumPy's choice of loop and NumPy's results."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from distkit.core.devices import complex_ufuncs, ufunc_methods
from distkit.core.devices.arrays import address, is_gpu_array
from distkit.core.devices.base import Array
from distkit.core.devices.scatter import add_at

_WEAK = (int, float, complex)  # NumPy lets the other operand decide their precision
_COMPARISONS = {np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal}


def as_dtype(value: Any, dtype: np.dtype) -> Any:
    """A CuPy array or a number as `dtype`. Numbers stay on the host, as arguments of kernels."""
    return value.astype(dtype, copy=False) if is_gpu_array(value) else dtype.type(value)


def _kind(value: Any) -> Any:
    return type(value) if type(value) in _WEAK else getattr(value, "dtype", np.dtype(bool))


@functools.cache
def _loop(twin: np.ufunc, kinds: tuple[Any, ...], dtype: Any) -> tuple[np.dtype, ...]:
    """The dtypes in which NumPy would take the inputs and give the results."""
    signature = (None,) * twin.nin + (dtype,) * twin.nout
    options: Any = {} if dtype is None else {"signature": signature, "casting": "unsafe"}
    return twin.resolve_dtypes(kinds + (None,) * twin.nout, **options)


class Ufunc:
    """The GPU's version of the NumPy ufunc `twin`. Ops have already let NumPy check the call."""

    def __init__(self, cupy: Any, twin: np.ufunc) -> None:
        self.cupy, self.twin = cupy, twin
        self.kernel: Any = getattr(cupy, twin.__name__, None)
        self.remedy: Callable[..., Any] | None
        self.kinds, self.remedy = _REMEDIES.get(twin.__name__, ("", None))

    def __call__(
        self, *inputs: Any, out: Any = None, dtype: Any = None, casting: str = "same_kind"
    ) -> Any:
        if dtype is not None:
            # Given a dtype, CuPy takes the first loop that ends in it, whatever the inputs are.
            inputs = tuple(map(as_dtype, inputs, _loop(self.twin, _kinds(inputs), np.dtype(dtype))))
        elif any(type(x) is int and not 0 <= x < 128 for x in inputs):
            inputs = tuple(map(self._typed, inputs, _loop(self.twin, _kinds(inputs), None)))
        if out is not None:
            # CuPy first copies an input that overlaps `out`, unless it is the very same object.
            inputs = tuple(out if _same_view(x, out) else x for x in inputs)
        if self.remedy is None or not self._differs(inputs):
            return self.kernel(*inputs, out=out, casting=casting)
        loop = _loop(self.twin, _kinds(inputs), None)
        result = self.remedy(self, *map(as_dtype, inputs, loop))
        if out is None:
            return result
        self.cupy.copyto(out, result, casting)
        return out

    def _typed(self, value: Any, dtype: np.dtype) -> Any:
        """A Python int as NumPy's loop takes it. CuPy wants it to fit the other operand."""
        if type(value) is not int:
            return value
        if self.twin in _COMPARISONS and dtype.kind in "iu":
            limits = np.iinfo(dtype)
            if not limits.min <= value <= limits.max:
                return np.float32(np.inf if value > 0 else -np.inf)
        return dtype.type(value)

    def _differs(self, inputs: Sequence[Any]) -> bool:
        loop = _loop(self.twin, _kinds(inputs), None)[: self.twin.nin]
        given = [np.dtype(kind) for kind in _kinds(inputs)] if self.kinds == "c" else loop
        return any(dtype.kind in self.kinds or dtype.char in self.kinds for dtype in given)

    def reduce(self, x: Array, axis: tuple[int, ...], dtype: np.dtype) -> Array:
        return ufunc_methods.reduce(self, as_dtype(x, dtype), axis)

    def accumulate(self, x: Array, axis: int, dtype: np.dtype, out: Array) -> Array:
        out[...] = as_dtype(x, dtype)
        ufunc_methods.accumulate(self, out.swapaxes(0, axis))
        return out

    def at(self, total: Array, index: Any, *values: Array) -> None:
        index = index if isinstance(index, tuple) else (index,)
        if self.twin is np.add:
            add_at(self.cupy, total, index, *values)
        else:
            ufunc_methods.at(self, total, index, *values)


def _kinds(inputs: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(map(_kind, inputs))


def _same_view(x: Any, out: Array) -> bool:
    return (
        is_gpu_array(x)
        and address(x) == address(out)
        and (x.shape, x.strides, x.dtype) == (out.shape, out.strides, out.dtype)
    )


def _logical(ufunc: Ufunc, *inputs: Any) -> Array:
    """CuPy has no loops for complex numbers."""
    return ufunc.kernel(*(as_dtype(x, np.dtype(bool)) for x in inputs))


def _power(ufunc: Ufunc, base: Any, exponent: Any) -> Array:
    """CuPy makes up a value where NumPy refuses."""
    if base.dtype.kind == "c":
        return complex_ufuncs.power(ufunc, base, exponent)
    if (exponent < 0).any():
        raise ValueError("Integers to negative integer powers are not allowed.")
    return ufunc.kernel(base, exponent)


def _fmod(ufunc: Ufunc, a: Any, b: Any) -> Array:
    """CuPy takes integers through float64, which rounds those above 2**53."""
    cupy = ufunc.cupy
    rest = cupy.remainder(a, b)
    return cupy.where((rest != 0) & (cupy.less(a, 0) != cupy.less(b, 0)), rest - b, rest)


def _spacing(ufunc: Ufunc, x: Any) -> Array:
    """CuPy lacks it. NumPy steps away from zero, but in float16 always upwards."""
    cupy, far = ufunc.cupy, x.dtype.type(np.inf)
    toward = far if x.dtype == np.float16 else cupy.where(x < 0, -far, far)
    return cupy.where(cupy.isinf(x), x.dtype.type(np.nan), cupy.nextafter(x, toward) - x)


def _nextafter(ufunc: Ufunc, x: Any, y: Any) -> Array:
    """In float16, CuPy steps from infinity to NaN."""
    cupy = ufunc.cupy
    back = cupy.where(cupy.equal(x, y), x, cupy.copysign(np.finfo(np.float16).max, x))
    return cupy.where(cupy.isinf(x) & ~cupy.isnan(y), back, ufunc.kernel(x, y))


def _division(cupy: Any, a: Any, b: Any) -> tuple[Array, Array]:
    """The exact remainder that has `a`'s sign, and where Python's rule wants the other sign.

    CuPy floors the rounded quotient instead, which makes 1.0 // 0.1 ten and 1.0 % 0.1 zero.
    """
    rest = cupy.fmod(a, b)
    return rest, (rest != 0) & (cupy.less(b, 0) != (rest < 0))


def _remainder(ufunc: Ufunc, a: Any, b: Any) -> Array:
    cupy = ufunc.cupy
    rest, crosses = _division(cupy, a, b)
    return cupy.copysign(cupy.where(crosses, rest + b, rest), b)


def _floor_divide(ufunc: Ufunc, a: Any, b: Any) -> Array:
    cupy, dtype = ufunc.cupy, a.dtype
    a, b = (as_dtype(x, np.promote_types(dtype, np.float32)) for x in (a, b))
    rest, crosses = _division(cupy, a, b)
    nearly, plain = (a - rest) / b - crosses, cupy.divide(a, b)
    whole = cupy.floor(nearly)
    whole = cupy.copysign(whole + (nearly - whole > 0.5), plain)
    return as_dtype(cupy.where(cupy.equal(b, 0), plain, whole), dtype)


def _divmod(ufunc: Ufunc, a: Any, b: Any) -> tuple[Array, Array]:
    return _floor_divide(ufunc, a, b), _remainder(ufunc, a, b)


# For each ufunc, the kinds of dtype on which CuPy differs, and what to call in its place.
# "e" is float16 alone.
_REMEDIES: dict[str, tuple[str, Callable[..., Any]]] = {
    **{f"logical_{name}": ("c", _logical) for name in ("and", "or", "xor", "not")},
    "power": ("ic", _power),
    "float_power": ("c", complex_ufuncs.power),
    "divide": ("c", complex_ufuncs.divide),
    "reciprocal": ("c", complex_ufuncs.reciprocal),
    "expm1": ("c", complex_ufuncs.expm1),
    "log2": ("c", complex_ufuncs.log2),
    "nextafter": ("e", _nextafter),
    "fmod": ("iu", _fmod),
    "spacing": ("f", _spacing),
    "remainder": ("f", _remainder),
    "floor_divide": ("f", _floor_divide),
    "divmod": ("f", _divmod),
}
