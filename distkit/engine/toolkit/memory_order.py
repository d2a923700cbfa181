"""The order in which NumPy would lay out a tensor's axes in memory.

Shards are stored as distkit likes. The order only decides what NumPy's decides: which reshapes are
views, what `flags` say, and how `order="K"` and `"A"` read.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from distkit.core.layout.layouts import Layout, Shape
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.recording import snapshot
from distkit.engine.toolkit.stages import dense_strides, is_dense
from distkit.engine.toolkit.views import as_array, shared


def strides_of(x: Tensor) -> Shape:
    """Those that NumPy would have given it, in elements. They say what can be a view."""
    return dense_strides(x.shape) if x._view is None else x._view.strides()


def ordered_like(result: Tensor, operands: Sequence[Any]) -> Tensor:
    """NumPy lays out an elementwise result as its operands lie, which decides later views."""
    tensors = [x for x in operands if type(x) is Tensor]
    order = _common_order(result._data.layout, *[(x.shape, strides_of(x)) for x in tensors])
    if order is not None:
        shared(result, order)
    return result


def copy_of(result: Tensor, x: Tensor) -> Tensor:
    """For a result that NumPy makes as `x` is: a scalar or an array, with its order of axes."""
    if x._view is None:
        return result
    is_turned = x._view.is_turned and x.shape == result.shape
    return as_array(ordered_like(result, [x]) if is_turned else result)


@functools.lru_cache(maxsize=256)
def _common_order(layout: Layout, *operands: tuple[Shape, Shape]) -> Shape | None:
    """NumPy's iterator is asked, with arrays that are never read."""
    if layout.ndim < 2 or not layout.size:
        return None
    byte, strided = np.zeros(1, bool), np.lib.stride_tricks.as_strided
    models = [strided(byte, np.minimum(shape, 2), strides) for shape, strides in operands]
    shape = tuple(min(length, 2) for length in layout.shape)
    strides = np.nditer([*models, None], itershape=shape).operands[-1].strides
    order = tuple(sorted(range(layout.ndim), key=lambda axis: -strides[axis]))
    return None if order == tuple(range(layout.ndim)) else order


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
