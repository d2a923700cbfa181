"""`clip_global_norm`."""

import math
from typing import Any

import numpy as np

from distkit.devices.arrays import is_array
from distkit.devices.base import Array
from distkit.devices.dtypes import INEXACT
from distkit.errors import warn
from distkit.interrupts import Uninterrupted
from distkit.ops.core.calls import note
from distkit.ops.core.operands import mesh_of
from distkit.ops.core.writing import check_writable
from distkit.ops.reductions.reducing import reduction
from distkit.profiling.recorder import timed
from distkit.storage.terms import settle_all
from distkit.tensors import Tensor
from distkit.training.buffers import Buffer, buffer_of
from distkit.training.sharing import apart, sharing, write_back

_FLOAT64 = np.dtype(np.float64)


@timed
def clip_global_norm(tensors: Any, max_norm: float, check_isfinite: bool = True) -> float:
    """Scale `tensors` in place so that their joint 2-norm is at most `max_norm`; return the norm.

    They are tensors, such as `w.grad`, or plain arrays, and are multiplied by
    `min(1, max_norm / (norm + 1e-8))`. A norm that is not finite changes nothing, and with
    `check_isfinite` gives a warning. What is listed twice, or lies in two overlapping arrays, is
    counted and scaled once.
    """
    single = type(tensors) is Tensor or is_array(tensors) or hasattr(tensors, "__dlpack__")
    return _clip([tensors] if single else list(tensors), max_norm, check_isfinite)


def _clip(values: list[Any], max_norm: float, check_isfinite: bool) -> float:
    op = "clip_global_norm"
    tensors = list({id(x): x for x in values if type(x) is Tensor}.values())
    mesh = mesh_of(tensors)
    if any(x.split is not None for x in tensors):
        note(mesh, op, tensors=tensors, max_norm=max_norm)
    buffers = [buffer_of(op, x, mesh) for x in values if type(x) is not Tensor]
    if not max_norm >= 0:
        raise ValueError(f"{op}: max_norm={max_norm} cannot be negative")
    for x in (*tensors, *(buffer.array for buffer in buffers)):
        if x.dtype.kind not in INEXACT:
            raise TypeError(f"{op}: cannot scale dtype {x.dtype} in place")
    for x in tensors:
        check_writable(op, x)
    norm = math.sqrt(sum(_tensor_squares(tensors) + _plain_squares(buffers)))
    if not math.isfinite(norm):
        if check_isfinite:
            warn(f"{op}: the norm is {norm}, so nothing was scaled", RuntimeWarning)
    elif (scale := np.float64(max_norm) / (norm + 1e-8)) < 1:
        # As a Python float, the scale would be rounded to each array's dtype, perhaps to zero.
        separate = apart(buffers)
        with Uninterrupted():
            for x in tensors:
                x *= scale
            for array, device in separate:
                device.call(array.__imul__, scale)
            write_back(op, buffers, separate)
    return norm


def _squares(xp: Any, array: Array) -> Array:
    """In float64: the gradients that need clipping are the ones whose squares overflow."""
    parts = (array.real, array.imag) if array.dtype.kind == "c" else (array,)
    with np.errstate(all="ignore"):
        return sum(xp.square(part, dtype=_FLOAT64).sum() for part in parts)


def _plain_squares(buffers: list[Buffer]) -> list[float]:
    """Shared memory is zeroed once counted, which works for any overlap, and then restored."""
    kept = {i: buffers[i].device.clone(buffers[i].array) for i in sharing(buffers)}
    squares = []
    with Uninterrupted():
        try:
            for position, (array, device) in enumerate(buffers):
                squares.append(float(device.call(_squares, device.xp, array)))
                if position in kept:
                    device.call(array.fill, 0)
        finally:
            for position, values in kept.items():
                buffers[position].device.copy(buffers[position].array, values)
    return squares


def _tensor_squares(tensors: list[Tensor]) -> list[float]:
    sums = [
        reduction(x, None, False).local(_FLOAT64, lambda slot, a: _squares(slot.xp, a), x._data)
        for x in tensors
    ]
    whole = [total for total in sums if not total.layout.is_terms]
    settled = settle_all([total for total in sums if total.layout.is_terms])
    return [float(total.blocks[0]) for total in whole + settled]
