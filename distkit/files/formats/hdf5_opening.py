"""Opening an HDF5 file that other processes, or this program itself, may have open."""

import contextlib
import errno
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from distkit.files.extras import needed

T = TypeVar("T")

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
    return patiently(lambda: library().File(path, mode))


def patiently(take_lock: Callable[[], T]) -> T:
    """HDF5 locks a file while it is open, but cannot wait for another's lock."""
    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        with contextlib.suppress(BlockingIOError):
            return take_lock()
        time.sleep(_PAUSE)
    raise BlockingIOError(
        errno.EAGAIN,
        f"another program, rank or library has kept the file open for {_PATIENCE:g} s; "
        "close it there",
    )
