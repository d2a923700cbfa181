"""NumPy's ways to print an array. They take replicated tensors, since they need every value."""

from typing import Any

import numpy as np

from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.declaration import op


def _values(x: Any) -> np.ndarray:
    return np.asarray(x.detach() if type(x) is Tensor else x)


@op(check=False)
def array_str(
    x: Any, max_line_width: Any = None, precision: Any = None, suppress_small: Any = None
) -> str:
    """NumPy's `str` of a replicated tensor's values."""
    return np.array_str(_values(x), max_line_width, precision, suppress_small)


@op(check=False)
def array_repr(
    x: Any, max_line_width: Any = None, precision: Any = None, suppress_small: Any = None
) -> str:
    """NumPy's `repr` of a replicated tensor's values."""
    return np.array_repr(_values(x), max_line_width, precision, suppress_small)


@op(check=False)
def array2string(
    x: Any,
    max_line_width: Any = None,
    precision: Any = None,
    suppress_small: Any = None,
    separator: str = " ",
    prefix: str = "",
    *,
    formatter: Any = None,
    threshold: Any = None,
    edgeitems: Any = None,
    sign: Any = None,
    floatmode: Any = None,
    suffix: str = "",
) -> str:
    """A replicated tensor's values as text, with NumPy's options."""
    return np.array2string(
        *(_values(x), max_line_width, precision, suppress_small, separator, prefix),
        formatter=formatter,
        threshold=threshold,
        edgeitems=edgeitems,
        sign=sign,
        floatmode=floatmode,
        suffix=suffix,
    )
