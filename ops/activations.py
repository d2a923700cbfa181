"""The functions between a neural network's layers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from distkit.core.devices import gpus
from distkit.core.devices.base import Array
from distkit.core.devices.dtypes import INEXACT
from distkit.engine.storage.sharded import accumulator
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Ints, Operand
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.operands import as_tensor, cast
from distkit.ops.elementwise import ufuncs
from distkit.ops.elementwise.applying import Elementwise, apply, from_function
from distkit.ops.reductions import extrema, sums


def _special(xp: Any) -> Any:
    if xp is not np:
        return gpus.special_functions()
    import scipy.special  # slow to import, and few programs need it

    return scipy.special


def _rectify(xp: Any, out: Array, x: Array) -> Array:
    return xp.maximum(x, x.dtype.type(0), out=out)


_RELU = Elementwise("relu", _rectify)
_SIGMOID = from_function("sigmoid", lambda xp, x: _special(xp).expit(x))
_ERF = from_function("erf", lambda xp, x: _special(xp).erf(x))


def _real(name: str, x: Any) -> Tensor:
    tensor = as_tensor(x)
    if tensor.dtype.kind == "c":
        raise TypeError(f"{name}: x must be real, not {tensor.dtype}")
    return tensor


def _in_floats(name: str, x: Any, fn: Callable[[Tensor], Tensor]) -> Tensor:
    """`fn` in at least single precision. Whole numbers give float64."""
    tensor = _real(name, x)
    dtype = tensor.dtype if tensor.dtype.kind in INEXACT else np.dtype(np.float64)
    return cast(fn(cast(tensor, accumulator(dtype))), dtype)


@op
def relu(x: Operand) -> Tensor:
    """`maximum(x, 0)`, but with a gradient of 0 at 0, as in PyTorch."""
    return apply(_RELU, _real("relu", x))


@op
def sigmoid(x: Operand) -> Tensor:
    """`1 / (1 + exp(-x))`, without overflow."""
    return _in_floats("sigmoid", x, lambda x: apply(_SIGMOID, x))


@op
def erf(x: Operand) -> Tensor:
    """The error function. GELU is `x * (1 + erf(x / 2**0.5)) / 2`."""
    return _in_floats("erf", x, lambda x: apply(_ERF, x))


def _from_peak(x: Tensor, axis: Ints | None) -> Tensor:
    """The shift changes neither the result nor the gradient, and keeps `exp` from overflowing."""
    return x - extrema.max(x.detach(), axis, keepdims=True) if x.size else x


@op
def softmax(x: Operand, axis: Ints | None = -1) -> Tensor:
    """`exp(x)` divided by its sum over `axis`, without overflow. `-inf` gives 0, as for a mask."""

    def shares(x: Tensor) -> Tensor:
        powers = ufuncs.exp(_from_peak(x, axis))
        return powers / sums.sum(powers, axis, keepdims=True)

    with np.errstate(under="ignore"):
        return _in_floats("softmax", x, shares)


@op
def log_softmax(x: Operand, axis: Ints | None = -1) -> Tensor:
    """`log(softmax(x, axis))`, which stays finite where `softmax` rounds to 0."""

    def logarithms(x: Tensor) -> Tensor:
        shifted = _from_peak(x, axis)
        return shifted - ufuncs.log(sums.sum(ufuncs.exp(shifted), axis, keepdims=True))

    with np.errstate(under="ignore", divide="ignore"):
        return _in_floats("log_softmax", x, logarithms)
