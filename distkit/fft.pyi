"""Written by `make reference` from the declarations in ops/."""

from distkit.ops.fft.transforms import fft as fft
from distkit.ops.fft.transforms import fft2 as fft2
from distkit.ops.fft.frequencies import fftfreq as fftfreq
from distkit.ops.fft.transforms import fftn as fftn
from distkit.ops.fft.frequencies import fftshift as fftshift
from distkit.ops.fft.transforms import hfft as hfft
from distkit.ops.fft.transforms import ifft as ifft
from distkit.ops.fft.transforms import ifft2 as ifft2
from distkit.ops.fft.transforms import ifftn as ifftn
from distkit.ops.fft.frequencies import ifftshift as ifftshift
from distkit.ops.fft.transforms import ihfft as ihfft
from distkit.ops.fft.transforms import irfft as irfft
from distkit.ops.fft.transforms import irfft2 as irfft2
from distkit.ops.fft.transforms import irfftn as irfftn
from distkit.ops.fft.transforms import rfft as rfft
from distkit.ops.fft.transforms import rfft2 as rfft2
from distkit.ops.fft.frequencies import rfftfreq as rfftfreq
from distkit.ops.fft.transforms import rfftn as rfftn

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]
