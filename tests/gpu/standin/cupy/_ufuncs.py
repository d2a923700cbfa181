"""NumPy's ufuncs, with CuPy's gaps and CuPy's different answers."""

import numpy as np

from cupy import _numbers
from cupy._array import launch, ndarray
from cupy._machine import Violation

MISSING = {"isnat", "spacing"}
REAL_ONLY = {"logical_and", "logical_or", "logical_xor", "logical_not"}
_KIND_RANK = {"b": 0, "u": 1, "i": 1, "f": 2, "V": 2, "c": 3}


def _floor_divide(a, b):
    return np.floor(np.divide(a, b)) if np.result_type(a, b).kind == "f" else np.floor_divide(a, b)


def _remainder(a, b):
    return a - _floor_divide(a, b) * b if np.result_type(a, b).kind == "f" else np.remainder(a, b)


def _complex_power(a, b):
    return np.where((a == 0) & (np.real(b) < 0), complex(np.inf, np.nan), np.power(a, b))


def _float_power(a, b):
    """Two complex64 operands are not widened first, and have no rule for 0 ** 0."""
    if np.result_type(a, b) != np.complex64:
        return np.float_power(a, b)
    return np.where((a == 0) & (b == 0), np.nan, _complex_power(a, b)).astype(complex)


def _divide(a, b):
    quotient = np.divide(a, b)
    if quotient.dtype.kind != "c":
        return quotient
    return np.where((b == 0) | np.isinf(b), complex(np.nan, np.nan), quotient)


def _if_complex(twin, different):
    return lambda z: different(z) if z.dtype.kind == "c" else twin(z)


def _nextafter(a, b):
    result = np.nextafter(a, b)
    return np.where(np.isinf(a), np.nan, result) if result.dtype == np.float16 else result


def _power(a, b):
    if np.result_type(a, b).kind == "c":
        return _complex_power(a, b)
    if np.result_type(a, b).kind != "i":
        return np.power(a, b)
    return np.power(a, b * (b >= 0)) * (b >= 0)


def _fmod(a, b):
    dtype = np.result_type(a, b)
    return np.fmod(a, b, dtype=float).astype(dtype) if dtype.kind in "iu" else np.fmod(a, b)


_DIFFERENT = {
    "fmod": _fmod,
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "divmod": lambda a, b: (_floor_divide(a, b), _remainder(a, b)),
    "power": _power,
    "float_power": _float_power,
    "divide": _divide,
    "reciprocal": _if_complex(np.reciprocal, lambda z: _divide(1, z)),
    "expm1": _if_complex(np.expm1, lambda z: np.exp(z) - 1),
    "log2": _if_complex(np.log2, lambda z: np.log(z) / np.log(z.dtype.type(2))),
    "nextafter": _nextafter,
}


def promoted(inputs):
    """A Python number of a higher kind than every array counts at its full width."""
    weak = [x for x in inputs if type(x) in (int, float, complex)]
    ranks = [_KIND_RANK[x.dtype.kind] for x in inputs if hasattr(x, "dtype")]
    if weak and max(ranks, default=0) < max(_KIND_RANK[np.dtype(type(x)).kind] for x in weak):
        return [x if hasattr(x, "dtype") else np.array(x)[()] for x in inputs]
    return inputs


def _overlap(x, out):
    return isinstance(x, ndarray) and np.may_share_memory(x._a, out._a)


class ufunc:
    def __init__(self, twin):
        self._twin, self._name = twin, twin.__name__

    def __call__(self, *args, out=None, dtype=None, casting="same_kind"):
        if len(args) > self._twin.nin:
            *args, out = args
        for x in args:
            if not isinstance(x, ndarray | np.generic | int | float | complex):
                raise TypeError(f"Unsupported type {type(x)}")
            if self._name in REAL_ONLY and np.dtype(getattr(x, "dtype", type(x))).kind == "c":
                raise TypeError(f"Wrong type of arguments for cupy_{self._name}")
        self._refuse_wide_integers(args)
        if dtype is not None:
            raise Violation("CuPy picks the loop by `dtype` alone, whatever the inputs are")
        fn = self._compute
        if out is None:
            return launch(fn, *promoted(args))
        if not isinstance(out, ndarray):
            raise TypeError("Output arguments type must be cupy.ndarray")
        args = [x.copy() if x is not out and _overlap(x, out) else x for x in args]
        return launch(lambda to, *x: np.copyto(to, fn(*x), casting), out, *promoted(args), into=out)

    def _refuse_wide_integers(self, args):
        limits = np.iinfo("int64").min, np.iinfo("uint64").max
        kinds = [x.dtype for x in args if isinstance(x, ndarray) and x.dtype.kind in "iu"]
        if kinds and self._name in REAL_ONLY:
            limits = np.iinfo(kinds[0]).min, np.iinfo(kinds[0]).max
        if any(type(x) is int and not limits[0] <= x <= limits[1] for x in args):
            raise OverflowError("Python integer out of bounds")

    def _compute(self, *inputs):
        result = _DIFFERENT.get(self._name, self._twin)(*map(_numbers.flushed, inputs))
        if self._name in _numbers.APPROXIMATE:
            result = _numbers.nudged(result)
        return _numbers.flushed(result)

    def at(self, a, indices, b=None):
        if self._name != "add" or a.dtype.char not in "iIlLqQefd":
            raise TypeError("cupy.add.at only supports 32- and 64-bit integers and floats")
        if a.dtype.kind == "f":
            raise Violation("cupy.add.at adds floats with atomics, in no fixed order")
        launch(np.add.at, a, indices, b, into=a)


ALL = {
    name: ufunc(twin)
    for name, twin in vars(np).items()
    if isinstance(twin, np.ufunc) and twin.signature is None and name not in MISSING
}
