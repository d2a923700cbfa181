"""SciPy's special functions, shard by shard and on the host, with no gradient.

SciPy looks here when it meets a tensor, as it does to turn a statistic into a p-value.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from distkit.core.devices.arrays import is_array, to_host
from distkit.declared import broadcast_arrays, map_shards

# Where these are missing SciPy composes them from ops, so that they have gradients.
_COMPOSED = ("rel_entr", "xlogy")


@functools.cache
def __getattr__(name: str) -> Callable[..., Any]:
    from scipy import special  # slow to import

    found = None if name.startswith("_") or name in _COMPOSED else getattr(special, name, None)
    # With its Array API switched on, SciPy wraps each ufunc.
    ufunc = getattr(found, "__wrapped__", found)
    if not isinstance(ufunc, np.ufunc) or ufunc.nout != 1 or ufunc.signature:
        raise AttributeError(f"distkit.special has SciPy's ufuncs of one result, and not {name!r}")

    def on_shards(*shards: Any) -> Any:
        return np.asarray(ufunc(*(to_host(a) if is_array(a) else a for a in shards)))

    def function(*operands: Any) -> Any:
        # Python's numbers stay as they are, so that they do not promote the rest.
        is_number = [type(x) in (int, float, complex) for x in operands]
        wide = broadcast_arrays(*operands)
        given = (x if n else w for n, x, w in zip(is_number, operands, wide))
        return map_shards(on_shards, *given, per_shard=True)  # a ufunc needs no trial

    function.__name__ = name
    return function
