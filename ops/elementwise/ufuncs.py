"""Every elementwise ufunc of NumPy, under its NumPy names."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Casting, DType, Operand
from distkit.engine.toolkit.declaration import op
from distkit.ops.elementwise.options import lift, ufunc_repeat

F = TypeVar("F", bound=Callable[..., Any])


# The ufuncs' signatures and docstrings. `lift` gives the bodies.


def _unary(
    x: Operand,
    /,
    out: Any = None,
    *,
    where: Any = True,
    dtype: DType = None,
    casting: Casting = "same_kind",
) -> Tensor:
    """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    raise NotImplementedError


def _binary(
    x1: Operand,
    x2: Operand,
    /,
    out: Any = None,
    *,
    where: Any = True,
    dtype: DType = None,
    casting: Casting = "same_kind",
) -> Tensor:
    """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    raise NotImplementedError


def _unary_pair(
    x: Operand,
    /,
    *outs: Any,
    out: Any = None,
    where: Any = True,
    dtype: DType = None,
    casting: Casting = "same_kind",
) -> tuple[Tensor, Tensor]:
    """NumPy's ufunc of the same name, which has two results."""
    raise NotImplementedError


def _binary_pair(
    x1: Operand,
    x2: Operand,
    /,
    *outs: Any,
    out: Any = None,
    where: Any = True,
    dtype: DType = None,
    casting: Casting = "same_kind",
) -> tuple[Tensor, Tensor]:
    """The quotient and the remainder."""
    raise NotImplementedError


def _declare(ufunc: np.ufunc, like: F, *aliases: str) -> F:
    function: Any = lift(ufunc)
    function.__module__, function.__doc__ = __name__, like.__doc__
    function.__wrapped__ = like  # where `inspect` looks for the signature
    # `x.equal` is PyTorch's, which gives one bool, and `x.conj()` may be `x`.
    methods = () if ufunc in (np.equal, np.conjugate) else (ufunc.__name__, *aliases)
    planner = functools.partial(ufunc_repeat, ufunc)
    declared: F = op(method=methods, aliases=aliases, planner=planner)(function)
    return declared


absolute = _declare(np.absolute, _unary, "abs")
add = _declare(np.add, _binary)
arccos = _declare(np.arccos, _unary, "acos")
arccosh = _declare(np.arccosh, _unary, "acosh")
arcsin = _declare(np.arcsin, _unary, "asin")
arcsinh = _declare(np.arcsinh, _unary, "asinh")
arctan = _declare(np.arctan, _unary, "atan")
arctan2 = _declare(np.arctan2, _binary, "atan2")
arctanh = _declare(np.arctanh, _unary, "atanh")
bitwise_and = _declare(np.bitwise_and, _binary)
bitwise_count = _declare(np.bitwise_count, _unary)
bitwise_or = _declare(np.bitwise_or, _binary)
bitwise_xor = _declare(np.bitwise_xor, _binary)
cbrt = _declare(np.cbrt, _unary)
ceil = _declare(np.ceil, _unary)
conjugate = _declare(np.conjugate, _unary, "conj")
copysign = _declare(np.copysign, _binary)
cos = _declare(np.cos, _unary)
cosh = _declare(np.cosh, _unary)
deg2rad = _declare(np.deg2rad, _unary)
degrees = _declare(np.degrees, _unary)
divide = _declare(np.divide, _binary, "true_divide")
divmod = _declare(np.divmod, _binary_pair)
equal = _declare(np.equal, _binary)
exp = _declare(np.exp, _unary)
exp2 = _declare(np.exp2, _unary)
expm1 = _declare(np.expm1, _unary)
fabs = _declare(np.fabs, _unary)
float_power = _declare(np.float_power, _binary)
floor = _declare(np.floor, _unary)
floor_divide = _declare(np.floor_divide, _binary)
fmax = _declare(np.fmax, _binary)
fmin = _declare(np.fmin, _binary)
fmod = _declare(np.fmod, _binary)
frexp = _declare(np.frexp, _unary_pair)
gcd = _declare(np.gcd, _binary)
greater = _declare(np.greater, _binary)
greater_equal = _declare(np.greater_equal, _binary)
heaviside = _declare(np.heaviside, _binary)
hypot = _declare(np.hypot, _binary)
invert = _declare(np.invert, _unary, "bitwise_invert", "bitwise_not")
isfinite = _declare(np.isfinite, _unary)
isinf = _declare(np.isinf, _unary)
isnan = _declare(np.isnan, _unary)
lcm = _declare(np.lcm, _binary)
ldexp = _declare(np.ldexp, _binary)
left_shift = _declare(np.left_shift, _binary, "bitwise_left_shift")
less = _declare(np.less, _binary)
less_equal = _declare(np.less_equal, _binary)
log = _declare(np.log, _unary)
log10 = _declare(np.log10, _unary)
log1p = _declare(np.log1p, _unary)
log2 = _declare(np.log2, _unary)
logaddexp = _declare(np.logaddexp, _binary)
logaddexp2 = _declare(np.logaddexp2, _binary)
logical_and = _declare(np.logical_and, _binary)
logical_not = _declare(np.logical_not, _unary)
logical_or = _declare(np.logical_or, _binary)
logical_xor = _declare(np.logical_xor, _binary)
maximum = _declare(np.maximum, _binary)
minimum = _declare(np.minimum, _binary)
modf = _declare(np.modf, _unary_pair)
multiply = _declare(np.multiply, _binary)
negative = _declare(np.negative, _unary)
nextafter = _declare(np.nextafter, _binary)
not_equal = _declare(np.not_equal, _binary)
positive = _declare(np.positive, _unary)
power = _declare(np.power, _binary, "pow")
rad2deg = _declare(np.rad2deg, _unary)
radians = _declare(np.radians, _unary)
reciprocal = _declare(np.reciprocal, _unary)
remainder = _declare(np.remainder, _binary, "mod")
right_shift = _declare(np.right_shift, _binary, "bitwise_right_shift")
rint = _declare(np.rint, _unary)
sign = _declare(np.sign, _unary)
signbit = _declare(np.signbit, _unary)
sin = _declare(np.sin, _unary)
sinh = _declare(np.sinh, _unary)
spacing = _declare(np.spacing, _unary)
sqrt = _declare(np.sqrt, _unary)
square = _declare(np.square, _unary)
subtract = _declare(np.subtract, _binary)
tan = _declare(np.tan, _unary)
tanh = _declare(np.tanh, _unary)
trunc = _declare(np.trunc, _unary)
