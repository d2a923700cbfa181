"""As `numpy.lib`, where xarray and programs written for NumPy look for sliding windows."""

from distkit.lib import stride_tricks

__all__ = ["stride_tricks"]
