"""Every elementwise ufunc of NumPy, under its NumPy name."""

import numpy as np

from distkit.ops.elementwise.options import lift

abs = lift(np.abs)
absolute = lift(np.absolute)
acos = lift(np.acos)
acosh = lift(np.acosh)
add = lift(np.add)
arccos = lift(np.arccos)
arccosh = lift(np.arccosh)
arcsin = lift(np.arcsin)
arcsinh = lift(np.arcsinh)
arctan = lift(np.arctan)
arctan2 = lift(np.arctan2)
arctanh = lift(np.arctanh)
asin = lift(np.asin)
asinh = lift(np.asinh)
atan = lift(np.atan)
atan2 = lift(np.atan2)
atanh = lift(np.atanh)
bitwise_and = lift(np.bitwise_and)
bitwise_count = lift(np.bitwise_count)
bitwise_invert = lift(np.bitwise_invert)
bitwise_left_shift = lift(np.bitwise_left_shift)
bitwise_not = lift(np.bitwise_not)
bitwise_or = lift(np.bitwise_or)
bitwise_right_shift = lift(np.bitwise_right_shift)
bitwise_xor = lift(np.bitwise_xor)
cbrt = lift(np.cbrt)
ceil = lift(np.ceil)
conj = lift(np.conj)
conjugate = lift(np.conjugate)
copysign = lift(np.copysign)
cos = lift(np.cos)
cosh = lift(np.cosh)
deg2rad = lift(np.deg2rad)
degrees = lift(np.degrees)
divide = lift(np.divide)
divmod = lift(np.divmod)
equal = lift(np.equal)
exp = lift(np.exp)
exp2 = lift(np.exp2)
expm1 = lift(np.expm1)
fabs = lift(np.fabs)
float_power = lift(np.float_power)
floor = lift(np.floor)
floor_divide = lift(np.floor_divide)
fmax = lift(np.fmax)
fmin = lift(np.fmin)
fmod = lift(np.fmod)
frexp = lift(np.frexp)
gcd = lift(np.gcd)
greater = lift(np.greater)
greater_equal = lift(np.greater_equal)
heaviside = lift(np.heaviside)
hypot = lift(np.hypot)
invert = lift(np.invert)
isfinite = lift(np.isfinite)
isinf = lift(np.isinf)
isnan = lift(np.isnan)
lcm = lift(np.lcm)
ldexp = lift(np.ldexp)
left_shift = lift(np.left_shift)
less = lift(np.less)
less_equal = lift(np.less_equal)
log = lift(np.log)
log10 = lift(np.log10)
log1p = lift(np.log1p)
log2 = lift(np.log2)
logaddexp = lift(np.logaddexp)
logaddexp2 = lift(np.logaddexp2)
logical_and = lift(np.logical_and)
logical_not = lift(np.logical_not)
logical_or = lift(np.logical_or)
logical_xor = lift(np.logical_xor)
maximum = lift(np.maximum)
minimum = lift(np.minimum)
mod = lift(np.mod)
modf = lift(np.modf)
multiply = lift(np.multiply)
negative = lift(np.negative)
nextafter = lift(np.nextafter)
not_equal = lift(np.not_equal)
positive = lift(np.positive)
pow = lift(np.pow)
power = lift(np.power)
rad2deg = lift(np.rad2deg)
radians = lift(np.radians)
reciprocal = lift(np.reciprocal)
remainder = lift(np.remainder)
right_shift = lift(np.right_shift)
rint = lift(np.rint)
sign = lift(np.sign)
signbit = lift(np.signbit)
sin = lift(np.sin)
sinh = lift(np.sinh)
spacing = lift(np.spacing)
sqrt = lift(np.sqrt)
square = lift(np.square)
subtract = lift(np.subtract)
tan = lift(np.tan)
tanh = lift(np.tanh)
true_divide = lift(np.true_divide)
trunc = lift(np.trunc)

__all__ = [
    "abs",
    "absolute",
    "acos",
    "acosh",
    "add",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "bitwise_and",
    "bitwise_count",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "cbrt",
    "ceil",
    "conj",
    "conjugate",
    "copysign",
    "cos",
    "cosh",
    "deg2rad",
    "degrees",
    "divide",
    "divmod",
    "equal",
    "exp",
    "exp2",
    "expm1",
    "fabs",
    "float_power",
    "floor",
    "floor_divide",
    "fmax",
    "fmin",
    "fmod",
    "frexp",
    "gcd",
    "greater",
    "greater_equal",
    "heaviside",
    "hypot",
    "invert",
    "isfinite",
    "isinf",
    "isnan",
    "lcm",
    "ldexp",
    "left_shift",
    "less",
    "less_equal",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logaddexp2",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "mod",
    "modf",
    "multiply",
    "negative",
    "nextafter",
    "not_equal",
    "positive",
    "pow",
    "power",
    "rad2deg",
    "radians",
    "reciprocal",
    "remainder",
    "right_shift",
    "rint",
    "sign",
    "signbit",
    "sin",
    "sinh",
    "spacing",
    "sqrt",
    "square",
    "subtract",
    "tan",
    "tanh",
    "true_divide",
    "trunc",
]
