"""Data-parallel arrays with gradients, on NumPy, mpi4py and CuPy.

The names in `__all__` and the submodules in `_NAMESPACES` are public. The rest is private.
"""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

from distkit.core.transports.process.environment import detect_launch, guards_on_import

__version__ = "0.2.0"
__array_api_version__ = "2025.12"

# The public submodules.
_NAMESPACES = (
    "fft",
    "lib",
    "linalg",
    "numpy",
    "special",
    "torch",
    "xarray",
    "ndimage",
    "signal",
    "sparse",
)

if TYPE_CHECKING:
    from distkit import ndimage as ndimage
    from distkit import numpy as numpy
    from distkit import signal as signal
    from distkit import sparse as sparse
    from distkit import torch as torch
    from distkit import xarray as xarray
    from distkit.api import *  # noqa: F403
    from distkit.api import __all__ as __all__
    from distkit.constants import *  # noqa: F403
    from distkit.declared import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        """Load the library on first use; the command line lives here too, and needs none of it."""
        is_private = name.startswith("_") and name not in ("__all__", "__array_namespace_info__")
        if name in _NAMESPACES:
            return importlib.import_module(f"distkit.{name}")
        if not is_private and not importlib.util.find_spec(f"distkit.{name}"):
            api = importlib.import_module("distkit.api")
            globals().update({public: getattr(api, public) for public in api.__all__})
            globals().update(api.UNLISTED)
            globals()["__all__"] = api.__all__
        if name not in globals():
            raise AttributeError(f"module 'distkit' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return __getattr__("__all__")


if detect_launch() and guards_on_import():
    importlib.import_module("distkit.core.transports.process.exits").guard_launched_rank()
