"""Elementwise ops that are not ufuncs: choosing, clipping, rounding, and a number's parts."""

import functools
import operator
import warnings
from typing import Any

import numpy as np

from distkit.core.devices.base import Array
from distkit.core.layout.layouts import Shape
from distkit.engine.fusion.maps import chained
from distkit.engine.storage.sharded import Kernel, Slot, compute, converted, copied
from distkit.engine.storage.stream_views import tilewise
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Casting, DType, Operand, checked_dtype
from distkit.engine.toolkit.broadcasting import spread
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.memory_order import copy_of
from distkit.engine.toolkit.operands import as_tensor, as_tensors
from distkit.engine.toolkit.recording import linear_per_block, record, snapshot, unchanged
from distkit.engine.toolkit.repeats import Run
from distkit.engine.toolkit.stages import Picked, ReadOnly, Stage, replace_value
from distkit.engine.toolkit.views import as_array, is_scalar, viewed
from distkit.ops.elementwise.applying import (
    Elementwise,
    apply,
    from_function,
    from_ufunc,
    repeat_for,
)
from distkit.ops.elementwise.writing import apply_into

_WHERE = from_function("where", lambda xp, condition, x, y: xp.where(condition, x, y), np.where)
_CLIP = Elementwise(
    "clip",
    lambda xp, out, x, low, high: xp.clip(x, low, high, out=out),
    fused=np._core.umath.clip,  # type: ignore[attr-defined]
)
_ANGLE = from_function("angle", lambda xp, z: xp.angle(z))


def select(condition: Any, x: Any, y: Any) -> Tensor:
    return apply(_WHERE, condition, x, y)


def _where_repeat(*args: Any, **named: Any) -> Run | None:
    """A result with no axes must be made an array, which the op does."""
    has_axes = any(type(x) is Tensor and x.ndim for x in args)
    return repeat_for(_WHERE, args) if len(args) == 3 and has_axes and not named else None


@op(planner=_where_repeat)
def where(condition: Operand, x: Operand = None, y: Operand = None) -> Tensor:
    """`x` where `condition` holds and `y` elsewhere. With neither, `nonzero(condition)`."""
    if x is None or y is None:
        if x is not y:
            raise ValueError("where: either both or neither of x and y should be given")
        return as_tensor(condition).nonzero()  # type: ignore[return-value]
    return as_array(select(condition, x, y))


@op(method=True)
def clip(
    x: Operand,
    a_min: Operand = None,
    a_max: Operand = None,
    out: Any = None,
    *,
    min: Operand = None,
    max: Operand = None,
) -> Tensor:
    """Limit `x` to the bounds, which broadcast; None is no bound. On one, `x` has the gradient."""
    if (a_min is not None and min is not None) or (a_max is not None and max is not None):
        raise ValueError("clip: give each bound once, as a_min and a_max or as min and max")
    low, high = (a_min if min is None else min), (a_max if max is None else max)
    x = as_tensors(x, *(bound for bound in (low, high) if type(bound) is Tensor))[0]
    least, most = extremes(x.dtype)
    bounds = least if low is None else low, most if high is None else high
    return apply(_CLIP, x, *bounds) if out is None else apply_into(_CLIP, out, x, *bounds)


def extremes(dtype: np.dtype) -> tuple[Any, Any]:
    """The least and the greatest value of `dtype`."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    if dtype.kind == "c":
        return complex(-np.inf, -np.inf), complex(np.inf, np.inf)
    return (False, True) if dtype.kind == "b" else (-np.inf, np.inf)


@functools.cache
def _rounding(decimals: int) -> Elementwise:
    return from_function("round", lambda xp, x: xp.round(x, decimals))


@op(method=True, aliases=["around"], out="same_kind")
def round(x: Operand, decimals: int = 0) -> Tensor:
    """Round to `decimals` places, halves to even."""
    if type(x) is Tensor and x.dtype.kind == "f" and not operator.index(decimals):
        return apply(from_ufunc(np.rint), x)  # which can wait in a chain
    # NumPy multiplies by ten `decimals` times, though its scale is infinite long before 400.
    return apply(_rounding(int(np.clip(operator.index(decimals), -400, 400))), x)


@functools.lru_cache(maxsize=64)
def _closeness(rtol: float, atol: float, equal_nan: bool) -> Elementwise:
    return from_function("isclose", lambda xp, a, b: xp.isclose(a, b, rtol, atol, equal_nan))


@op
def isclose(
    a: Operand, b: Operand, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`, element by element. All four broadcast."""
    if type(rtol) in (int, float) and type(atol) in (int, float):
        return apply(_closeness(float(rtol), float(atol), bool(equal_nan)), a, b)
    # Other tolerances have a shape and a dtype of their own. Python's numbers promote nothing.
    given = a, b, rtol, atol
    x, y, relative, least = (
        value if type(value) in (int, float, complex) else tensor.detach()
        for value, tensor in zip(given, as_tensors(*given))
    )
    x, y = (as_tensor(x) if type(y) is not Tensor else x), y * 1.0
    with np.errstate(invalid="ignore"):
        is_close = (abs(x - y) <= least + relative * abs(y)) & np.isfinite(y) | (x == y)
    return is_close | ((x != x) & (y != y)) if equal_nan else is_close


@op
def angle(z: Operand, deg: bool = False) -> Tensor:
    """The argument of a complex number, in radians, or in degrees if `deg`."""
    radians = apply(_ANGLE, z)
    return radians * (180 / np.pi) if deg else radians


class _Component(Stage):
    """The real or the imaginary part of a complex array, as a view."""

    __slots__ = ("is_real",)

    def __init__(self, is_real: bool) -> None:
        self.is_real = is_real

    def read(self, x: Tensor) -> Tensor:
        return real(x) if self.is_real else imag(x)

    def write(self, x: Tensor, value: Tensor) -> None:
        value = spread(value, x._data.layout)
        replace_value(x, from_parts(value, imag(x)) if self.is_real else from_parts(real(x), value))

    def strides(self, before: Shape) -> Shape:
        return tuple(2 * stride for stride in before)


def from_parts(first: Tensor, second: Tensor) -> Tensor:
    """The complex tensor with this real and this imaginary part, which have one layout."""
    data, dtype = first._data, np.result_type(first.dtype, np.complex64)
    both = compute(data.mesh, data.layout, dtype, _joined, data, second._data)
    return record(both, (first, real), (second, imag))


def _joined(slot: Slot, first: Array, second: Array) -> Array:
    """Arithmetic would spread an infinity of one part to the other."""
    z = slot.empty(np.result_type(first.dtype, np.complex64))
    z.real[...], z.imag[...] = first, second
    return z


def _part(z: Tensor, forward: Kernel, backward: Kernel) -> Tensor:
    """xarray looks at both parts of every result, which must not load a stream."""
    dtype = np.empty(0, z.dtype).real.dtype
    if z._node is None and z._data.is_streamed:
        return Tensor(tilewise(z._data, dtype, forward))
    return linear_per_block(z, z._data.layout, dtype, forward, backward)


@op(view=True)
def real(x: Operand) -> Tensor:
    """The real part."""
    z = as_tensor(x)
    part = _part(z, lambda _, a: a.real, lambda _, g: g)
    stage = _Component(True) if z.dtype.kind == "c" else Picked(z.shape, (...,))
    return part if is_scalar(z) else viewed(part, x, stage)


@op(view=True)
def imag(x: Operand) -> Tensor:
    """The imaginary part; zeros for a real tensor."""
    z = as_tensor(x)
    part = _part(z, lambda _, a: a.imag, lambda _, g: 1j * g)
    zeros = ReadOnly("the imaginary part of a real tensor", imag, tuple)
    stage = _Component(False) if z.dtype.kind == "c" else zeros
    return part if is_scalar(z) else viewed(part, x, stage)


@op(method=True, view=True, order="K")
def astype(
    x: Operand, dtype: DType, *, casting: Casting = "unsafe", copy: bool = True, device: Any = None
) -> Tensor:
    """`x` as `dtype`. With `copy=False`, a tensor that has that dtype gives a view."""
    x, dtype = as_tensor(x), checked_dtype(dtype)
    if casting != "unsafe" and not np.can_cast(x.dtype, dtype, casting):
        raise TypeError(f"astype: cannot cast {x.dtype} to {dtype} by rule {casting!r}")
    x = x if device is None else x.to_device(device)
    if x.dtype.kind == "c" and dtype.kind in "fiu":
        text = "Casting complex values to real discards the imaginary part"
        warnings.warn(text, np.exceptions.ComplexWarning, stacklevel=3)
    if dtype == x.dtype and not copy:
        return snapshot(x) if is_scalar(x) else viewed(snapshot(x), x, Picked(x.shape, (...,)))
    return copy_of(_converted(x, dtype), x)


def _converted(x: Tensor, dtype: np.dtype) -> Tensor:
    data = x._data
    is_streamed = data.is_streamed
    may_wait = is_streamed or dtype != x.dtype
    later = chained(np.astype, data.layout, dtype, data) if may_wait else None
    if later is None and is_streamed:
        later = tilewise(data, dtype, converted, dtype)
    return record(later or copied(data, dtype), (x, unchanged))


@op(order="K")
def copy(x: Operand) -> Tensor:
    """A copy, through which gradients flow. It can be written to, even if `x` is a scalar."""
    x = as_tensor(x)
    return as_array(astype(x, x.dtype))
