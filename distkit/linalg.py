"""Linear algebra, as in `numpy.linalg` and the Array API's extension."""

from numpy.linalg import LinAlgError as LinAlgError

from distkit.engine.toolkit.catalog import namespace as _namespace

globals().update(_namespace("linalg"))
__all__ = list(_namespace("linalg"))
