"""The bytes of a classic netCDF file, for what its library cannot do.

That reads zeros past the end of a truncated file, and has no way to remove a variable.
"""

import math
import os
import unicodedata
from collections.abc import Callable
from typing import IO, NamedTuple

MAGIC = (b"CDF\x01", b"CDF\x02", b"CDF\x05")
_ITEM_SIZES = dict(enumerate((1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8), 1))  # by the number of the type
_DIMENSIONS, _VARIABLES = 10, 11  # the kinds of list
_PIECE = 1 << 22  # bytes copied at a time


class _Dimension(NamedTuple):
    label: bytes  # the name as it is stored
    length: int  # 0 for the dimension of the records


class _Variable(NamedTuple):
    name: str
    label: bytes
    dims: list[int]
    about: bytes  # its attributes, type and size as they are stored
    first: int
    size: int  # of all of it, or of one record
    has_records: bool


class _Header:
    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.size = file, os.fstat(file.fileno()).st_size
        file.seek(3)
        version = self.number(1)
        self.count_width, self.offset_width = 8 if version == 5 else 4, 4 if version == 1 else 8
        try:
            self.records = self.count()
            self.dimensions = [self.dimension() for _ in self.items()]
            self.attributes = self.bytes_of(self.skip_attributes)
            self.variables = [self.variable() for _ in self.items()]
        except LookupError:
            raise ValueError("the file's header is damaged") from None

    def bytes_of(self, step: Callable[[], object]) -> bytes:
        start = self.file.tell()
        step()
        return self.since(start)

    def since(self, start: int) -> bytes:
        return os.pread(self.file.fileno(), min(self.file.tell(), self.size) - start, start)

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

    def dimension(self) -> _Dimension:
        return _Dimension(self.bytes_of(self.skip), self.count())

    def variable(self) -> _Variable:
        label = self.bytes_of(self.skip)
        dims = [self.count() for _ in self.run()]
        shape, start = [self.dimensions[i].length for i in dims], self.file.tell()
        self.skip_attributes()
        size = _ITEM_SIZES[self.number(4)] * math.prod(filter(None, shape))
        self.count()  # the size again, which overflows for large variables
        name = label[self.count_width :].rstrip(b"\0").decode(errors="replace")
        about = self.since(start)
        return _Variable(name, label, dims, about, self.number(self.offset_width), size, 0 in shape)

    def packed(self, records: int, dims: list[int], variables: list[_Variable]) -> bytes:
        """A header with only these of the dimensions and variables."""

        def counts(*numbers: int) -> bytes:
            return b"".join(number.to_bytes(self.count_width) for number in numbers)

        def listed(kind: int, items: list[bytes]) -> bytes:
            return (kind if items else 0).to_bytes(4) + counts(len(items)) + b"".join(items)

        lengths = [self.dimensions[i].label + counts(self.dimensions[i].length) for i in dims]
        entries = [
            each.label
            + counts(len(each.dims), *map(dims.index, each.dims))
            + each.about
            + each.first.to_bytes(self.offset_width)
            for each in variables
        ]
        start = os.pread(self.file.fileno(), 4, 0) + counts(records)
        return start + listed(_DIMENSIONS, lengths) + self.attributes + listed(_VARIABLES, entries)


def _padded(size: int) -> int:
    return size + -size % 4


def _stride(variables: list[_Variable]) -> int:
    """From one record to the next."""
    sizes = [each.size for each in variables if each.has_records]
    return sizes[0] if len(sizes) == 1 else sum(map(_padded, sizes))


def require_whole(file: IO[bytes]) -> None:
    header = _Header(file)
    last_record = (header.records - 1) * _stride(header.variables)
    ends = [
        each.first + each.size + each.has_records * last_record
        for each in header.variables
        if header.records or not each.has_records
    ]
    if (end := max(ends, default=0)) > header.size:
        raise ValueError(f"the file is truncated: it has {header.size} of {end} bytes")


def copy_without(source: IO[bytes], copy: IO[bytes], name: str) -> None:
    """Copy all but the variable `name`, and those of its dimensions that nothing else needs."""
    header, name = _Header(source), unicodedata.normalize("NFC", name)
    kept = [each for each in header.variables if each.name != name]
    own = {i for each in header.variables if each.name == name for i in each.dims}
    own -= {i for each in kept for i in each.dims}
    dims = [i for i, dim in enumerate(header.dimensions) if i not in own or not dim.length]
    records = header.records if any(each.has_records for each in kept) else 0
    places, end = {}, len(header.packed(records, dims, kept))
    for each in sorted(kept, key=lambda each: each.has_records):
        places[each.name], end = end, end + _padded(each.size)
    copy.write(header.packed(records, dims, [v._replace(first=places[v.name]) for v in kept]))
    old_stride, stride = _stride(header.variables), _stride(kept)
    for each in kept:
        if not each.has_records:
            _copy_bytes(source, each.first, _padded(each.size), copy)
    parts = [(each.first, min(_padded(each.size), stride)) for each in kept if each.has_records]
    for record in range(records):
        for first, size in parts:
            _copy_bytes(source, first + record * old_stride, size, copy)


def _copy_bytes(source: IO[bytes], first: int, size: int, copy: IO[bytes]) -> None:
    source.seek(first)
    for done in range(0, size, _PIECE):
        count = min(_PIECE, size - done)
        copy.write(source.read(count).ljust(count, b"\0"))  # the last padding may be absent
