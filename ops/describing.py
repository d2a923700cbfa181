"""Arguments in a bounded form that `marshal` takes, and that is equal on ranks that agree.

A scalar stands for itself, a list for a sequence, a dict for a slice, bytes for a value that is
known by a text, and a tuple for an array: (shape and layout, dtype, requires_grad, values). The
values are None, or the first one and a digest.
"""

import functools
import marshal
import os
from typing import Any

import numpy as np
from xxhash import xxh3_64, xxh3_64_intdigest

from distkit.devices.arrays import is_gpu_array
from distkit.devices.base import Array
from distkit.devices.cpu import HOST
from distkit.generator import Generator
from distkit.tensors import Tensor
from distkit.transports.carrier import chunks

PLAIN = frozenset({int, float, bool, str, complex, type(None), type(...)})
_SAMPLE = 64  # elements of a replicated array or list that the default check compares
_NUMBERS = frozenset("?bBhHiIlLqQefdFD")
_DATA = (int, float, complex, np.generic, list, tuple)


def describe(value: Any, whole: bool, budget: int = _SAMPLE) -> Any:
    """`whole`: digest all values of replicated data. `budget`: else, how many of a list's."""
    kind = type(value)
    if kind is Tensor:
        data = value._data
        if data.layout.split is None and data.summary is None:
            data.summary = _summarize(data.blocks[0], whole)
        return data.layout.text, data.dtype.char, value._node is not None, data.summary
    if kind in PLAIN:
        return value
    if isinstance(value, np.ndarray):
        return _describe_array(value, whole)
    if isinstance(value, (list, tuple)):
        return _describe_sequence(value, whole, budget)
    if kind is slice:
        return {"slice": _describe_sequence((value.start, value.stop, value.step), whole, _SAMPLE)}
    return _describe_other(value, whole)


def _describe_array(array: Array, whole: bool) -> Any:
    return array.shape, array.dtype.char, False, _summarize(array, whole)


def _describe_sequence(values: Any, whole: bool, budget: int) -> Any:
    count = len(values)
    if count > budget and not whole and isinstance(values[0], _DATA):
        values = [values[i] for i in _picks(count)[:: _SAMPLE // budget]]
    inner = max(budget // (len(values) or 1), 4)
    described = [v if type(v) in PLAIN else describe(v, whole, inner) for v in values]
    if count <= budget:
        return described
    digest = xxh3_64_intdigest(marshal.dumps(described, 2))
    return f"a list of {count} (digest {digest:016x})".encode()


def _describe_other(value: Any, whole: bool) -> Any:
    """Spellings of one value are described alike: 1 and np.int64(1), "float32" and np.float32."""
    if isinstance(value, np.generic):
        return value.item() if value.dtype.char in _NUMBERS else str(value)
    if isinstance(value, np.dtype):
        return _dtype_name(value)
    if isinstance(value, type):
        return _dtype_name(np.dtype(value)) if value in (int, float, complex) else value.__name__
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, dict):
        return describe(list(value.items()), whole)
    if isinstance(value, Generator):
        return str(value.state).encode()
    if isinstance(value, (int, float, str, range)):
        return repr(value).encode()
    if is_gpu_array(value):
        return _describe_array(value, whole)
    if hasattr(value, "__array__"):
        return _describe_array(np.asarray(value), whole)
    return str(getattr(value, "__name__", type(value).__name__)).encode()


@functools.lru_cache(maxsize=64)
def _dtype_name(dtype: np.dtype) -> str:
    """NumPy works the name out anew each time, which takes microseconds."""
    return dtype.name


@functools.lru_cache(maxsize=256)
def _picks(size: int) -> np.ndarray:
    """Positions spread by the golden ratio, so that they do not line up with rows or columns."""
    picks = np.sort((np.arange(_SAMPLE) * 0.6180339887498949 % 1 * size).astype(np.intp))
    picks[-1] = size - 1
    return picks


def _summarize(array: Array, whole: bool) -> tuple[Any, int] | None:
    """The first value and a digest. Reading a GPU would stall it, so only `whole` does."""
    if not array.size or array.dtype.char not in _NUMBERS:
        return None
    if whole:
        digest = xxh3_64()
        for chunk in chunks(array):
            digest.update(HOST.put(chunk).tobytes())
        return array[(0,) * array.ndim].item(), digest.intdigest()
    if not isinstance(array, np.ndarray):
        return None
    if array.size <= _SAMPLE:
        sample = array
    elif array.flags.c_contiguous and array.flags.aligned:
        sample = array.take(_picks(array.size))
    else:
        sample = array.flat[_picks(array.size)]
    return sample.item(0), xxh3_64_intdigest(sample.tobytes())
