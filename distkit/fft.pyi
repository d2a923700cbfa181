"""Written by `make reference` from the declarations in ops/."""

from distkit.ops.fft import fft as fft
from distkit.ops.fft import ifft as ifft
from distkit.ops.fft import irfft as irfft
from distkit.ops.fft import rfft as rfft

__all__ = [
    "fft",
    "ifft",
    "irfft",
    "rfft",
]
