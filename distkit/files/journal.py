"""Changing a file in place, wholly or not at all, for a library that has no journal of its own.

The library writes to a `Transaction`. What it adds goes past the old end, where no reader looks.
What it overwrites is set aside until `commit`, which first records the old bytes in a journal.
Whoever finds a journal puts them back.
"""

import contextlib
import fcntl
import io
import os
import struct
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np

from distkit.files import leftovers
from distkit.files.permissions import copy_permissions
from distkit.files.writing import sync, write_at

_PAGE = 1 << 12
_RECORD = struct.Struct("<QQ")  # a patch's offset and length; its old and its new bytes follow


class Transaction(io.RawIOBase):
    """The file `path`, open as `fd`, whose first `end` bytes stay as they are until `commit`.

    A write never raises, because HDF5 cannot close a file after one has. `check` raises instead.
    """

    def __init__(self, path: str, fd: int, end: int, scratch: IO[bytes]) -> None:
        self.path, self.fd, self.end, self.scratch = path, fd, end, scratch
        self.size = self.old_size = os.fstat(fd).st_size
        self.position = 0
        self.pages: dict[int, int] = {}  # where each changed page lies in `scratch`
        self.patches: dict[tuple[int, int], None] = {}  # offsets and lengths, as first written
        self.error: OSError | None = None

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

    def truncate(self, size: int | None = None) -> int:
        self.size = self.position if size is None else size
        return self.size

    def readinto(self, buffer: Any) -> int:
        out = memoryview(buffer).cast("B")
        out[:] = self.read_at(self.position, len(out))
        self.position += len(out)
        return len(out)

    def read_at(self, offset: int, length: int) -> bytearray:
        content = bytearray(length)
        os.preadv(self.fd, [content], offset)
        for page, start, part in self._pieces(offset, length):
            if page in self.pages:
                place = self.pages[page] + start
                os.preadv(self.scratch.fileno(), [memoryview(content)[part]], place)
        return content

    def write(self, buffer: Any) -> int:
        data = np.frombuffer(buffer, np.uint8)
        try:
            if not self.error:
                self._write(self.position, data)
        except OSError as error:
            # Its traceback would keep the library's buffer past this call.
            self.error = error.with_traceback(None)
        self.position += len(data)
        self.size = max(self.size, self.position)
        return len(data)

    def _write(self, offset: int, data: np.ndarray) -> None:
        for page, start, part in self._pieces(offset, len(data)):
            if page not in self.pages:
                place = len(self.pages) * _PAGE
                write_at(self.scratch.fileno(), place, os.pread(self.fd, _PAGE, page * _PAGE))
                self.pages[page] = place
            write_at(self.scratch.fileno(), self.pages[page] + start, data[part])
        if held := min(len(data), max(self.end - offset, 0)):
            self.patches[offset, held] = None
        write_at(self.fd, offset + held, data[held:])

    def _pieces(self, offset: int, length: int) -> Iterator[tuple[int, int, slice]]:
        """For the bytes before `end`: each page, the offset in it, and the part of the bytes."""
        at, stop = offset, min(offset + length, self.end)
        while at < stop:
            page, start = divmod(at, _PAGE)
            count = min(_PAGE - start, stop - at)
            yield page, start, slice(at - offset, at - offset + count)
            at += count

    def check(self) -> None:
        if self.error:
            raise self.error

    def commit(self, order: Callable[[int, int], Any]) -> None:
        """Apply the patches, sorted by `order` of their offsets and lengths."""
        self.check()
        os.ftruncate(self.fd, max(self.size, self.end))
        os.fsync(self.fd)
        journal, draft = leftovers.journal_of(self.path), f"{self.scratch.name}.journal"
        with open(draft, "xb") as file:
            for offset, length in sorted(self.patches, key=lambda patch: order(*patch)):
                old, new = os.pread(self.fd, length, offset), bytes(self.read_at(offset, length))
                if old != new:
                    file.writelines([_RECORD.pack(offset, length), old, new])
        copy_permissions(self.path, draft)
        sync(draft)
        os.replace(draft, journal)
        sync(os.path.dirname(journal))
        for offset, _, new in _records(journal):
            write_at(self.fd, offset, new)
        os.fsync(self.fd)
        os.unlink(journal)

    def roll_back(self) -> None:
        if os.path.exists(journal := leftovers.journal_of(self.path)):
            _undo(journal, self.fd)
            os.unlink(journal)
        os.ftruncate(self.fd, self.old_size)


def _records(journal: str, backwards: bool = False) -> Iterator[tuple[int, bytes, bytes]]:
    """Each patch's offset, old bytes and new bytes."""
    with open(journal, "rb") as file:
        found = []
        while len(head := file.read(_RECORD.size)) == _RECORD.size:
            offset, length = _RECORD.unpack(head)
            found.append((file.tell(), offset, length))
            file.seek(2 * length, os.SEEK_CUR)
        for place, offset, length in reversed(found) if backwards else found:
            file.seek(place)
            yield offset, file.read(length), file.read(length)


def _undo(journal: str, fd: int) -> None:
    for offset, old, _ in _records(journal, backwards=True):
        if os.pread(fd, len(old), offset) != old:
            write_at(fd, offset, old)
    os.fsync(fd)


def _is_half_done(journal: str, fd: int) -> bool:
    """False if every patch is in, and also if another program has changed the file since."""
    is_done = True
    for offset, *versions in _records(journal):
        old, new = (np.frombuffer(each, np.uint8) for each in versions)
        now = np.frombuffer(os.pread(fd, len(old), offset), np.uint8)
        if len(now) != len(old) or not ((now == old) | (now == new)).all():
            return False
        is_done &= np.array_equal(now, new)
    return not is_done


def lock(fd: int) -> None:
    """The lock that HDF5 takes for a writer. Some cluster file systems have none."""
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise
    except OSError:
        pass


def settle(path: str) -> None:
    """Undo a commit that was killed halfway. The caller holds the file's workshop."""
    if not os.path.isfile(journal := leftovers.journal_of(path)):
        return
    with contextlib.suppress(FileNotFoundError), open(path, "r+b", buffering=0) as file:
        # In a folder that others can write to, anybody could have put a journal there.
        trusted = (os.geteuid(), os.fstat(file.fileno()).st_uid)
        is_shared = os.stat(os.path.dirname(path)).st_mode & 0o1000
        if is_shared and os.lstat(journal).st_uid not in trusted:
            return
        if _is_half_done(journal, file.fileno()):
            lock(file.fileno())
            _undo(journal, file.fileno())
    os.unlink(journal)


def recover(path: str) -> None:
    """`settle`, for a reader, who may lack the right to."""
    path = os.path.realpath(path)
    if os.path.isfile(leftovers.journal_of(path)):
        with contextlib.suppress(OSError), leftovers.workshop(path):
            settle(path)
