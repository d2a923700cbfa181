"""Checks on the files that a job names, made before any rank starts."""

import os
from pathlib import Path

from distkit.launch.errors import LaunchError, nearest, shown

MAX_FILE_BYTES = 1 << 20


def require_existing(path: Path, role: str) -> None:
    """Raise unless `path` can be read, suggesting a neighbour with a similar name."""
    if os.access(path, os.R_OK):
        return
    if os.path.exists(path):
        raise LaunchError(f"{role}: no permission to read {path}")
    neighbours = os.listdir(path.parent) if _listable(path.parent) else []
    match = nearest(path.name, (name for name in neighbours if name != path.name))
    hint = f"; did you mean {shown(match)}?" if match else ""
    raise LaunchError(f"{role}: {path} does not exist{hint}")


def _listable(folder: Path) -> bool:
    return os.path.isdir(folder) and os.access(folder, os.R_OK)


def read_text(path: Path, role: str) -> str:
    """The text of a small UTF-8 file, with or without a byte-order mark."""
    require_existing(path, role)
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise LaunchError(f"{path}: too large: the limit for a {role} is 1 MiB")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise LaunchError(f"{role}: cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise LaunchError(f"{path}: line {line} is not UTF-8; save the file as UTF-8") from None


def require_writable_folder(folder: Path, role: str) -> None:
    """Raise unless files can be made in `folder`, or in it once it has been created."""
    import tempfile

    existing = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    try:
        # Permission bits say nothing of read-only mounts, quotas or root; an attempt does.
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        reason = "it is a file, not a folder" if existing.is_file() else error.strerror
        raise LaunchError(f"{role}: cannot write in {existing}: {reason}") from None
