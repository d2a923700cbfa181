"""Holds BLAS to one thread, since its rounding depends on how many it uses."""

import functools
import sys
from typing import Any


@functools.lru_cache(maxsize=1)
def _libraries(_modules_loaded: int) -> list[Any]:
    """Scanning takes a millisecond, so it is repeated only when an import may have added one."""
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def lapack(name: str, dtype: Any) -> Any:
    """A routine that NumPy does not offer. Ask before `SingleThreaded`: SciPy has its own BLAS."""
    from scipy.linalg import get_lapack_funcs

    return get_lapack_funcs(name, dtype=dtype)


class SingleThreaded:
    """Within the block every loaded BLAS uses one thread; the user's setting returns after it."""

    def __enter__(self) -> None:
        self.changed = []
        for library in _libraries(len(sys.modules)):
            if (count := library.get_num_threads()) != 1:
                self.changed.append((library, count))
                library.set_num_threads(1)

    def __exit__(self, *_: Any) -> None:
        for library, count in self.changed:
            library.set_num_threads(count)
