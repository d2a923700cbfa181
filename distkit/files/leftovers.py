"""Removing what a save leaves behind: when it ends or, if it was killed, when the next starts."""

import contextlib
import fcntl
import hashlib
import os
import re
import shutil
from collections.abc import Iterator

SUFFIX, JOURNAL_SUFFIX = ".distkit-tmp", ".distkit-old"
MANIFEST = "manifest.json"
DATA_FILE = re.compile(r"data-[0-9a-f]{16}\.bin")


def workshop_of(target: str) -> str:
    """The hidden folder, beside `target`, in which its next version is built."""
    folder, name = os.path.split(target)
    # Four bytes a character at most, so the name stays within every file system's 255.
    if len(name) > 56:
        # Files that are staged at once must not share a workshop, or one waits for the other.
        name = f"{name[:48]}-{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}"
    return os.path.join(folder, f".{name}{SUFFIX}")


def journal_of(target: str) -> str:
    """Where a save keeps what it needs to undo a change to `target` that takes several steps."""
    return workshop_of(target).removesuffix(SUFFIX) + JOURNAL_SUFFIX


@contextlib.contextmanager
def workshop(target: str) -> Iterator[str]:
    """An empty workshop for this process alone, removed afterwards."""
    folder = workshop_of(target)
    while (fd := _claim(folder)) is None:
        pass
    try:
        for name in os.listdir(folder):
            _remove(os.path.join(folder, name))
        _drop_unused_data(target)
        yield folder
    finally:
        _drop_unused_data(target)
        _remove(folder)
        os.close(fd)


def clear(target: str) -> None:
    """Remove the workshop of a killed save to `target`, if there is one."""
    if os.path.exists(workshop_of(target)):
        with contextlib.suppress(OSError), workshop(target):
            pass


def _claim(folder: str) -> int | None:
    """Wait for the folder's lock; None if the previous holder has removed the folder."""
    with contextlib.suppress(FileExistsError):
        os.mkdir(folder, 0o700)
    try:
        fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except FileNotFoundError:
        return None
    # Some cluster file systems are mounted without locks; saving must still work there.
    with contextlib.suppress(OSError):
        fcntl.flock(fd, fcntl.LOCK_EX)
    with contextlib.suppress(FileNotFoundError):
        if os.path.samestat(os.fstat(fd), os.stat(folder)):
            return fd
    os.close(fd)
    return None


def _drop_unused_data(target: str) -> None:
    """If `target` is a checkpoint's manifest, remove the data files that it does not name."""
    folder, name = os.path.split(target)
    if name != MANIFEST:
        return
    with contextlib.suppress(OSError):
        text = b""
        with contextlib.suppress(FileNotFoundError), open(target, "rb") as manifest:
            text = manifest.read()
        for name in filter(DATA_FILE.fullmatch, os.listdir(folder)):
            if name.encode() not in text:
                os.unlink(os.path.join(folder, name))


def _remove(path: str) -> None:
    """Whatever cannot be removed now is left to the next save."""
    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        os.unlink(path)
