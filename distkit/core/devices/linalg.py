"""A GPU's `xp.linalg`: cuSOLVER, with NumPy's errors and its answers for empty arrays."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from distkit.core.devices.arrays import is_gpu_array

# Not every CUDA that CuPy supports has a solver for these.
_ON_THE_HOST = ("eig", "eigvals")
# These answer for a singular matrix, which cuSOLVER reports as a failure.
_NEVER_FAIL = ("det", "slogdet")


class Linalg:
    def __init__(self, cupy: Any) -> None:
        self.cupy = cupy
        self.errstate = importlib.import_module("cupyx").errstate

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            if name in _ON_THE_HOST or any(is_gpu_array(a) and not a.size for a in args):
                return self._on_the_host(name, args)
            # Unless it is asked to, CuPy does not wait to hear that a matrix was singular.
            with self.errstate(linalg="ignore" if name in _NEVER_FAIL else "raise"):
                return getattr(self.cupy.linalg, name)(*args)

        return call

    def _on_the_host(self, name: str, args: tuple[Any, ...]) -> Any:
        found = getattr(np.linalg, name)(*(a.get() if is_gpu_array(a) else a for a in args))
        is_several = isinstance(found, tuple)
        return tuple(map(self.cupy.asarray, found)) if is_several else self.cupy.asarray(found)
