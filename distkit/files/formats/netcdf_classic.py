"""The length that a classic netCDF file must have. Its library reads zeros past the end."""

import math
import os
from typing import IO

MAGIC = (b"CDF\x01", b"CDF\x02", b"CDF\x05")
_ITEM_SIZES = dict(enumerate((1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8), 1))  # by the number of the type


class _Header:
    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.size = file, os.fstat(file.fileno()).st_size
        file.seek(3)
        version = self.number(1)
        self.count_width, self.offset_width = 8 if version == 5 else 4, 4 if version == 1 else 8

    def number(self, width: int) -> int:
        if len(raw := self.file.read(width)) < width:
            raise ValueError("the file is truncated within its header")
        return int.from_bytes(raw)

    def count(self) -> int:
        return self.number(self.count_width)

    def run(self) -> range:
        if (count := self.count()) > self.size:
            raise ValueError("the file's header is truncated or damaged")
        return range(count)

    def items(self) -> range:
        self.number(4)  # the kind of the list
        return self.run()

    def skip(self, itemsize: int = 1) -> None:
        self.file.seek(_padded(len(self.run()) * itemsize), os.SEEK_CUR)

    def skip_attributes(self) -> None:
        for _ in self.items():
            self.skip()
            self.skip(_ITEM_SIZES[self.number(4)])

    def dimension(self) -> int:
        self.skip()
        return self.count()

    def variable(self, lengths: list[int]) -> tuple[int, int, bool]:
        """Its first byte, its size or that of one record, and whether it has records."""
        self.skip()
        shape = [lengths[self.count()] for _ in self.run()]
        self.skip_attributes()
        size = _ITEM_SIZES[self.number(4)] * math.prod(filter(None, shape))
        self.count()  # the size again, which overflows for large variables
        return self.number(self.offset_width), size, 0 in shape


def _padded(size: int) -> int:
    return size + -size % 4


def require_whole(file: IO[bytes]) -> None:
    header = _Header(file)
    try:
        records = header.count()
        lengths = [header.dimension() for _ in header.items()]
        header.skip_attributes()
        variables = [header.variable(lengths) for _ in header.items()]
    except LookupError:
        raise ValueError("the file's header is damaged") from None
    sizes = [size for _, size, has_records in variables if has_records]
    stride = sizes[0] if len(sizes) == 1 else sum(map(_padded, sizes))
    ends = [
        first + size + has_records * (records - 1) * stride
        for first, size, has_records in variables
        if records or not has_records
    ]
    if (end := max(ends, default=0)) > header.size:
        raise ValueError(f"the file is truncated: it has {header.size} of {end} bytes")
