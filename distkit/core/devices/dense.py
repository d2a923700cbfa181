"""The steps of factorisations and solvers, on one device: BLAS and LAPACK, or CuPy's calls."""

import ctypes
import functools
import importlib
import warnings
from typing import Any

import numpy as np

from distkit.core.devices.base import Array
from distkit.core.devices.blas import lapack

_PREFIXES = {"f": "s", "d": "d", "F": "c", "D": "z"}


def _library(array: Array) -> Any:
    on_host = isinstance(array, np.ndarray)
    return importlib.import_module("scipy.linalg" if on_host else "cupyx.scipy.linalg")


@functools.cache
def _gemm(code: str) -> Any:
    """From SciPy's table for Cython. Its Python wrapper would copy a part of a larger matrix."""
    from scipy.linalg import cython_blas

    capsule, api = cython_blas.__pyx_capi__[_PREFIXES[code] + "gemm"], ctypes.pythonapi
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))
    opening = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = opening(("PyCapsule_GetPointer", api))(capsule, name_of(capsule))
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 13)(address)


def subtract_product(c: Array, a: Array, b: Array, transposed: bool = False) -> None:
    """`c -= a @ b`, or `a @ b.T`, for parts of C-ordered matrices of one dtype."""
    if not (c.size and a.size):
        return
    if not isinstance(c, np.ndarray):
        c -= a @ (b.T if transposed else b)
        return

    def integer(value: int) -> Any:
        return ctypes.byref(ctypes.c_int(value))

    def matrix(x: Array) -> tuple[Any, Any]:
        return x.ctypes.data, integer(max(x.strides[0] // x.itemsize, x.shape[1]))

    # BLAS sees the transposes, so the factors change places.
    minus, plus = np.array(-1, c.dtype), np.array(1, c.dtype)
    sizes = map(integer, (c.shape[1], c.shape[0], a.shape[1]))
    operands = minus.ctypes.data, *matrix(b), *matrix(a), plus.ctypes.data, *matrix(c)
    _gemm(c.dtype.char)(b"T" if transposed else b"N", b"N", *sizes, *operands)


def substituted(a: Array, b: Array, lower: bool, unit: bool) -> Array:
    """The solution of a triangular system that is known not to be singular."""
    solve = _library(a).solve_triangular
    return solve(a, b, lower=lower, unit_diagonal=unit, check_finite=False)


def pivoted_lu(a: Array) -> tuple[Array, list[int]]:
    """Both factors of a tall matrix in one, and the row that each row was exchanged with."""
    if isinstance(a, np.ndarray):
        factors, pivots, _ = lapack("getrf", a.dtype)(a)
        return factors, pivots.tolist()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the caller looks for zeros on the diagonal
        factors, pivots = _library(a).lu_factor(a, check_finite=False)
    return factors, pivots.tolist()


def add_multiple(y: Array, scale: Any, x: Array) -> None:
    """`y += scale * x` in one pass, for vectors of one dtype of which `y` is contiguous."""
    if not isinstance(y, np.ndarray):
        y += scale * x
    elif y.size:
        _library(y).get_blas_funcs("axpy", dtype=y.dtype)(x, y, a=scale)
