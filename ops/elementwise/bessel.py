"""`i0`, the modified Bessel function of order 0."""

import numpy as np

from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Operand
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.operands import as_tensor, cast
from distkit.engine.toolkit.views import as_array
from distkit.ops.elementwise import ufuncs
from distkit.ops.elementwise.functions import select

# From here on the asymptotic series reaches double precision, and up to here the power series.
_FAR, _NEAR_TERMS, _FAR_TERMS = 20.0, 36, 26


@op
def i0(x: Operand) -> Tensor:
    """The modified Bessel function of the first kind and order 0."""
    x = as_tensor(x)
    if x.dtype.kind == "c":
        raise TypeError("i0 is not supported for complex values")
    wide = cast(x, np.dtype(float))
    is_far = abs(wide) > _FAR
    small, large = select(is_far, 0.0, wide), select(is_far, abs(wide), _FAR)
    square, inverse = small * small / 4, 1 / (8 * large)
    near, far = 1 + square / _NEAR_TERMS**2, 1 + inverse * ((2 * _FAR_TERMS - 1) ** 2 / _FAR_TERMS)
    for k in range(_NEAR_TERMS - 1, 0, -1):
        near = 1 + near * square / k**2
    for k in range(_FAR_TERMS - 1, 0, -1):
        far = 1 + far * inverse * ((2 * k - 1) ** 2 / k)
    result = select(is_far, ufuncs.exp(large) * (far / ufuncs.sqrt(2 * np.pi * large)), near)
    return as_array(result if x.dtype.kind in "biu" else cast(result, x.dtype))
