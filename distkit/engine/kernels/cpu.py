"""Choosing the CPU path (see dispatch.h) that the C extensions run."""

import functools
import os
import warnings

import numpy as np

from . import _random

OVERRIDE = "DISTKIT_CPU_KERNEL"


@functools.cache
def cpu_kernel() -> str:
    """Return the path in use: "avx512", "avx2" or "portable". All give the same bits.

    It is the fastest that this processor runs, unless `DISTKIT_CPU_KERNEL` names another.
    """
    paths = _random.paths()
    wanted = os.environ.get(OVERRIDE) or paths[0]
    if wanted not in paths:
        raise ValueError(
            f"{OVERRIDE}={wanted!r} is not a path that this processor can run; "
            f"choose from {', '.join(paths)}, or unset it"
        )
    return next(path for path in paths[paths.index(wanted) :] if _is_sound(path))


def _is_sound(path: str) -> bool:
    """The user's compiler built this path, perhaps for a processor that no test has run on."""
    if _sample(path) == _sample("portable"):
        return True
    warnings.warn(
        f"distkit's {path} kernels give other bits than the portable ones, so a slower path is "
        "used; please report this with your compiler and processor",
        RuntimeWarning,
        stacklevel=2,
    )
    return False


def _sample(path: str) -> bytes:
    """Values of every kind, enough for whole batches, vector tails and a counter's carry."""
    out = np.zeros((8, 1171), np.uint64)
    stream, box = (0x0123456789ABCDEF, 0xFEDCBA9876543210), (2**34 - 100, 1171, 1200)
    reals = (_random.normal32, _random.normal64, _random.uniform32, _random.uniform64)
    for row, fill in zip(out, reals):
        fill(path, row, *stream, *box, 1.7, 0.3, -0.1, 1.9)
    _random.bits(path, out[4], *stream, *box)
    _random.integers(path, out[5], *stream, *box, 5, 3 * 2**62, 8)
    _random.permutation(path, out[6], *stream, 10**10, 0)
    _random.exponential64(path, out[7], *stream, *box)
    return out.tobytes()
