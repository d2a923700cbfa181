"""`clip_global_norm`."""

import math
import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from distkit.core.devices.arrays import is_array
from distkit.core.devices.base import Array
from distkit.core.devices.dtypes import INEXACT
from distkit.core.interrupts import Uninterrupted
from distkit.core.profiling.recorder import timed
from distkit.engine.storage.sharded import Slot
from distkit.engine.storage.terms import settle_all
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.calls import note
from distkit.engine.toolkit.operands import mesh_of
from distkit.engine.toolkit.recording import needs_grad
from distkit.engine.toolkit.views import counted_once
from distkit.engine.toolkit.writing import check_writable
from distkit.ops.reductions.reducing import reduction
from distkit.training.buffers import Buffer, buffer_of
from distkit.training.sharing import apart, sharing, write_back

_OP = "clip_global_norm"
_FLOAT64 = np.dtype(np.float64)
# A sum of squares outside these bounds may have overflowed or lost its terms. It is taken again
# with the values in units of _UNIT or 1 / _UNIT, in which any float64 that matters has a square.
_SMALLEST, _LARGEST, _UNIT = 2.0**-900, 2.0**1000, 2.0**600


@timed
def clip_global_norm(tensors: Any, max_norm: float, check_isfinite: bool = True) -> float:
    """Scale `tensors` in place so that their joint 2-norm is at most `max_norm`; return the norm.

    They are tensors, such as `w.grad`, or plain arrays, and are multiplied by
    `min(1, max_norm / (norm + 1e-8))`. What is listed twice, or lies in two overlapping arrays, is
    counted and scaled once.

    Args:
        check_isfinite: NaN or an infinity among the values raises ValueError. With False the norm
            is returned, for the caller to skip the step. Either way nothing is scaled.
    """
    single = type(tensors) is Tensor or is_array(tensors) or hasattr(tensors, "__dlpack__")
    own, buffers = _operands([tensors] if single else list(tensors), max_norm)
    norm, unit = _norm(counted_once(own), buffers)
    if math.isfinite(norm):
        _scale(own, buffers, _factors(float(max_norm), norm, unit))
    elif check_isfinite:
        raise ValueError(
            f"{_OP}: the values include {'NaN' if math.isnan(norm) else 'an infinity'}, so they "
            "cannot be clipped. To skip such a step, pass check_isfinite=False and test the norm "
            "that is returned."
        )
    return norm * unit


def _operands(values: list[Any], max_norm: float) -> tuple[list[Tensor], list[Buffer]]:
    tensors = list({id(x): x for x in values if type(x) is Tensor}.values())
    mesh = mesh_of(tensors)
    if any(x.split is not None for x in tensors):
        note(mesh, _OP, tensors=tensors, max_norm=max_norm)
    buffers = [buffer_of(_OP, x, mesh) for x in values if type(x) is not Tensor]
    if not max_norm >= 0:
        raise ValueError(f"{_OP}: max_norm={max_norm} cannot be negative")
    for dtype in [x.dtype for x in tensors] + [buffer.array.dtype for buffer in buffers]:
        if dtype.kind not in INEXACT:
            raise TypeError(f"{_OP}: cannot scale dtype {dtype} in place")
    for x in tensors:
        check_writable(_OP, x)
    if needs_grad(*tensors):
        raise RuntimeError(
            f"{_OP}: a tensor needs a gradient, which would miss how the scale depends on it. "
            "Clip its detach().copy(), or compute the scale with ops such as dk.linalg.norm."
        )
    return tensors, buffers


def _norm(tensors: list[Tensor], buffers: list[Buffer]) -> tuple[float, float]:
    """The norm as a number and its unit, since it can exceed the largest float."""
    # Apart, because plain arrays may differ between ranks, and all must repeat a collective.
    groups = [
        _in_range(partial(_tensor_squares, tensors)),
        _in_range(partial(_plain_squares, buffers)),
    ]
    unit = max(own for _, own in groups)
    squares = [square * (own / unit) * (own / unit) for group, own in groups for square in group]
    return math.sqrt(sum(squares)), unit


def _in_range(squares_in: Callable[[float], list[float]]) -> tuple[list[float], float]:
    """Each array's sum of squares, and a unit in which float64 holds their total."""
    squares = squares_in(1.0)
    total = sum(squares)
    unit = _UNIT if total > _LARGEST else 1 / _UNIT if total < _SMALLEST else 1.0
    return squares if unit == 1 else squares_in(unit), unit


def _factors(max_norm: float, norm: float, unit: float) -> list[float]:
    """What to multiply by, one after the other: two factors if one would underflow."""
    if unit < 1:
        norm, unit = norm * unit, 1.0
    divisor = norm + 1e-8 / unit
    scale = max_norm / divisor / unit
    if scale < sys.float_info.min:
        return [math.sqrt(max_norm) / math.sqrt(divisor) / math.sqrt(unit)] * 2
    return [scale] if scale < 1 else []


def _scale(tensors: list[Tensor], buffers: list[Buffer], factors: list[float]) -> None:
    separate = apart(buffers) if factors else buffers
    cells = Counter(filter(None, map(_cell, tensors)))
    with Uninterrupted():
        # As a Python float, a factor would be rounded to each array's dtype, perhaps to zero.
        for factor in map(np.float64, factors):
            # Tensors that may overlap are all read before any is written.
            scaled = [(x, x * factor) for x in tensors if cells[_cell(x)] > 1]
            for x in tensors:
                if cells[_cell(x)] < 2:
                    x *= factor
            for x, values in scaled:
                x[...] = values
            for array, device in separate:
                device.call(array.__imul__, factor)
        write_back(buffers, separate)


def _cell(x: Tensor) -> Any:
    return x._view and x._view.cell


def _squares(xp: Any, array: Array, unit: float) -> Any:
    """In float64: the gradients that need clipping are the ones whose squares overflow."""
    parts = (array.real, array.imag) if array.dtype.kind == "c" else (array,)
    with np.errstate(all="ignore"):
        scaled = parts if unit == 1 else (part.astype(_FLOAT64) / unit for part in parts)
        return sum(xp.square(part, dtype=_FLOAT64).sum() for part in scaled)


def _plain_squares(buffers: list[Buffer], unit: float) -> list[float]:
    """Shared memory is zeroed once counted, which works for any overlap, and then restored."""
    kept = {i: buffers[i].device.clone(buffers[i].array) for i in sharing(buffers)}
    squares = []
    with Uninterrupted():
        try:
            for position, (array, device) in enumerate(buffers):
                squares.append(float(device.call(_squares, device.xp, array, unit)))
                if position in kept:
                    device.call(array.fill, 0)
        finally:
            for position, values in kept.items():
                buffers[position].device.copy(buffers[position].array, values)
    return squares


def _tensor_squares(tensors: list[Tensor], unit: float) -> list[float]:
    def kernel(slot: Slot, block: Array) -> Array:
        return _squares(slot.xp, block, unit)

    sums = [reduction(x, None, False).local(_FLOAT64, kernel, x._data) for x in tensors]
    whole = [total for total in sums if not total.layout.is_terms]
    settled = settle_all([total for total in sums if total.layout.is_terms])
    return [float(total.blocks[0]) for total in whole + settled]
