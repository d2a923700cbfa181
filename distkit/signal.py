"""Convolutions in n dimensions, as in `scipy.signal`."""

from distkit.engine.toolkit.catalog import namespace as _namespace

globals().update(_namespace("signal"))
__all__ = list(_namespace("signal"))
