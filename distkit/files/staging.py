"""Building a file out of sight, and putting it in place in one step."""

import contextlib
import errno
import os
import secrets
import stat
from collections.abc import Callable

from distkit.files import leftovers
from distkit.files.access import Access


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
        open(draft, "xb").close()

    return stage(access, target, make)


def require_writable(target: str) -> None:
    """Renaming over a file asks only for the folder's permission, but the file's should count."""
    if os.path.exists(target) and not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))


def has_content(path: str) -> bool:
    """An empty file, as `mkstemp` makes, counts as no file."""
    return os.path.exists(path) and os.path.getsize(path) > 0


def sync(path: str) -> None:
    """Wait until a file's content, or a folder's entries, are on the disk."""
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    except OSError as error:
        # Not every file system can sync a folder.
        if error.errno != errno.EINVAL:
            raise
    finally:
        os.close(fd)


def copy_permissions(old: str, new: str) -> None:
    """Give `new` the group, owner and mode of `old`, as far as this user may."""
    with contextlib.suppress(FileNotFoundError):
        before = os.stat(old)
        with contextlib.suppress(OSError):
            os.chown(new, -1, before.st_gid)
            os.chown(new, before.st_uid, -1)
        with contextlib.suppress(PermissionError):
            os.chmod(new, stat.S_IMODE(before.st_mode))


def publish(draft: str, target: str) -> None:
    """Replace `target`. The content reaches the disk before the name, in case the power fails."""
    copy_permissions(target, draft)
    sync(draft)
    os.replace(draft, target)
    sync(os.path.dirname(target))
