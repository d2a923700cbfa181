"""Turns arguments into bytes for the agreement check: the rarer kinds here, the common ones in C.

kernels/_calls.pyi has the format.
"""

import functools
import marshal
import os
from typing import Any

import numpy as np
from xxhash import xxh3_64, xxh3_64_digest

from distkit.devices.arrays import is_gpu_array
from distkit.devices.base import Array
from distkit.devices.cpu import HOST
from distkit.errors import OWN_PREFIX
from distkit.generator import Generator
from distkit.ops.kernels._calls import configure, encode, encode_call, user_frame
from distkit.storage.sharded import Sharded
from distkit.tensors import Tensor
from distkit.transports.carriers.host import chunks

__all__ = ["encode", "encode_call", "user_frame"]


def _dumps(value: Any) -> bytes:
    return marshal.dumps(value, 2)


def _encode_other(value: Any, whole: bool) -> bytes:
    """Spellings of one value give the same bytes: 1 and np.int64(1), "float32" and np.float32."""
    if type(value) in (int, complex, str):
        return _dumps(value)
    if isinstance(value, np.generic):
        return _dumps(value.item() if value.dtype.char in "?bBhHiIlLqQefdFD" else str(value))
    if isinstance(value, np.dtype):
        return _dumps(_dtype_name(value))
    if isinstance(value, type):
        return _dumps(np.dtype(value).name if value in (int, float, complex) else value.__name__)
    if isinstance(value, Generator):
        return _dumps(str(value.state).encode())
    if isinstance(value, os.PathLike):
        return _dumps(os.fspath(value))
    if isinstance(value, dict):
        return encode(list(value.items()), whole)
    if isinstance(value, int | complex | str | bytes | range):
        return _dumps(repr(value).encode())
    if is_gpu_array(value):
        values = _all_values(value) if whole else None
        return _dumps((list(value.shape), value.dtype.char, False, values))
    if hasattr(value, "__array__"):
        return encode(np.asarray(value), whole)
    return _dumps(str(getattr(value, "__name__", type(value).__name__)).encode())


@functools.lru_cache(maxsize=64)
def _dtype_name(dtype: np.dtype) -> str:
    """NumPy works the name out anew each time, which takes microseconds."""
    return dtype.name


def _encode_values(source: Any, whole: bool) -> bytes:
    if type(source) is not Sharded:
        return _dumps(_all_values(source))
    if source.summary is None:
        source.summary = _dumps(_all_values(source.blocks[0]))
    return bytes(source.summary)


def _all_values(array: Array) -> bytes:
    # A subclass may index in its own way, as np.matrix does.
    array = array if is_gpu_array(array) else np.asarray(array)
    checksum = xxh3_64()
    for chunk in chunks(array):
        checksum.update(HOST.put(chunk).tobytes())
    first: bytes = HOST.put(array[(*[slice(1)] * array.ndim, ...)]).tobytes()
    return first and first + checksum.digest()


configure(Tensor, np.ndarray, xxh3_64_digest, _encode_other, _encode_values, OWN_PREFIX)
