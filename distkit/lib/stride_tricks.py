"""As `numpy.lib.stride_tricks`."""

from distkit.declared import sliding_window_view

__all__ = ["sliding_window_view"]
