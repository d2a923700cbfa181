"""The CRC-32 of bytes of which each rank reads only some.

A CRC is linear: that of the whole is the XOR of those of its parts, each with zeros for the rest.
"""

import functools
import zlib

import numpy as np

from distkit.files import tiles
from distkit.files.tiles import as_bytes

_ONES, _POLYNOMIAL = 0xFFFFFFFF, 0xEDB88320
_ONE, _X_TO_THE_8 = 1 << 31, 1 << 23  # polynomials, with the constant term in the highest bit
_SHORT_GAP = 1 << 12  # bytes; fewer zeros are quicker to add up than to skip


def _times(first: int, second: int) -> int:
    product = 0
    while first:
        if first & _ONE:
            product ^= second
        first = first << 1 & _ONES
        second = second >> 1 ^ (_POLYNOMIAL if second & 1 else 0)
    return product


@functools.lru_cache(256)
def _zeros(count: int) -> int:
    """What `count` zero bytes multiply the remainder by."""
    if not count:
        return _ONE
    half = _zeros(count // 2)
    return _times(_times(half, half), _X_TO_THE_8 if count % 2 else _ONE)


class CrcPart:
    """One rank's share of the CRC of `size` bytes, which it is given in rising order."""

    def __init__(self, size: int) -> None:
        self.size, self.position, self.remainder = size, 0, 0

    def add(self, offset: int, data: np.ndarray) -> None:
        before = _times(self.remainder, _zeros(offset - self.position))
        self.remainder = zlib.crc32(data.data, before ^ _ONES) ^ _ONES
        self.position = offset + len(data)

    def add_rows(self, offset: int, stride: int, rows: np.ndarray) -> None:
        """Rows of bytes that start `stride` apart."""
        number, size = rows.shape
        at_once = tiles.TILE_BYTES // stride if stride - size < _SHORT_GAP else 1
        if number == 1 or at_once <= 1:
            for i, row in enumerate(rows):
                self.add(offset + i * stride, row)
            return
        spaced = np.zeros((min(at_once, number), stride), np.uint8)
        for i in range(0, number, at_once):
            count = min(at_once, number - i)
            spaced[:count, :size] = rows[i : i + count]
            self.add(offset + i * stride, as_bytes(spaced)[: (count - 1) * stride + size])

    def result(self) -> int:
        return _times(self.remainder, _zeros(self.size - self.position))


def combined(parts: list[int], size: int) -> int:
    """The CRC as zlib gives it, which starts from ones and ends inverted."""
    return functools.reduce(int.__xor__, parts, _times(_ONES, _zeros(size)) ^ _ONES)
