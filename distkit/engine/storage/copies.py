"""Comparing the copies of a file that hosts hold on their own disks."""

import contextlib
import os
from collections.abc import Callable
from typing import Any

from distkit.core.errors import MismatchError
from distkit.core.mesh import Mesh


class CopiesDifferError(MismatchError):
    """Unlike other mismatches, this one leaves the ranks in step."""


def identity(path: Any) -> tuple[int, ...] | None:
    """Equal for ranks that see one file, and not for copies. None for a URL.

    The device's number is left out, since each host gives a shared file system its own.
    """
    with contextlib.suppress(OSError):
        status = os.stat(path)
        times = status.st_mtime_ns, status.st_ctime_ns
        return os.statvfs(path).f_fsid, status.st_ino, status.st_size, *times
    return None


def require_equal(mesh: Mesh, what: str, found: list[str | None]) -> None:
    """`found` has each rank's description of its copy, or None if it left that to another."""
    for rank, text in enumerate(found):
        if text not in (None, found[0]):
            ranks = mesh.transport.members
            raise CopiesDifferError(
                f"{what} is not the same file on every rank: rank {ranks[0]} finds {found[0]}, "
                f"and rank {ranks[rank]} finds {text}; copy it again, or use a shared folder"
            )


def require_true_copies(
    mesh: Mesh,
    what: str,
    path: Any,
    digest: Callable[[], str],
    everywhere: Callable[[Callable[[], Any]], list[Any]],
) -> None:
    """Collective. Where there are several copies of `path`, one rank hashes each."""
    identities = everywhere(lambda: identity(path) if path else None)
    if len(set(identities)) > 1:
        is_first = identities.index(identities[mesh.rank]) == mesh.rank
        found = everywhere(lambda: f"values with digest {digest()}" if is_first else None)
        require_equal(mesh, what, found)
