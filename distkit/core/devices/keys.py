"""Real numbers as unsigned integers in the same order, NaN last."""

from typing import Any

import numpy as np

from distkit.core.devices.base import Array
from distkit.core.devices.dtypes import FLOATS


def key_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"u{dtype.itemsize}")


def _top_bit(dtype: np.dtype) -> Any:
    return key_dtype(dtype).type(1 << (8 * dtype.itemsize - 1))


def keys_of(xp: Any, values: Array) -> Array:
    """Values that sort as equals have equal keys: the two zeros, and all NaNs."""
    unsigned, top = key_dtype(values.dtype), _top_bit(values.dtype)
    bits = xp.ascontiguousarray(values).view(unsigned)
    if values.dtype.kind not in FLOATS:
        return bits ^ top if values.dtype.kind == "i" else bits
    # Negative numbers have all bits flipped, and others the top one. Branching would be slower.
    keys = (bits.view(f"i{bits.itemsize}") >> (8 * bits.itemsize - 1)).view(unsigned)
    keys |= top
    keys ^= bits
    keys += bits == top
    xp.copyto(keys, ~unsigned.type(0), where=values != values)
    return keys


def values_of(keys: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The inverse of `keys_of`, on the host. It never falls as the key rises, whatever the key."""
    top = _top_bit(dtype)
    if dtype.kind == "b":
        return keys != 0
    if dtype.kind not in FLOATS:
        return (keys ^ top if dtype.kind == "i" else keys).view(dtype)
    values = np.where(keys >= top, keys ^ top, ~keys).view(dtype)
    beyond = np.where(keys >= top, np.nan, -np.inf).astype(dtype)
    with np.errstate(invalid="ignore"):  # bfloat16 flags a signalling NaN
        return np.where(np.isnan(values), beyond, values)
