"""The primitive under every transform: an FFT along an axis that each shard holds whole."""

from typing import Any, NamedTuple

import numpy as np

from distkit.core.devices.base import Array
from distkit.core.layout.layouts import Layout
from distkit.engine.storage.sharded import Slot
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.recording import linear_per_block
from distkit.ops.shape.joining import joined_layout

# A transform's adjoint is its inverse, with the scale of the other direction.
OPPOSITE_NORM = {None: "forward", "backward": "forward", "forward": "backward", "ortho": "ortho"}


class Step(NamedTuple):
    """A transform along one axis."""

    kind: str  # "fft", "ifft", "rfft" or "irfft"
    points: int  # the signal's length, to which the input is cropped or padded
    axis: int
    norm: str | None

    @property
    def length(self) -> int:
        return self.points // 2 + 1 if self.kind == "rfft" else self.points

    def dtype(self, given: np.dtype) -> np.dtype:
        spectrum = np.result_type(given, 1j)
        return np.finfo(spectrum).dtype if self.kind == "irfft" else spectrum


def with_axis_length(layout: Layout, axis: int, length: int) -> Layout:
    """The same shards, unless it is the split axis that changes: then balanced ones."""
    return layout if length == layout.shape[axis] else joined_layout([layout], axis, length)


def _adjoint(fft: Any, grad: Array, step: Step) -> Array:
    kind, points, axis, norm = step
    back = {"fft": fft.ifft, "ifft": fft.fft, "rfft": fft.ifft, "irfft": fft.rfft}[kind]
    result = back(grad, points, axis, OPPOSITE_NORM[norm])
    if kind == "irfft":
        # These terms also stood for their mirror images.
        result[(slice(None),) * axis + (slice(1, (points + 1) // 2),)] *= 2
    return result.real if kind == "rfft" else result


def on_lines(x: Tensor, step: Step, is_spent: bool = False) -> Tensor:
    """`step`, along an axis that is not cut. The blocks of an `x` that `is_spent` may be reused."""
    kind, points, axis, norm = step
    dtype = step.dtype(x.dtype)
    # On the tape, `forward` may run again on other blocks.
    in_place = is_spent and x._node is None and x.mesh.devices[0].kind == "cpu"
    options = {"overwrite_x": True} if in_place else {}

    def forward(slot: Slot, block: Array) -> Array:
        if not block.size:
            return slot.zeros(dtype)
        result = getattr(slot.device.fft, kind)(block, points, axis, norm, **options)
        return slot.xp.ascontiguousarray(result)

    def backward(slot: Slot, grad: Array) -> Array:
        if not grad.size:
            return slot.zeros(grad.dtype)
        full = _adjoint(slot.device.fft, grad, step)
        if full.shape == slot.shape:
            return slot.xp.ascontiguousarray(full)
        # The input was cropped or padded to the transform's length.
        result = slot.zeros(full.dtype)
        used = (slice(None),) * axis + (slice(min(slot.shape[axis], full.shape[axis])),)
        result[used] = full[used]
        return result

    layout = with_axis_length(x._data.layout, axis, step.length)
    return linear_per_block(x, layout, dtype, forward, backward)
