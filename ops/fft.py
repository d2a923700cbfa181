"""Fourier transforms along any axis but the split one."""

import operator
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distkit.devices.base import Array
from distkit.layout.layouts import with_length
from distkit.ops.core.arguments import Operand
from distkit.ops.core.declaration import op
from distkit.ops.core.operands import as_tensor
from distkit.ops.core.recording import linear_per_block
from distkit.storage.sharded import Slot
from distkit.tensors import Tensor

Norm = Literal["backward", "ortho", "forward"]

# A transform's adjoint is its inverse, with the scale of the forward direction.
_ADJOINT_NORM = {None: "forward", "backward": "forward", "forward": "backward", "ortho": "ortho"}

Adjoint = Callable[[Any, Array, int, int, str], Array]


def _irfft_adjoint(xp: Any, grad: Array, n: int, axis: int, norm: str) -> Array:
    spectrum = xp.fft.rfft(grad, n, axis, norm)
    # These terms also stood for their mirror images.
    spectrum[(slice(None),) * axis + (slice(1, (n + 1) // 2),)] *= 2
    return spectrum


_ADJOINTS: dict[str, Adjoint] = {
    "fft": lambda xp, *args: xp.fft.ifft(*args),
    "ifft": lambda xp, *args: xp.fft.fft(*args),
    "rfft": lambda xp, *args: xp.fft.ifft(*args).real,
    "irfft": _irfft_adjoint,
}


def _transform(name: str, x: Any, n: int | None, axis: int, norm: str | None) -> Tensor:
    x = as_tensor(x, borrow=True)
    axis = normalize_axis_index(axis, x.ndim, name)
    if axis == x.split:
        raise ValueError(
            f"{name}: axis {axis} is the split axis. Re-split along another with "
            "split_data(x, batch_axis=...), cut a signal into frames with unfold, or gather it."
        )
    # NumPy checks the dtype and the norm, and gives the result's dtype.
    dtype = getattr(np.fft, name)(np.ones(2, x.dtype), norm=norm).dtype
    given = x.shape[axis]
    points = (2 * (given - 1) if name == "irfft" else given) if n is None else operator.index(n)
    if points < 1:
        raise ValueError(f"{name}: invalid number of points ({points})")
    shape = with_length(x.shape, axis, points // 2 + 1 if name == "rfft" else points)

    def forward(slot: Slot, block: Array) -> Array:
        if not block.size:
            return slot.zeros(dtype)
        return slot.xp.ascontiguousarray(getattr(slot.xp.fft, name)(block, points, axis, norm))

    def backward(slot: Slot, grad: Array) -> Array:
        if not grad.size:
            return slot.zeros(grad.dtype)
        full = _ADJOINTS[name](slot.xp, grad, points, axis, _ADJOINT_NORM[norm])
        # The input was cropped or padded to the transform's length.
        result, used = (
            slot.zeros(full.dtype),
            (slice(None),) * axis + (slice(min(given, full.shape[axis])),),
        )
        result[used] = full[used]
        return result

    return linear_per_block(x, x._data.layout.reshaped(shape, x.split), dtype, forward, backward)


@op(namespace="fft")
def fft(x: Operand, n: int | None = None, axis: int = -1, norm: Norm | None = None) -> Tensor:
    """The discrete Fourier transform, as `np.fft.fft`."""
    return _transform("fft", x, n, axis, norm)


@op(namespace="fft")
def ifft(x: Operand, n: int | None = None, axis: int = -1, norm: Norm | None = None) -> Tensor:
    """The inverse of `fft`."""
    return _transform("ifft", x, n, axis, norm)


@op(namespace="fft")
def rfft(x: Operand, n: int | None = None, axis: int = -1, norm: Norm | None = None) -> Tensor:
    """The non-negative frequencies of a real signal, as `np.fft.rfft`."""
    return _transform("rfft", x, n, axis, norm)


@op(namespace="fft")
def irfft(x: Operand, n: int | None = None, axis: int = -1, norm: Norm | None = None) -> Tensor:
    """The inverse of `rfft`; `n` is the signal's length."""
    return _transform("irfft", x, n, axis, norm)
