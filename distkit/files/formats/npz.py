"""Reading one array of a .npz file, which is a zip archive of .npy files."""

import contextlib
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO

import numpy as np

from distkit.files.formats import npy
from distkit.files.reading import RawSource, choose_dataset

MAGIC = (b"PK\x03\x04", b"PK\x05\x06")  # of a member, and of an empty archive

# A member's local header ends with the lengths of the two fields between it and the data.
_LOCAL_HEADER = struct.Struct("<26xHH")
_PIECE = 1 << 20  # bytes inflated at a time
_BEST_DEFLATION = 1032  # two bits stand for at most 258 bytes


@contextlib.contextmanager
def _damage_reported() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(f"the .npz archive is truncated or damaged: {error}") from None
    except RuntimeError as error:
        raise ValueError(f"the .npz archive cannot be read: {error}") from None


@_damage_reported()
def open_array(file: IO[bytes], dataset: str | None, held: contextlib.ExitStack) -> RawSource:
    archive = held.enter_context(zipfile.ZipFile(file))
    members = {m.filename[:-4]: m for m in archive.infolist() if m.filename.endswith(".npy")}
    if dataset is not None and dataset not in members and dataset in archive.namelist():
        dataset = dataset.removesuffix(".npy")
    member = members[choose_dataset(list(members), dataset)]
    stream = held.enter_context(archive.open(member))
    # Memory is allocated for what the member claims, so a claim must be possible.
    archive_size = os.fstat(file.fileno()).st_size
    if member.compress_type == zipfile.ZIP_STORED:
        # zipfile would read through the other ranks' rows to seek.
        file.seek(member.header_offset)
        file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), 1)
        return npy.open_array(file, min(member.file_size, archive_size - file.tell()))
    size = member.file_size
    if member.compress_type == zipfile.ZIP_DEFLATED:
        size = min(size, _BEST_DEFLATION * archive_size)
    source = npy.open_array(stream, size)
    inflate = source.read_at

    def read_at(offset: int, out: np.ndarray) -> None:
        with _damage_reported():
            # zipfile's own seek inflates the rows that it skips in much larger pieces.
            for step in range(stream.tell(), offset, _PIECE):
                stream.seek(step)
            for start in range(0, len(out), _PIECE):
                inflate(offset + start, out[start : start + _PIECE])

    source.read_at = read_at
    return source
