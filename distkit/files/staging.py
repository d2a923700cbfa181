"""Building a file out of sight, and putting it in place in one step."""

import errno
import fcntl
import os
import secrets
from collections.abc import Callable

from distkit.files import journal, leftovers
from distkit.files.access import Access
from distkit.files.permissions import copy_permissions
from distkit.files.writing import sync


def stage(access: Access, target: str, make: Callable[[str], None]) -> str:
    """A new temporary path for `target`, at which rank 0 has called `make`.

    Every rank is known to see it. It is removed, and other saves to `target` wait, until `access`
    ends. The name is random, so a rank that sees it shares rank 0's file system.
    """

    def begin() -> str:
        if not os.path.isdir(os.path.dirname(target)):
            raise OSError(errno.ENOENT, "the folder to save in does not exist")
        folder = access.held.enter_context(leftovers.workshop(target))
        name = secrets.token_hex(8)
        make(os.path.join(folder, name))
        return name

    draft = os.path.join(leftovers.workshop_of(target), access.on_rank(0, begin))
    access.require_visible(draft)
    return draft


def stage_file(access: Access, target: str) -> str:
    """`stage` an empty file, if `target` is missing or a file that the user may write."""

    def make(draft: str) -> None:
        if os.path.isdir(target):
            raise OSError(errno.EISDIR, "a folder is in the way")
        if os.path.exists(target) and not os.path.isfile(target):
            raise OSError(errno.EINVAL, "a device, pipe or socket is in the way")
        require_writable(target)
        journal.settle(target)
        open(draft, "xb").close()

    return stage(access, target, make)


def require_writable(target: str) -> None:
    """Renaming over a file asks only for the folder's permission, but the file's should count."""
    if os.path.exists(target) and not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))


def has_content(path: str) -> bool:
    """An empty file, as `mkstemp` makes, counts as no file."""
    return os.path.exists(path) and os.path.getsize(path) > 0


def refuse_own_writer(path: str) -> None:
    """No lock tells of a handle on a classic netCDF or .npy file, or of one in this process."""
    if not has_content(path):
        return
    status = os.stat(path)
    for fd in map(int, os.listdir("/dev/fd")):
        try:
            is_writer = fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
            is_writer = is_writer and os.path.samestat(os.fstat(fd), status)
        except OSError:
            continue  # closed since the listing
        if is_writer:
            raise OSError(
                errno.EBUSY,
                "this program has the file open for writing in h5py, in netCDF4 or as a memmap, "
                "and later writes through that handle would be lost; close it first",
            )


def require_room(path: str, needed: int) -> None:
    """Raise the system's own error unless the file can grow by `needed` bytes."""
    with open(path, "r+b") as file:
        end = file.seek(0, os.SEEK_END)
        try:
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), end, needed)
        finally:
            file.truncate(end)


def publish(draft: str, target: str) -> None:
    """Replace `target`. The content reaches the disk before the name, in case the power fails."""
    copy_permissions(target, draft)
    sync(draft)
    os.replace(draft, target)
    sync(os.path.dirname(target))
