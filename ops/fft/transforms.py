"""The transforms of `numpy.fft`: their arguments, as steps along one axis each."""

import operator
from collections.abc import Sequence
from typing import Any, Literal

from numpy.lib.array_utils import normalize_axis_index

from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Operand
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.naming import named
from distkit.engine.toolkit.operands import as_tensor, cast
from distkit.ops.fft.axes import transformed
from distkit.ops.fft.lines import OPPOSITE_NORM, Step
from distkit.ops.linalg.products import delivered
from distkit.ops.linalg.vectors import conjugated

Norm = Literal["backward", "ortho", "forward"] | None
PerAxis = Sequence[int] | None

_fft_op = op(namespace="fft")


def _check_norm(name: str, norm: Any) -> None:
    if norm not in OPPOSITE_NORM:
        raise ValueError(f"{name}: norm must be 'backward', 'ortho' or 'forward', not {norm!r}")


def _along(name: str, x: Any, lengths: Sequence[Any], axes: Sequence[int], norm: Any) -> Tensor:
    """The transform `name`. A length of None is the input's; a real axis is the last of `axes`."""
    x, last = as_tensor(x, borrow=True), name.rstrip("2n")
    _check_norm(name, norm)
    if last == "rfft" and x.dtype.kind == "c":
        raise TypeError(f"{name}: x must be real, not {x.dtype}; use {name[1:]}")
    kinds = [last.replace("r", "")] * (len(axes) - 1) + [last]
    steps = []
    for kind, length, axis in zip(kinds, lengths, axes):
        axis = normalize_axis_index(axis, x.ndim, name)
        given = 2 * (x.shape[axis] - 1) if kind == "irfft" else x.shape[axis]
        points = given if length is None else operator.index(length)
        if points < 1:
            raise ValueError(f"{name}: invalid number of points ({points})")
        steps.append(Step(kind, points, axis, norm))
    if not steps:
        return x.copy()
    # NumPy's order, which matters if an axis is named twice.
    result = transformed(x, steps if last == "irfft" else steps[::-1])
    return (
        cast(result, x.dtype)
        if last == "irfft" and x.dtype.kind == "f" and len(axes) == 1
        else result
    )


def _one_axis(
    name: str,
    x: Operand,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    out: Tensor | None = None,
) -> Tensor:
    return delivered(name, _along(name, x, [n], [axis], norm), out)


fft = _fft_op(named(_one_axis, "fft", "The discrete Fourier transform, as `np.fft.fft`."))
ifft = _fft_op(named(_one_axis, "ifft", "The inverse of `fft`."))
rfft = _fft_op(
    named(_one_axis, "rfft", "The non-negative frequencies of a real signal, as `np.fft.rfft`.")
)
irfft = _fft_op(named(_one_axis, "irfft", "The inverse of `rfft`; `n` is the signal's length."))


@_fft_op
def hfft(
    x: Operand, n: int | None = None, axis: int = -1, norm: Norm = None, out: Tensor | None = None
) -> Tensor:
    """The real spectrum of a Hermitian signal, from the signal's first half."""
    _check_norm("hfft", norm)
    return delivered(
        "hfft", _along("irfft", conjugated(as_tensor(x)), [n], [axis], OPPOSITE_NORM[norm]), out
    )


@_fft_op
def ihfft(
    x: Operand, n: int | None = None, axis: int = -1, norm: Norm = None, out: Tensor | None = None
) -> Tensor:
    """The inverse of `hfft`."""
    _check_norm("ihfft", norm)
    return delivered("ihfft", conjugated(_along("rfft", x, [n], [axis], OPPOSITE_NORM[norm])), out)


def _any_axes(
    name: str,
    x: Operand,
    s: PerAxis = None,
    axes: PerAxis = None,
    norm: Norm = None,
    out: Tensor | None = None,
) -> Tensor:
    x = as_tensor(x, borrow=True)
    axes = range(-(x.ndim if s is None else len(s)), 0) if axes is None else axes
    if s is not None and len(s) != len(axes):
        raise ValueError(f"{name}: s={s} and axes={axes} have different lengths")
    lengths = (
        [None] * len(axes) if s is None else [x.shape[a] if n == -1 else n for n, a in zip(s, axes)]
    )
    return delivered(name, _along(name, x, lengths, axes, norm), out)


fftn = _fft_op(
    named(
        _any_axes,
        "fftn",
        "`fft` along `axes`, or all of them, which are first cropped or padded to the lengths `s`.",
    )
)
ifftn = _fft_op(named(_any_axes, "ifftn", "The inverse of `fftn`."))
rfftn = _fft_op(
    named(
        _any_axes,
        "rfftn",
        "`fftn` of real numbers, with only the non-negative frequencies on the last of `axes`.",
    )
)
irfftn = _fft_op(named(_any_axes, "irfftn", "The inverse of `rfftn`; `s` is the signal's shape."))


def _two_axes(
    name: str,
    x: Operand,
    s: PerAxis = None,
    axes: PerAxis = (-2, -1),
    norm: Norm = None,
    out: Tensor | None = None,
) -> Tensor:
    return _any_axes(name, x, s, axes, norm, out)


fft2 = _fft_op(named(_two_axes, "fft2", "`fftn` along the last two axes."))
ifft2 = _fft_op(named(_two_axes, "ifft2", "`ifftn` along the last two axes."))
rfft2 = _fft_op(named(_two_axes, "rfft2", "`rfftn` along the last two axes."))
irfft2 = _fft_op(named(_two_axes, "irfft2", "`irfftn` along the last two axes."))
