"""64-bit hashes of arrays, which change with any element's value or place."""

from typing import Any

import numpy as np
from xxhash import xxh3_64, xxh3_64_intdigest

from distkit.core.devices.arrays import to_host
from distkit.core.devices.base import Array
from distkit.core.devices.gpus import load_cupy
from distkit.core.transports.carriers.host import chunks

# Up to here a copy, even from a GPU, is quicker than the ways of avoiding it.
_SMALL_BYTES = 1 << 16
_HOST_CHUNK_BYTES = 1 << 17  # the copy of a strided array's part stays in the cache
_GPU_CHUNK_BYTES = 1 << 24  # worth a launch, yet its temporaries stay small
_ODD = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio
_HALF = np.uint64(32)


def hash_now(array: Array, in_place: bool) -> int:
    """`hash_of` as a number, which waits for the array's GPU."""
    if array.nbytes <= _SMALL_BYTES:
        return xxh3_64_intdigest(to_host(array).tobytes())
    return int(hash_of(array, in_place))


def hash_of(array: Array, in_place: bool) -> Any:
    """For `int` to read. A GPU's hash stays there, so nothing waits until then.

    With `in_place`, a large view is hashed as the memory under it and its way of viewing that.
    Transposes then need no copy, and windows are not expanded, but equal values with other
    strides give another hash. That suits tensors, whose strides follow from the program alone.
    """
    if isinstance(array, np.ndarray):
        return _on_host(*_as_stored(np, array, in_place))
    xp = load_cupy()
    with array.device:
        return _on_gpu(xp, *_as_stored(xp, array, in_place))


def _as_stored(xp: Any, x: Array, in_place: bool) -> tuple[Array, int]:
    """The elements of `x` in the order of memory, each once; and a seed for how `x` views them."""
    if not in_place or x.flags.c_contiguous or x.nbytes <= _SMALL_BYTES:
        return x, 0
    moves = [(stride, length) for stride, length in zip(x.strides, x.shape) if length > 1]
    strides: list[int] = []
    shape: list[int] = []
    for stride, length in sorted((abs(stride), length) for stride, length in moves if stride):
        if shape and stride % strides[0] == 0 and stride <= strides[0] * shape[0]:
            shape[0] += (length - 1) * stride // strides[0]  # it overlaps the last, or continues it
        else:
            strides, shape = [stride, *strides], [length, *shape]
    forwards = x[tuple(slice(None, None, -1 if stride < 0 else 1) for stride in x.strides)]
    stored = xp.lib.stride_tricks.as_strided(forwards, tuple(shape), tuple(strides))
    return stored, xxh3_64_intdigest(repr(moves).encode())


def _on_host(array: np.ndarray, seed: int) -> int:
    digest = xxh3_64(seed=seed)
    for chunk in [array] if array.flags.c_contiguous else chunks(array, _HOST_CHUNK_BYTES):
        digest.update(np.ascontiguousarray(chunk))  # type: ignore[arg-type]
    return digest.intdigest()


def _on_gpu(xp: Any, array: Array, seed: int) -> Any:
    """The sum of the words, each scrambled with its position so that no change cancels another."""
    total, start = np.uint64(seed), 0
    for chunk in chunks(array, _GPU_CHUNK_BYTES):
        words = xp.ascontiguousarray(chunk).reshape(-1).view(f"u{min(chunk.itemsize, 8)}")
        mixed = xp.arange(start, start + words.size, dtype=np.uint64) * _ODD + words
        for _ in range(2):
            mixed ^= mixed >> _HALF
            mixed *= _ODD
        total, start = mixed.sum() + total, start + words.size
    return total
