"""The order in which NumPy would lay out a tensor's axes in memory.

Shards are stored as distkit likes. The order only decides what NumPy's decides: which reshapes are
views, what `flags` say, and how `order="K"` and `"A"` read.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distkit.core.layout.layouts import Shape
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.recording import snapshot
from distkit.engine.toolkit.stages import is_dense
from distkit.engine.toolkit.views import shared, strides_of


def checked_order(op: str, order: Any, allowed: str = "CFAK") -> str:
    if not isinstance(order, str) or order.upper() not in tuple(allowed):
        raise ValueError(f"{op}: order must be one of {', '.join(allowed)}, not {order!r}")
    return order.upper()


def is_contiguous(x: Tensor, order: str) -> bool:
    """Whether NumPy would have the elements in C or Fortran ("F") order, without gaps."""
    way = -1 if order == "F" else 1
    return x.size < 2 or is_dense(x.shape[::way], strides_of(x)[::way])


def either_order(x: Any) -> str:
    """What `order="A"` means for `x`."""
    is_fortran = (is_turned(x) or isinstance(x, np.ndarray)) and x.flags.fnc
    return "F" if is_fortran else "C"


def slowest_first(strides: Sequence[int]) -> Shape:
    return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])))


def laid_out(result: Tensor, axes: Shape) -> Tensor:
    """Give the new tensor `result`, which shares its values with no other, this order of axes."""
    is_turned = axes != tuple(range(result.ndim))
    if is_turned or (result._view is not None and result.ndim):
        result._data, result._node, result._view = result._data, result._node, None
    if is_turned:
        shared(result, axes)
    return result


def in_order(result: Tensor, order: str, source: Any = None) -> Tensor:
    """`result` in C or Fortran order. If it shares its values with `source`, that takes a copy."""
    if is_contiguous(result, order):
        return result
    if result is source or share_cell(result, source):
        result = snapshot(result)
    return laid_out(result, tuple(range(result.ndim))[:: -1 if order == "F" else 1])


def share_cell(a: Any, b: Any) -> bool:
    views: list[Any] = [getattr(x, "_view", None) for x in (a, b)]
    return None not in views and views[0].cell is views[1].cell


def is_turned(x: Any) -> bool:
    return type(x) is Tensor and x._view is not None and x._view.is_turned


def miniature(x: Tensor) -> np.ndarray:
    """A small array with the strides of `x`, from which NumPy can tell a result's order."""
    strides = [abs(stride) for stride in strides_of(x)]
    ranks = sorted(set(strides) - {0})
    steps = [stride and 2 ** ranks.index(stride) for stride in strides]
    memory = np.zeros(sum(steps) + 1, bool)
    return np.lib.stride_tricks.as_strided(memory, [min(n, 2) for n in x.shape], steps)


def reading_order(x: Tensor) -> Shape:
    """The axes as `order="K"` runs through them, by NumPy's iterator."""
    return (
        slowest_first(np.nditer([miniature(x), None]).operands[-1].strides)
        if x.size
        else (tuple(range(x.ndim)))
    )


def like_model(result: Tensor, model: np.ndarray) -> Tensor:
    """Lay out the new `result` as the array `model` lies."""
    is_telling = result.size and result.ndim == model.ndim > 1 and not model.flags.c_contiguous
    return laid_out(result, slowest_first(model.strides)) if is_telling else result
