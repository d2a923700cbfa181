"""The names of `numpy.random`. The streams are distkit's, and not NumPy's: see docs/random.md."""

from typing import Any as _Any

import numpy.random as _random

from distkit.numpy.random.generators import DefaultState as _DefaultState
from distkit.numpy.random.generators import Generator as Generator
from distkit.numpy.random.generators import RandomState as RandomState
from distkit.numpy.random.generators import default_rng as default_rng

__all__ = list(_random.__all__)
_default = _DefaultState()


def __getattr__(name: str) -> _Any:
    """`rand`, `seed` and the other functions; and NumPy's own classes, which serve as seeds."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_default if hasattr(RandomState, name) else _random, name)


def __dir__() -> list[str]:
    return __all__
