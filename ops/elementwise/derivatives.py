"""The gradient of every differentiable elementwise op.

Each entry has a rule per input. A rule takes the array module `xp`, the result's gradient `g`,
and whichever it names of the inputs `a`, `b`, `c` and the result `y`; only those are kept on the
tape. Complex values arrive conjugated, so a holomorphic rule reads like the real one and gives
PyTorch's convention. A rule of None means gradient zero; an op with no entry refuses an input that
needs a gradient.

On large tensors, and for a second derivative, the same rule runs on tensors, with distkit as `xp`.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from distkit.engine.tensors import Tensor

Rule = Callable[..., Any]

LN2, LN10, DEGREE = math.log(2), math.log(10), math.pi / 180


def passed_on(xp: Any, g: Any) -> Any:
    return g


def _only(xp: Any, keep: Any, g: Any) -> Any:
    """`where(keep, g, 0)` without a branch, on the bits, since `0 * inf` is not zero."""
    if g.dtype.kind == "c" or type(g) is Tensor:
        return xp.where(keep, g, 0)
    return (g.view(f"u{g.itemsize}") * keep).view(g.dtype)


def _share(xp: Any, g: Any, wins: Any, tie: Any) -> Any:
    """All of `g` to the winner, and half to each in a tie."""
    return _only(xp, wins, g) / (tie.astype("u1") + 1)


def _ratio(xp: Any, top: Any, bottom: Any) -> Any:
    """`top / bottom`, but zero at a kink where `bottom` is."""
    kink = bottom == 0
    # Dividing by zero there would make the next derivative NaN.
    return xp.where(kink, 0, top / (bottom + kink))


def _sign(xp: Any, g: Any, a: Any, y: Any) -> Any:
    # Only the part of a change that turns a complex number moves its sign.
    if a.dtype.kind != "c":
        return g * 0
    return _ratio(xp, 1j * xp.conj(y) * (g * y).imag, xp.abs(a))


def _power_base(xp: Any, g: Any, a: Any, b: Any) -> Any:
    if isinstance(b, np.floating) and b != 0:
        return g * b * (a if b == 2 else a ** (b - 1))
    return xp.where(b == 0, 0, g * b * a ** (b - (b != 0)))


_POWER = (
    _power_base,
    lambda xp, g, a, b, y: xp.where((a == 0) & (xp.real(b) >= 0), 0, g * y * xp.log(a)),
)

RULES: dict[str, tuple[Rule | None, ...]] = {
    "add": (passed_on, passed_on),
    "subtract": (passed_on, lambda xp, g: -g),
    "multiply": (lambda xp, g, b: g * b, lambda xp, g, a: g * a),
    "divide": (lambda xp, g, b: g / b, lambda xp, g, b, y: -g * y / b),
    "power": _POWER,
    "float_power": _POWER,
    "remainder": (passed_on, lambda xp, g, a, b: -g * xp.floor_divide(a, b)),
    "fmod": (passed_on, lambda xp, g, a, b, y: -g * xp.rint((a - y) / b)),
    "maximum": (
        lambda xp, g, a, b: _share(xp, g, ~(a < b), a == b),
        lambda xp, g, a, b: _share(xp, g, ~(a > b), a == b),
    ),
    "minimum": (
        lambda xp, g, a, b: _share(xp, g, ~(a > b), a == b),
        lambda xp, g, a, b: _share(xp, g, ~(a < b), a == b),
    ),
    "fmax": (
        lambda xp, g, a, b: _only(xp, (a >= b) | xp.isnan(b), g),
        lambda xp, g, a, b: _only(xp, ~((a >= b) | xp.isnan(b)), g),
    ),
    "fmin": (
        lambda xp, g, a, b: _only(xp, (a <= b) | xp.isnan(b), g),
        lambda xp, g, a, b: _only(xp, ~((a <= b) | xp.isnan(b)), g),
    ),
    "arctan2": (
        lambda xp, g, a, b: _ratio(xp, g * b, a * a + b * b),
        lambda xp, g, a, b: _ratio(xp, -g * a, a * a + b * b),
    ),
    "hypot": (
        lambda xp, g, a, y: _ratio(xp, g * a, y),
        lambda xp, g, b, y: _ratio(xp, g * b, y),
    ),
    "logaddexp": (
        lambda xp, g, a, b: g / (1 + xp.exp(b - a)),
        lambda xp, g, a, b: g / (1 + xp.exp(a - b)),
    ),
    "logaddexp2": (
        lambda xp, g, a, b: g / (1 + xp.exp2(b - a)),
        lambda xp, g, a, b: g / (1 + xp.exp2(a - b)),
    ),
    "copysign": (lambda xp, g, a, y: g * xp.sign(a) * xp.sign(y), None),
    "ldexp": (lambda xp, g, b: xp.ldexp(g, b.astype("int32")), None),
    "heaviside": (None, lambda xp, g, a: _only(xp, a == 0, g)),
    "nextafter": (passed_on, None),
    "negative": (lambda xp, g: -g,),
    "positive": (passed_on,),
    "conjugate": (lambda xp, g: xp.conj(g),),
    "absolute": (lambda xp, g, a: g * xp.conj(xp.sign(a)),),
    "fabs": (lambda xp, g, a: g * xp.sign(a),),
    "sign": (_sign,),
    "square": (lambda xp, g, a: 2 * g * a,),
    "sqrt": (lambda xp, g, y: g / (2 * y),),
    # The square root within `std`, whose gradient is 0 where all terms are equal.
    "deviation": (lambda xp, g, y: _ratio(xp, g, 2 * y),),
    "cbrt": (lambda xp, g, y: g / (3 * y * y),),
    "reciprocal": (lambda xp, g, y: -g * y * y,),
    "exp": (lambda xp, g, y: g * y,),
    "exp2": (lambda xp, g, y: g * y * LN2,),
    "expm1": (lambda xp, g, a: g * xp.exp(a),),
    "log": (lambda xp, g, a: g / a,),
    "log2": (lambda xp, g, a: g / (a * LN2),),
    "log10": (lambda xp, g, a: g / (a * LN10),),
    "log1p": (lambda xp, g, a: g / (1 + a),),
    "sin": (lambda xp, g, a: g * xp.cos(a),),
    "cos": (lambda xp, g, a: -g * xp.sin(a),),
    "tan": (lambda xp, g, y: g * (1 + y * y),),
    "arcsin": (lambda xp, g, a: g / xp.sqrt((1 - a) * (1 + a)),),
    "arccos": (lambda xp, g, a: -g / xp.sqrt((1 - a) * (1 + a)),),
    "arctan": (lambda xp, g, a: g / (1 + a * a),),
    "sinh": (lambda xp, g, a: g * xp.cosh(a),),
    "cosh": (lambda xp, g, a: g * xp.sinh(a),),
    "relu": (lambda xp, g, y: _only(xp, y > 0, g),),
    "sigmoid": (lambda xp, g, y: g * y * (1 - y),),
    "erf": (lambda xp, g, a: g * (2 / math.sqrt(math.pi)) * xp.exp(-a * a),),
    "tanh": (lambda xp, g, y: g * (1 - y * y),),
    "arcsinh": (lambda xp, g, a: g / xp.sqrt(a * a + 1),),
    "arccosh": (lambda xp, g, a: g / (xp.sqrt(a - 1) * xp.sqrt(a + 1)),),
    "arctanh": (lambda xp, g, a: g / ((1 - a) * (1 + a)),),
    "deg2rad": (lambda xp, g: g * DEGREE,),
    "radians": (lambda xp, g: g * DEGREE,),
    "rad2deg": (lambda xp, g: g / DEGREE,),
    "degrees": (lambda xp, g: g / DEGREE,),
    # Steps, which are flat wherever they have a derivative.
    **dict.fromkeys(("ceil", "floor", "rint", "round", "spacing", "trunc"), (None,)),
    "floor_divide": (None, None),
    # A ufunc with two results has an entry for each that is a float.
    "divmod[0]": (None, None),
    "modf[1]": (None,),
    "divmod[1]": (passed_on, lambda xp, g, a, b: -g * xp.floor_divide(a, b)),
    "modf[0]": (passed_on,),
    "frexp[0]": (lambda xp, g, a: xp.ldexp(g, -xp.frexp(a)[1]),),
    "where": (
        None,
        lambda xp, g, a: _only(xp, a != 0, g),
        lambda xp, g, a: _only(xp, a == 0, g),
    ),
    "clip": (
        lambda xp, g, a, b, c: _only(xp, (a >= b) & (a <= c), g),
        lambda xp, g, a, b, c: _only(xp, (a < b) & (b <= c), g),
        lambda xp, g, a, b, c: _only(xp, (a > c) | (b > c), g),
    ),
    "angle": (lambda xp, g, a: _ratio(xp, 1j * g * xp.conj(a), xp.abs(a) ** 2),),
}
