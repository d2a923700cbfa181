"""NumPy's elementwise functions that are short formulas over ufuncs."""

import math

from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Operand
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.operands import as_tensor
from distkit.ops.elementwise import ufuncs
from distkit.ops.elementwise.functions import imag, where


@op(out="same_kind")
def fix(x: Operand) -> Tensor:
    """Round towards zero."""
    return ufuncs.trunc(x)


def _is_infinite(name: str, x: Tensor, infinity: float) -> Tensor:
    if x.dtype.kind == "c":
        raise TypeError(f"{name}: a {x.dtype} infinity has no sign")
    return x == infinity


@op(out="same_kind")
def isposinf(x: Operand) -> Tensor:
    """Whether each element is positive infinity."""
    return _is_infinite("isposinf", as_tensor(x), math.inf)


@op(out="same_kind")
def isneginf(x: Operand) -> Tensor:
    """Whether each element is negative infinity."""
    return _is_infinite("isneginf", as_tensor(x), -math.inf)


@op
def isreal(x: Operand) -> Tensor:
    """Whether each element's imaginary part is zero."""
    return imag(x) == 0


@op
def iscomplex(x: Operand) -> Tensor:
    """Whether each element has an imaginary part."""
    return imag(x) != 0


@op
def sinc(x: Operand) -> Tensor:
    """`sin(pi x) / (pi x)`, which is 1 at 0."""
    angle = math.pi * as_tensor(x)
    is_zero = angle == 0
    safe = where(is_zero, 1, angle)
    # The series' first terms give the derivatives at 0.
    return where(is_zero, 1 - where(is_zero, angle, 0) ** 2 / 6, ufuncs.sin(safe) / safe)
