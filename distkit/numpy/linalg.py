"""The names of `numpy.linalg`."""

import numpy.linalg as _linalg

from distkit.numpy.functions import forwarding as _forwarding

__getattr__ = _forwarding(_linalg, globals())
