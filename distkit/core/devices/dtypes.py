"""bfloat16, which NumPy knows only through ml_dtypes. That is slow to import, so it waits."""

from typing import Any

import numpy as np

from distkit.core.devices.base import Array

BFLOAT16_CODE = "E"
# The kinds of a tensor's dtype that are not whole numbers. NumPy gives bfloat16 the kind "V".
INEXACT = "fcV"
FLOATS = "fV"  # the real ones


def bfloat16() -> np.dtype:
    import ml_dtypes

    return np.dtype(ml_dtypes.bfloat16)


def is_bfloat16(dtype: np.dtype) -> bool:
    return dtype.char == BFLOAT16_CODE and dtype == bfloat16()


def float_limits(dtype: Any) -> Any:
    """`np.finfo`, which also takes bfloat16."""
    if not is_bfloat16(dtype_of(dtype)):
        return np.finfo(dtype)
    import ml_dtypes

    return ml_dtypes.finfo(bfloat16())


def known_to_numpy(dtype: np.dtype) -> np.dtype:
    """float32 in place of bfloat16, which NumPy's functions do not take for a float."""
    return np.dtype(np.float32) if is_bfloat16(dtype) else dtype


def dtype_of(spec: Any) -> np.dtype:
    """`np.dtype`, which also takes bfloat16 by its name or code."""
    is_named = type(spec) is str and spec in ("bfloat16", BFLOAT16_CODE)
    return bfloat16() if is_named else np.dtype(spec)


def as_portable(array: Array) -> Array:
    """The same memory in a dtype that the buffer protocol and DLPack can carry."""
    return array.view(np.int16) if array.dtype.char == BFLOAT16_CODE else array
