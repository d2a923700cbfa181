import numpy as _np

from cupy._array import launch as _launch
from cupy._machine import Violation as _Violation


def fft(a, n=None, axis=-1, norm=None):
    return _launch(_np.fft.fft, a, n, axis, norm)


def ifft(a, n=None, axis=-1, norm=None):
    return _launch(_np.fft.ifft, a, n, axis, norm)


def rfft(a, n=None, axis=-1, norm=None):
    return _launch(_np.fft.rfft, a, n, axis, norm)


def irfft(a, n=None, axis=-1, norm=None):
    terms = _np.moveaxis(a._a, axis, 0).imag
    if terms[0].any() or (n % 2 == 0 and terms[n // 2 : n // 2 + 1].any()):
        raise _Violation("cuFFT's result is undefined for a spectrum that no real signal has")
    return _launch(_np.fft.irfft, a, n, axis, norm)
