"""Holds BLAS to one thread, since its rounding depends on how many it uses."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from typing import Any


@functools.lru_cache(maxsize=1)
def _libraries(_modules_loaded: int) -> list[Any]:
    """Scanning takes a millisecond, so it is repeated only when an import may have added one."""
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


@contextlib.contextmanager
def single_threaded() -> Iterator[None]:
    """Within the block every loaded BLAS uses one thread; the user's setting returns after it."""
    counts = [(library, library.get_num_threads()) for library in _libraries(len(sys.modules))]
    changed = [(library, count) for library, count in counts if count != 1]
    for library, _ in changed:
        library.set_num_threads(1)
    try:
        yield
    finally:
        for library, count in changed:
            library.set_num_threads(count)
