"""Fourier transforms, as in `numpy.fft`."""

from distkit.engine.toolkit.catalog import namespace as _namespace

globals().update(_namespace("fft"))
__all__ = list(_namespace("fft"))
