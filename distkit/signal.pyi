"""Written by `make reference` from the declarations in ops/."""

from distkit.ops.images.signal import convolve as convolve
from distkit.ops.images.signal import correlate as correlate
from distkit.ops.images.signal import fftconvolve as fftconvolve

__all__ = [
    "convolve",
    "correlate",
    "fftconvolve",
]
