"""A stored shard has one checksum per block of its bytes, so a part can be checked by itself."""

from collections.abc import Sequence

import numpy as np
from xxhash import xxh3_64, xxh3_64_hexdigest

from distkit.files.reading import ReadAt

BLOCK_BYTES = 1 << 22  # fixed by the checkpoint format


def block_count(size: int) -> int:
    return -(-size // BLOCK_BYTES)


class Checksums:
    """Of bytes that arrive in pieces of any lengths."""

    def __init__(self) -> None:
        self._blocks: list[xxh3_64] = []
        self._room = 0

    def update(self, data: np.ndarray) -> None:
        while len(data):
            if not self._room:
                self._blocks.append(xxh3_64())
                self._room = BLOCK_BYTES
            taken, data = data[: self._room], data[self._room :]
            self._blocks[-1].update(taken.data)
            self._room -= len(taken)

    def result(self) -> list[str]:
        return [block.hexdigest() for block in self._blocks]


class CheckedReader:
    """Reads within one stored shard, and hands out no byte whose block it has not checked."""

    def __init__(self, read_at: ReadAt, start: int, size: int, checksums: Sequence[str]) -> None:
        self._read_at, self._start, self._size, self._checksums = read_at, start, size, checksums
        self._kept_number, self._kept = -1, np.empty(0, np.uint8)

    def __call__(self, offset: int, out: np.ndarray) -> None:
        while len(out):
            number, within = divmod(offset, BLOCK_BYTES)
            size = min(BLOCK_BYTES, self._size - number * BLOCK_BYTES)
            count = min(len(out), size - within)
            if count == size:
                self._read_block(number, out[:size])
            else:
                out[:count] = self._block(number, size)[within : within + count]
            offset, out = offset + count, out[count:]

    def _block(self, number: int, size: int) -> np.ndarray:
        if number != self._kept_number:
            self._kept = np.empty(size, np.uint8)
            self._read_block(number, self._kept)
            self._kept_number = number
        return self._kept

    def _read_block(self, number: int, out: np.ndarray) -> None:
        start = self._start + number * BLOCK_BYTES
        self._read_at(start, out)
        if xxh3_64_hexdigest(out.data) != self._checksums[number]:
            raise ValueError(
                f"the checkpoint is damaged: bytes {start} to {start + len(out)} of its data file "
                "do not match their checksum"
            )
