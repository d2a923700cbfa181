"""What a rank tells `distkit launch`, which decides by it whether to start the job again."""

import contextlib
import re
import sys
from pathlib import Path
from typing import Any


def _link() -> Any:
    """Made by launch/supervision/rank.py at the start; None under any other launcher."""
    return getattr(sys.modules.get("_distkit_keeper"), "link", None)


def tell(event: str) -> None:
    if link := _link():
        link.tell(event)


def tell_shared_memory() -> None:
    """A killed MPICH leaves its files behind, and restart after restart would fill /dev/shm."""
    if link := _link():
        with contextlib.suppress(OSError):
            found = re.findall(rb"/dev/shm/mpich_shm_\w+", Path("/proc/self/maps").read_bytes())
            link.tell("mapped", paths=sorted({path.decode() for path in found}))


def tell_failure(error: BaseException) -> None:
    if link := _link():
        link.tell_failure(error, 1)
