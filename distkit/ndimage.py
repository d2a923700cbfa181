"""Filters, objects and their measurements, as in `scipy.ndimage`."""

from distkit.engine.toolkit.catalog import namespace as _namespace

globals().update(_namespace("ndimage"))
__all__ = list(_namespace("ndimage"))
