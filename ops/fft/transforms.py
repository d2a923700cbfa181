"""The transforms of `numpy.fft`: their arguments, as steps along one axis each."""

import operator
from collections.abc import Sequence
from typing import Any, Literal

from numpy.lib.array_utils import normalize_axis_index

from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Operand
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.operands import as_tensor, cast
from distkit.engine.toolkit.results import delivered
from distkit.ops.fft.axes import transformed
from distkit.ops.fft.lines import OPPOSITE_NORM, Step
from distkit.ops.linalg.vectors import conjugated

Norm = Literal["backward", "ortho", "forward"] | None
PerAxis = Sequence[int] | None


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


def _over(name: str, x: Any, s: PerAxis, axes: PerAxis, norm: Any, out: Tensor | None) -> Tensor:
    x = as_tensor(x, borrow=True)
    axes = range(-(x.ndim if s is None else len(s)), 0) if axes is None else axes
    if s is not None and len(s) != len(axes):
        raise ValueError(f"{name}: s={s} and axes={axes} have different lengths")
    lengths = (
        [None] * len(axes) if s is None else [x.shape[a] if n == -1 else n for n, a in zip(s, axes)]
    )
    return delivered(name, _along(name, x, lengths, axes, norm), out)


@op(namespace="fft")
def fft(
    x: Operand, n: int | None = None, axis: int = -1, norm: Norm = None, out: Tensor | None = None
) -> Tensor:
    """The discrete Fourier transform, as `np.fft.fft`."""
    return delivered("fft", _along("fft", x, [n], [axis], norm), out)


@op(namespace="fft")
def ifft(
    x: Operand, n: int | None = None, axis: int = -1, norm: Norm = None, out: Tensor | None = None
) -> Tensor:
    """The inverse of `fft`."""
    return delivered("ifft", _along("ifft", x, [n], [axis], norm), out)


@op(namespace="fft")
def rfft(
    x: Operand, n: int | None = None, axis: int = -1, norm: Norm = None, out: Tensor | None = None
) -> Tensor:
    """The non-negative frequencies of a real signal, as `np.fft.rfft`."""
    return delivered("rfft", _along("rfft", x, [n], [axis], norm), out)


@op(namespace="fft")
def irfft(
    x: Operand, n: int | None = None, axis: int = -1, norm: Norm = None, out: Tensor | None = None
) -> Tensor:
    """The inverse of `rfft`; `n` is the signal's length."""
    return delivered("irfft", _along("irfft", x, [n], [axis], norm), out)


@op(namespace="fft")
def hfft(
    x: Operand, n: int | None = None, axis: int = -1, norm: Norm = None, out: Tensor | None = None
) -> Tensor:
    """The real spectrum of a Hermitian signal, from the signal's first half."""
    _check_norm("hfft", norm)
    return delivered(
        "hfft", _along("irfft", conjugated(as_tensor(x)), [n], [axis], OPPOSITE_NORM[norm]), out
    )


@op(namespace="fft")
def ihfft(
    x: Operand, n: int | None = None, axis: int = -1, norm: Norm = None, out: Tensor | None = None
) -> Tensor:
    """The inverse of `hfft`."""
    _check_norm("ihfft", norm)
    return delivered("ihfft", conjugated(_along("rfft", x, [n], [axis], OPPOSITE_NORM[norm])), out)


@op(namespace="fft")
def fftn(
    x: Operand,
    s: PerAxis = None,
    axes: PerAxis = None,
    norm: Norm = None,
    out: Tensor | None = None,
) -> Tensor:
    """`fft` along `axes`, or all of them, which are first cropped or padded to the lengths `s`."""
    return _over("fftn", x, s, axes, norm, out)


@op(namespace="fft")
def ifftn(
    x: Operand,
    s: PerAxis = None,
    axes: PerAxis = None,
    norm: Norm = None,
    out: Tensor | None = None,
) -> Tensor:
    """The inverse of `fftn`."""
    return _over("ifftn", x, s, axes, norm, out)


@op(namespace="fft")
def rfftn(
    x: Operand,
    s: PerAxis = None,
    axes: PerAxis = None,
    norm: Norm = None,
    out: Tensor | None = None,
) -> Tensor:
    """`fftn` of real numbers, with only the non-negative frequencies on the last of `axes`."""
    return _over("rfftn", x, s, axes, norm, out)


@op(namespace="fft")
def irfftn(
    x: Operand,
    s: PerAxis = None,
    axes: PerAxis = None,
    norm: Norm = None,
    out: Tensor | None = None,
) -> Tensor:
    """The inverse of `rfftn`; `s` is the signal's shape."""
    return _over("irfftn", x, s, axes, norm, out)


@op(namespace="fft")
def fft2(
    x: Operand,
    s: PerAxis = None,
    axes: PerAxis = (-2, -1),
    norm: Norm = None,
    out: Tensor | None = None,
) -> Tensor:
    """`fftn` along the last two axes."""
    return _over("fft2", x, s, axes, norm, out)


@op(namespace="fft")
def ifft2(
    x: Operand,
    s: PerAxis = None,
    axes: PerAxis = (-2, -1),
    norm: Norm = None,
    out: Tensor | None = None,
) -> Tensor:
    """`ifftn` along the last two axes."""
    return _over("ifft2", x, s, axes, norm, out)


@op(namespace="fft")
def rfft2(
    x: Operand,
    s: PerAxis = None,
    axes: PerAxis = (-2, -1),
    norm: Norm = None,
    out: Tensor | None = None,
) -> Tensor:
    """`rfftn` along the last two axes."""
    return _over("rfft2", x, s, axes, norm, out)


@op(namespace="fft")
def irfft2(
    x: Operand,
    s: PerAxis = None,
    axes: PerAxis = (-2, -1),
    norm: Norm = None,
    out: Tensor | None = None,
) -> Tensor:
    """`irfftn` along the last two axes."""
    return _over("irfft2", x, s, axes, norm, out)
