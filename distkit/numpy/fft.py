"""The names of `numpy.fft`."""

import numpy.fft as _fft

from distkit.numpy.functions import forwarding as _forwarding

__getattr__ = _forwarding(_fft, globals())
