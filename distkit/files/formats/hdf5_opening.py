"""Opening an HDF5 file that other processes, or this program itself, may have open."""

import contextlib
import errno
import os
import time
from collections.abc import Iterator
from typing import Any

from distkit.files.extras import needed

_PATIENCE, _PAUSE = 10.0, 0.002  # seconds


def library() -> Any:
    return needed("h5py", "HDF5")


@contextlib.contextmanager
def damage_reported() -> Iterator[None]:
    """h5py gives a damaged file's errors the type of whichever step met the damage."""
    try:
        yield
    except (OSError, RuntimeError, KeyError, TypeError) as error:
        if getattr(error, "errno", None):
            raise
        raise ValueError(f"HDF5 cannot use the file: {error}") from None


def opened(path: str, mode: str) -> Any:
    """HDF5 locks a file while it is open, but cannot wait for another's lock."""
    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        with contextlib.suppress(BlockingIOError):
            return library().File(path, mode)
        time.sleep(_PAUSE)
    raise BlockingIOError(
        errno.EAGAIN,
        f"another program, rank or library has kept the file open for {_PATIENCE:g} s; "
        "close it there",
    )


def refuse_own_writer(path: str) -> None:
    """HDF5's lock does not stop a second opening within the process that holds it."""
    h5py = library()
    # A dataset or group keeps its file open after the file's own object is gone.
    kinds = h5py.h5f.OBJ_FILE | h5py.h5f.OBJ_GROUP | h5py.h5f.OBJ_DATASET
    for file in map(h5py.h5i.get_file_id, h5py.h5f.get_obj_ids(types=kinds)):
        if file.get_intent() & h5py.h5f.ACC_RDWR and _is_at(file, path):
            raise OSError(
                errno.EBUSY,
                "this program has the file open for writing in h5py, and later writes through "
                "that handle would be lost; close it first",
            )


def _is_at(file: Any, path: str) -> bool:
    """By descriptor where there is one, since a name may be relative to an earlier folder."""
    is_plain = file.get_access_plist().get_driver() == library().h5fd.SEC2
    try:
        return os.path.samefile(file.get_vfd_handle() if is_plain else file.name, path)
    except OSError:
        return False
