"""NumPy's .npy files."""

import contextlib
import io
import os
import sys
import tokenize
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from distkit.core.devices.cpu import HOST
from distkit.core.devices.dtypes import bfloat16
from distkit.core.layout.layouts import Shape
from distkit.engine.storage.sharded import Sharded
from distkit.files.access import Access
from distkit.files.entries import Entry
from distkit.files.reading import RawSource, Target, fill, reader_of
from distkit.files.staging import has_content, publish, refuse_own_writer
from distkit.files.tiles import as_bytes, extent, full_tile, tiles
from distkit.files.writing import check_appendable, open_shared, write_array, write_at

MAGIC = npy_format.MAGIC_PREFIX

# Version 3 differs from 2 only in the encoding of field names, and tensors have no fields.
# With each reader stands the size of the field that gives the header's length.
_HEADER_READERS = {
    (1, 0): (npy_format.read_array_header_1_0, 2),
    (2, 0): (npy_format.read_array_header_2_0, 4),
    (3, 0): (npy_format.read_array_header_2_0, 4),
}
_LONGEST_HEADER = 10_000  # bytes; NumPy's own limit


def open_array(file: IO[bytes], size: int) -> RawSource:
    """The array whose `size` bytes, header included, start at `file`'s position."""
    begin = file.tell()
    try:
        shape, fortran, dtype = _read_header(file)
    except (ValueError, TypeError, SyntaxError, tokenize.TokenError) as error:
        raise ValueError(f"not a .npy array, or its header is damaged: {error}") from None
    if dtype.hasobject:
        raise ValueError("it holds pickled Python objects, and distkit never unpickles")
    if dtype == "V2":
        dtype = bfloat16()  # which the format cannot name; NumPy and JAX write it in this way
    stored = shape[::-1] if fortran else shape
    source = RawSource(reader_of(file), file.tell(), stored, dtype, fortran)
    if source.stop > begin + size:
        raise ValueError(
            f"the file is truncated: {dtype.name} of shape {shape} takes "
            f"{source.stop - source.start} bytes, but there are {begin + size - source.start}"
        )
    return source


def _read_header(file: IO[bytes]) -> tuple[Shape, bool, np.dtype]:
    version = npy_format.read_magic(file)
    if version not in _HEADER_READERS:
        raise ValueError(f"its format version, {version}, is unknown")
    parse, width = _HEADER_READERS[version]
    field = file.read(width)
    # NumPy checks its limit only after it has read as much as the field claims.
    if (length := int.from_bytes(field, "little")) > _LONGEST_HEADER:
        raise ValueError(f"it claims {length} bytes, and the limit is {_LONGEST_HEADER}")
    try:
        shape, fortran, dtype = parse(io.BytesIO(field + file.read(length)))
    except (MemoryError, RecursionError):
        raise ValueError("it is nested too deeply") from None
    if not all(0 <= side <= sys.maxsize for side in shape):
        raise ValueError(f"its shape is {shape}")
    return shape, fortran, dtype


def _header(shape: Shape, dtype: np.dtype) -> bytes:
    """NumPy pads it so that the length of axis 0 can grow in place."""
    buffer = io.BytesIO()
    fields = {"descr": npy_format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    npy_format.write_array_header_1_0(buffer, fields)
    return buffer.getvalue()


def append(access: Access, target: str, draft: str, entry: Entry) -> bool:
    if exists := access.on_rank(0, lambda: has_content(target)):
        _append(access, target, draft, entry.data)
    return exists


def write_draft(access: Access, target: str, draft: str, entry: Entry) -> None:
    data = entry.data
    header = _header(data.layout.shape, data.dtype)
    access.on_rank(0, lambda: write_at(open_shared(access, draft), 0, header))
    write_array(access, draft, len(header), data, data.dtype)


def _append(access: Access, target: str, draft: str, data: Sharded) -> None:
    """The new rows reach the disk before the header that counts them."""
    rollback = access.held.enter_context(contextlib.ExitStack())

    def begin() -> tuple[bool, bytes, int, np.dtype]:
        with open(target, "rb") as file:
            old = open_array(file, os.path.getsize(target))
            check_appendable(old, data)
            header = _header((old.shape[0] + data.layout.shape[0], *old.shape[1:]), old.dtype)
            if old.transposed or len(header) != old.start:
                return False, header, _rewrite(old, header, draft), old.dtype
        # An append that was killed has left bytes after the last row.
        os.truncate(target, old.stop)
        rollback.callback(os.truncate, target, old.stop)
        return True, header, old.stop, old.dtype

    def commit() -> None:
        with open(target, "rb") as file:
            old_header = file.read(len(header))
        rollback.callback(_restore, target, old_header)
        fd = open_shared(access, target)
        write_at(fd, 0, header)
        os.fsync(fd)
        rollback.pop_all()

    in_place, header, end, dtype = access.on_rank(0, begin)
    if not in_place:
        access.everywhere(lambda: refuse_own_writer(target))
    write_array(access, target if in_place else draft, end, data, dtype)
    access.on_rank(0, commit if in_place else lambda: publish(draft, target))


def _restore(target: str, header: bytes) -> None:
    with open(target, "r+b") as file:
        file.write(header)


def _rewrite(old: RawSource, header: bytes, draft: str) -> int:
    """Copy a file that cannot grow in place: one in Fortran order, or with another padding."""
    row = (old.stop - old.start) // max(old.shape[0], 1)
    with open(draft, "r+b") as file:
        file.write(header)
        for rows in tiles(full_tile(old.shape[:1]), row) if row else ():
            values = np.empty(extent(rows) + old.shape[1:], old.dtype)
            fill(old, 0, [Target(rows[0].start, HOST, values)])
            file.write(as_bytes(values).data)
        return file.tell()
