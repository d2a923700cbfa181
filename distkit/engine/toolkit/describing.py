"""Describes calls for the agreement check, in a bounded form that is equal on ranks that agree.

A description is a scalar for a scalar, a list for a short list or tuple, bytes for a mere label,
and a tuple for the rest: (length, checksum) for a long list, (start, stop, step) for a slice, and
(shape or layout, dtype code, requires_grad, values) for an array. A plain array's code is
[byte order, code]. The values are None, or bytes that start with the first element: a sample of
the elements or, with `whole`, a checksum of them all. With `whole=None` a tensor's are left out.
"""

import functools
import marshal
import os
from collections.abc import Sequence
from types import EllipsisType, NoneType
from typing import Any

import numpy as np
from xxhash import xxh3_64_digest

from distkit.core.devices.arrays import is_gpu_array, to_host
from distkit.core.devices.base import Array
from distkit.core.devices.foreign import imported, is_torch_bfloat16
from distkit.core.generator import Generator
from distkit.core.transports.agreement.journal import Signature
from distkit.engine.storage.sharded import Sharded
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.flat import Flat
from distkit.engine.toolkit.hashing import hash_now

SAMPLE = 64  # elements of a replicated array or list that check="calls" compares

Whole = bool | None

_MARSHAL_VERSION = 2  # the last without back-references, so equal values give equal bytes
_SCALARS = frozenset({NoneType, EllipsisType, bool, int, float, complex, str})
_NUMBER_CODES = "?bBhHiIlLqQeEfdFD"  # "E" is bfloat16


class Sampled:
    """An array that ranks know to be the same, so that a sample of it will do."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array


def encode_call(
    signature: Signature, args: tuple[Any, ...], kwargs: dict[str, Any], whole: Whole
) -> bytes:
    """A list of the op and its arguments: in the signature's order, completed by the defaults."""
    op, names, leading, defaults = signature
    call = [op]
    for value in args:
        call.append(value if type(value) in _SCALARS else describe(value, whole))
    call += defaults[len(args) if len(args) < leading else leading :]
    for name in kwargs:
        # The op itself refuses a keyword that it does not know.
        if name in names:
            value = kwargs[name]
            # From the end, since `*args` may come in between.
            at = names.index(name) - len(names)
            call[at] = value if type(value) in _SCALARS else describe(value, whole)
    return marshal.dumps(call, _MARSHAL_VERSION)


def encode(value: Any, whole: Whole) -> bytes:
    return marshal.dumps(describe(value, whole), _MARSHAL_VERSION)


def describe(value: Any, whole: Whole, budget: int = SAMPLE) -> Any:
    """Spellings of one value are described alike: 1 and np.int64(1), "float32" and np.float32."""
    if type(value) is Tensor:
        data, values = value._data, None
        if data.layout.split is None and whole is not None:
            values = (data.summary and data.summary.get(whole)) or _summarize(data, whole)
        return data.layout.text, data.dtype.char, value._node is not None, values
    if type(value) in _SCALARS:
        return value
    if type(value) is slice:
        bounds = value.start, value.stop, value.step
        is_plain = _SCALARS.issuperset(map(type, bounds))
        return bounds if is_plain else tuple(_describe_each(bounds, whole, SAMPLE))
    if isinstance(value, np.ndarray):
        dtype = value.dtype
        values = _values(value, whole) if dtype.char in _NUMBER_CODES else None
        return list(value.shape), [dtype.byteorder, dtype.char], False, values
    if isinstance(value, (list, tuple)):
        return _describe_list(value, whole, budget)
    return _describe_other(value, whole)


def _describe_list(items: Sequence[Any], whole: Whole, budget: int) -> Any:
    """A list, or (length, checksum) if it is longer than `budget`, which nested lists share."""
    length = len(items)
    if length <= budget:
        return _describe_each(items, whole, budget // (length or 1) + 4)
    if not (whole or isinstance(items[0], (Tensor, np.ndarray))):
        items = [items[position] for position in _positions(length, budget).tolist()]
    return length, xxh3_64_digest(marshal.dumps(_describe_each(items, whole, 4), _MARSHAL_VERSION))


def _describe_each(items: Sequence[Any], whole: Whole, budget: int) -> list[Any]:
    if _SCALARS.issuperset(map(type, items)):
        return list(items)
    described = []
    for item in items:
        described.append(describe(item, whole, budget))
    return described


def _describe_other(value: Any, whole: Whole) -> Any:
    if type(value) is Sampled:
        return describe(value.array, False)
    if type(value) is Flat:
        return describe(value.base, whole)
    if isinstance(value, np.generic):
        return value.item() if value.dtype.char in _NUMBER_CODES else str(value)
    if isinstance(value, np.dtype):
        return dtype_name(value)
    if isinstance(value, type):
        return dtype_name(np.dtype(value)) if value in (int, float, complex) else value.__name__
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, str):
        return str.__str__(value)  # an enum's own __str__ would give its name
    if isinstance(value, Generator):
        return str(value.state).encode()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, dict):
        return describe(list(value.items()), whole)
    if isinstance(value, complex | bytes | range):
        return repr(value).encode()
    if is_gpu_array(value):
        return list(value.shape), value.dtype.char, False, _values(value, whole)
    if hasattr(value, "__array__"):
        return describe(imported(value) if is_torch_bfloat16(value) else np.asarray(value), whole)
    return str(getattr(value, "__name__", type(value).__name__)).encode()


@functools.lru_cache(maxsize=64)
def dtype_name(dtype: np.dtype) -> str:
    """NumPy works the name out anew each time, which takes microseconds."""
    return dtype.name


def _summarize(data: Sharded, whole: Whole) -> bytes | None:
    """A replicated tensor's values. `data.summary` keeps their sample and their checksum."""
    if data.in_parts:
        return b"".join(_summarize(part, whole) or b"" for part in data.operands)
    values = _values(data.blocks[0], whole, in_place=not data.is_lent)
    # The owner of a lent array may write to it at any time.
    if not data.is_lent:
        data.summary = data.summary or {}
        data.summary[whole] = values
    return values


def _values(array: Array, whole: Whole, in_place: bool = False) -> bytes | None:
    if isinstance(array, np.ndarray):
        array = np.asarray(array)  # a subclass may index in its own way, as np.matrix does
    elif not whole:
        return None  # reading a GPU's array would stall it
    if whole and array.size > SAMPLE:
        first: bytes = to_host(array[(slice(1),) * array.ndim]).tobytes()
        return first + hash_now(array, in_place).to_bytes(8)
    if array.size > SAMPLE:
        positions = _positions(array.size, SAMPLE)
        # `take` is the faster, but would first copy all of an array that is not in C order.
        is_plain = array.flags.carray
        array = array.take(positions) if is_plain else array.flat[positions]
    return to_host(array).tobytes()


@functools.lru_cache(maxsize=1024)
def _positions(size: int, count: int) -> np.ndarray:
    """Both ends, and others spread by the golden ratio so as not to line up with rows."""
    fractions = np.arange(count, dtype=np.uint32) * np.uint32(2654435769) / 2**32
    positions = (fractions * size).astype(np.intp)
    positions[1] = size - 1
    return positions
