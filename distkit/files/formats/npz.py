"""Reading one array of a .npz file, which is a zip archive of .npy files."""

import contextlib
import os
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO

import numpy as np

from distkit.core.layout.plans import Tile
from distkit.files.crc import CrcPart, combined
from distkit.files.formats import npy
from distkit.files.reading import RawSource, choose_dataset, digest_of
from distkit.files.tiles import as_bytes, runs_of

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


class Member(RawSource):
    """An array in the archive. The ranks check its CRC together, each with the bytes it reads."""

    def __init__(self, array: RawSource, begin: int, member: zipfile.ZipInfo) -> None:
        shape = array.stored_shape
        super().__init__(array.read_at, array.start, shape, array.dtype, array.transposed)
        self.begin, self.member = begin, member
        self.parts: list[CrcPart] = []  # of the elements, and of the bytes around them

    def start_check(self, rank: int, is_replicated: bool) -> None:
        """Count what is read from now on. Bytes that several ranks read count for rank 0."""
        size = self.member.file_size
        if not (rank and is_replicated):
            self.parts = [CrcPart(size), CrcPart(size)]
        for first, stop in (
            () if rank else [(self.begin, self.start), (self.stop, self.begin + size)]
        ):
            for offset in range(first, stop, _PIECE):
                piece = np.empty(min(_PIECE, stop - offset), np.uint8)
                self.read_at(offset, piece)
                self.parts[1].add(offset - self.begin, piece)

    def read(self, tile: Tile, out: np.ndarray) -> None:
        super().read(tile, out)
        if self.parts:
            first, number, size, stride = runs_of(tile, self.stored_shape, self.dtype.itemsize)
            rows = as_bytes(out).reshape(number, size)
            self.parts[0].add_rows(self.start - self.begin + first, stride, rows)

    def check_alone(self) -> None:
        """Read it all for its CRC, where the ranks will not read it together."""
        self.start_check(0, True)
        digest_of(self)
        self.finish_check(lambda own: [own])

    def finish_check(self, share: Callable[[list[int]], list[list[int]]]) -> None:
        parts = [part for own in share([each.result() for each in self.parts]) for part in own]
        if combined(parts, self.member.file_size) != self.member.CRC:
            raise ValueError(
                f"the .npz archive is damaged: {self.member.filename!r} has the wrong CRC-32"
            )


@_damage_reported()
def open_array(file: IO[bytes], dataset: str | None, held: contextlib.ExitStack) -> Member:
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
        begin = file.tell()
        source = npy.open_array(file, min(member.file_size, archive_size - begin))
        return Member(source, begin, member)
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
    return Member(source, 0, member)
