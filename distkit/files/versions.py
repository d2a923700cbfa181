"""Loading one whole version of a file that another job may replace at any moment."""

import contextlib
import errno
import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from distkit.core.mesh import Mesh
from distkit.engine.storage.copies import CopiesDifferError
from distkit.files import journal
from distkit.files.access import Access
from distkit.files.formats import zarr_commits, zarr_folders

T = TypeVar("T")

_ATTEMPTS = 100  # each is lost only to a save that finished meanwhile
_HEAD_BYTES = 256  # they hold the shape of a .npy file, which an append changes in place


def recover(path: str) -> None:
    """Complete or undo a save to `path` that was killed."""
    journal.recover(path)
    zarr_commits.recover(path)


def load_one_version(
    mesh: Mesh,
    op: str,
    path: str,
    watched: str,
    begin: Callable[[Access], Callable[[], T]],
) -> T:
    """`begin` opens what is needed on every rank, and returns the step that reads from it.

    Both start again if a save changes `watched` before all ranks have opened their files. After
    that the open files keep the old data, except on NFS, where the read fails and starts again too.
    Nothing keeps a folder's old data, so a change during its read also starts both again.
    Readers take no lock, so they need no right to write and never hold up a save.
    """

    def attempt(has_changed: Callable[[], bool]) -> T | None:
        with Access(mesh, op, path) as access:
            read = begin(access)
            seen = access.everywhere(lambda: (has_changed(), os.path.isfile(watched)))
            if any(changed for changed, _ in seen):
                return None
            result = access.keep(read)
            keeps_old_data = all(is_file for _, is_file in seen)
            return result if keeps_old_data or not any(access.everywhere(has_changed)) else None

    return _until_steady(op, path, watched, attempt, mesh.transport.share)


def peek_one_version(op: str, path: str, read: Callable[[], T]) -> T:
    """For this process alone: `read`, again if it fails while a save changes the file."""
    return _until_steady(op, path, path, lambda _: read(), lambda own: [own])


def _until_steady(
    op: str,
    path: str,
    watched: str,
    attempt: Callable[[Callable[[], bool]], T | None],
    share: Callable[[bool], list[bool]],
) -> T:
    """Repeat `attempt` while it gives None, or fails and some rank has seen `watched` change."""
    for _ in range(_ATTEMPTS):
        with _watching(watched) as has_changed:
            try:
                if (result := attempt(has_changed)) is not None:
                    return result
            except BlockingIOError:
                raise  # the wait for a lock has run out already
            except (OSError, ValueError, CopiesDifferError):
                if not any(share(has_changed())):
                    raise
    raise OSError(errno.EBUSY, f"{op}: other saves changed it during {_ATTEMPTS} attempts", path)


@contextlib.contextmanager
def _watching(path: str) -> Iterator[Callable[[], bool]]:
    """The file stays open, so that no later version can be given its inode number."""
    with contextlib.ExitStack() as held:
        first = _version(path, held)
        yield lambda: _version(path, held) != first


def _version(path: str, held: contextlib.ExitStack) -> tuple[Any, ...] | None:
    """None if there is no file to read; the load itself says why."""
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            file = held.enter_context(open(path, "rb", buffering=0))  # noqa: SIM115
            return os.fstat(file.fileno()).st_ino, file.read(_HEAD_BYTES)
    return zarr_folders.version(path)
