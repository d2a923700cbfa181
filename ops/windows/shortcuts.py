"""Gradients that skip a tensor of windows, and go straight to what the windows view.

The windows' own gradient would be as large as the windows expanded. So an op that can give it as
a `Formula` has it overlap-added part by part.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from distkit.devices.base import Array
from distkit.layout.layouts import Layout
from distkit.ops.core.recording import Edge, gradient_form
from distkit.ops.kernels.window import Window
from distkit.ops.windows.sums import Formula, overlap_add
from distkit.storage.sharded import Sharded, Slot, compute, fixed_blas
from distkit.tape import Node
from distkit.tensors import Tensor


class Shortcut(NamedTuple):
    """From windows to their source. Transposed by `order`, they have their own axes last."""

    source: Node
    layout: Layout
    windows: list[Window]
    order: tuple[int, ...]

    def transposed(self, order: tuple[int, ...]) -> "Shortcut":
        """The shortcut of the windows' transpose by `order`."""
        return self._replace(order=tuple(map(order.index, self.order)))


def formula_edge(
    x: Tensor,
    computed_in: Layout,
    formula: Callable[..., Formula],
    *saved: Any,
    heavy: bool = False,
) -> Edge:
    """The edge to `x`, a block of whose gradient is `formula(slot, shape, grad, *saved)`.

    `computed_in` is the layout in which the op used `x`.
    """
    mesh, dtype, own = x.mesh, x.dtype, x._data.layout
    shortcut: Shortcut | None = x._node.shortcut if x._node else None
    back = gradient_form(own if shortcut is None else shortcut.layout, dtype, computed_in)

    def kernel(slot: Slot, *blocks: Any) -> Array:
        values = formula(slot, own.block_shape(slot.index), *blocks)
        if shortcut is None:
            return values.expanded()
        values = values.transposed(shortcut.order)
        return overlap_add(slot.device, values, slot.shape, shortcut.windows)

    def adjoint(grad: Sharded) -> Sharded:
        with fixed_blas(mesh):
            return compute(mesh, *back, kernel, grad, *saved, heavy=heavy)

    return (x if shortcut is None else Tensor(x._data, shortcut.source)), adjoint
