"""A 64-bit hash of each local block, which changes with any element's value or place."""

from typing import Any

import numpy as np
from xxhash import xxh3_64, xxh3_64_intdigest

from distkit.devices.base import Array
from distkit.ops.windows.strided import Footprint, overlaps
from distkit.storage.sharded import Sharded, Slot, per_block
from distkit.transports.carriers.host import chunks

_ODD = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio
_GPU_CHUNK_BYTES = 1 << 24  # worth a launch, yet its temporaries stay small
_HALF = np.uint64(32)


def fingerprints(data: Sharded) -> list[Any]:
    """For `int` to read. A GPU's stay there, so that nothing waits until they are compared."""
    return per_block(data.mesh, data.layout, _fingerprint, data)


def _fingerprint(slot: Slot, block: Array) -> Any:
    seed = 0
    if overlaps(block):
        # Windows are hashed unexpanded: the memory under them, and how they view it.
        seed = xxh3_64_intdigest(repr(block.strides).encode())
        block = Footprint(slot.xp, block).base
    if slot.device.kind != "cpu":
        return _on_device(slot.xp, block, seed)
    digest = xxh3_64(seed=seed)
    for chunk in chunks(block):
        digest.update(np.ascontiguousarray(chunk).data)
    return digest.intdigest()


def _on_device(xp: Any, block: Array, seed: int) -> Any:
    """The sum of the words, each scrambled with its position so that no change cancels another."""
    total, start = np.uint64(seed), 0
    for chunk in chunks(block, _GPU_CHUNK_BYTES):
        words = xp.ascontiguousarray(chunk).reshape(-1).view(f"u{min(chunk.itemsize, 8)}")
        mixed = xp.arange(start, start + words.size, dtype=np.uint64) * _ODD + words
        for _ in range(2):
            mixed ^= mixed >> _HALF
            mixed *= _ODD
        total, start = mixed.sum() + total, start + words.size
    return total
