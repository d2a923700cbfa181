"""Giving a new version of a file the same readers and writers as the old one."""

import contextlib
import errno
import os
import stat

# These vouch for the old content, and the system drops or renews them after any write.
_OF_THE_CONTENT = {"security.capability", "security.ima", "security.evm"}


def copy_permissions(old: str | os.PathLike[str], new: str | os.PathLike[str]) -> None:
    """Give `new` the group, owner, mode, ACL and other extended attributes of `old`, if any."""
    try:
        before = os.stat(old)
    except FileNotFoundError:
        return
    with contextlib.suppress(OSError):
        os.chown(new, -1, before.st_gid)
        os.chown(new, before.st_uid, -1)
    _copy_attributes(old, new)
    mode = stat.S_IMODE(before.st_mode)
    if os.stat(new).st_gid != before.st_gid:
        # This user may not hand the file to the old group, and the new one must gain nothing.
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    with contextlib.suppress(PermissionError):  # file systems without modes, such as FAT
        os.chmod(new, mode)


def _attribute_names(path: str | os.PathLike[str]) -> set[str]:
    try:
        return set(os.listxattr(path)) - _OF_THE_CONTENT if hasattr(os, "listxattr") else set()
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return set()


def _copy_attributes(old: str | os.PathLike[str], new: str | os.PathLike[str]) -> None:
    wanted, present = _attribute_names(old), _attribute_names(new)
    # An ACL that `new` has inherited from its folder would let others in.
    for name in present - wanted:
        if name.startswith("system.posix_acl"):
            os.removexattr(new, name)
    # The ACL comes after `user.*`, since it may take away the right to set those.
    for name in sorted(wanted, reverse=True):
        value = os.getxattr(old, name)
        try:
            if name not in present or os.getxattr(new, name) != value:
                os.setxattr(new, name, value)
        except OSError as error:
            reason = f"its extended attribute {name} cannot be kept: {error.strerror}"
            raise OSError(error.errno, reason) from None
