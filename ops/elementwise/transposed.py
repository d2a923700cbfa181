"""Elementwise ops on transposed views, in the order in which their elements lie."""

from collections.abc import Callable, Sequence
from typing import Any

from distkit.core.layout.layouts import Shape
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.memory_order import strides_of
from distkit.engine.toolkit.stages import Picked
from distkit.engine.toolkit.views import make_view
from distkit.ops.shape.axes import inverse, permuted


def _own_order(x: Tensor) -> Shape:
    """The axes, slowest first. Only the stages of a view turn blocks; a cell's `order` does not."""
    if x._view is None or x._view.cell.order is not None:
        return tuple(range(x.ndim))
    strides = strides_of(x)
    return tuple(sorted(range(x.ndim), key=lambda axis: -abs(strides[axis])))


def in_memory_order(run: Callable[..., Tensor], inputs: Sequence[Any]) -> Tensor | None:
    """`run(*inputs)`, as a transposed view; None unless all are transposed in one way.

    Writing `0.5 * x.T` in C order would miss the cache at every element.
    """
    arrays = [x for x in inputs if type(x) is Tensor and x.ndim]
    (order, shape), *others = {(_own_order(x), x.shape) for x in arrays}
    if others or order == tuple(range(len(order))) or 1 in shape or 0 in strides_of(arrays[0]):
        return None
    base = run(*[permuted(x, order) if type(x) is Tensor and x.ndim else x for x in inputs])
    back = inverse(order)
    return make_view(permuted(base, back), base, Picked(base.shape, (...,), back))
