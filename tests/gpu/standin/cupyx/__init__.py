import contextlib as _contextlib
import contextvars as _contextvars
import math as _math

import numpy as _np
from cupy import _machine

_linalg_errors = _contextvars.ContextVar("linalg", default="ignore")


@_contextlib.contextmanager
def errstate(*, linalg=None):
    token = _linalg_errors.set(linalg)
    try:
        yield
    finally:
        _linalg_errors.reset(token)


def empty_pinned(shape, dtype=float):
    _machine.current_lane()  # pinning needs a context
    count = _math.prod(shape) if _np.iterable(shape) else shape
    owner = _machine.Pinned(count * _np.dtype(dtype).itemsize, _np.uint8)
    return _np.ndarray(shape, dtype, owner)
