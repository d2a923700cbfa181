"""Copying windows out of an array, and adding them back, on a CPU.

NumPy takes longer to start a row of a small image than to go through it, and cannot add into a
target that overlaps itself.
"""

import numpy as np

from distkit.core.devices.base import Array

from . import _sweep
from .cpu import cpu_kernel

# So many terms may be added one after another, as they are in a run of NumPy's pairwise sum.
PLAIN_TERMS = 128

_DTYPES = np.dtype(np.float32), np.dtype(np.float64)


def can_sweep(x: Array) -> bool:
    return type(x) is np.ndarray and x.dtype in _DTYPES and x.flags.aligned


def swept_copy(x: np.ndarray) -> np.ndarray:
    """A C-ordered copy."""
    copy = np.empty(x.shape, x.dtype)
    _sweep.sweep(cpu_kernel(), False, copy, x)
    return copy


def sweep_into(target: np.ndarray, values: np.ndarray) -> None:
    """Add `values`, of the same shape and dtype, with no floating-point warnings.

    An element that lies in several of the windows `target` gets a term from each, in an order
    that the shapes and strides fix. A sum that is NaN has the bits of `np.nan`.
    """
    _sweep.sweep(cpu_kernel(), True, target, values)
