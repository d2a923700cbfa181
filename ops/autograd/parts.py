"""Adding up the parts of a gradient, which reach a node from each of its uses."""

from collections.abc import Sequence

import numpy as np

from distkit.core.devices.base import Array
from distkit.core.layout.layouts import Layout
from distkit.engine.fusion.maps import chained
from distkit.engine.storage.blockwise import blockwise, each_block, made
from distkit.engine.storage.sharded import Sharded, Slot, accumulator
from distkit.engine.storage.terms import combined_locally, settle_all
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.operands import cast
from distkit.engine.toolkit.recording import record, unchanged
from distkit.engine.toolkit.writing import owned_blocks


class Parts:
    """What has reached one node: a sum for each layout in which its gradient came.

    A replicated node may get whole arrays, and terms of several counts. Terms are added shard by
    shard, and summed over shards only at the end: anything sooner would make the bits follow the
    mesh. The latest use's terms are not made yet, so a node with one use never holds them all.
    """

    __slots__ = ("dtype", "sums")

    def __init__(self, dtype: np.dtype) -> None:
        self.dtype = dtype
        self.sums: dict[Layout, Tensor] = {}

    def add(self, grad: Tensor) -> None:
        data = grad._data
        layout, before = data.layout, self.sums.pop(data.layout, None)
        if before is not None and data.in_parts and _can_add(before._data, data):
            self.sums[layout] = _added_in_place(before, grad)
            return
        if layout.is_terms:
            grad = cast(grad, accumulator(self.dtype))
        else:
            # A tensor of our own, so that the count of references tells who else has the data.
            grad = cast(Tensor(made(data), grad._node), self.dtype)
        self.sums[layout] = grad if before is None else added(_made(before), grad)

    def total(self) -> Tensor | None:
        if len(self.sums) == 1:
            ((layout, grad),) = self.sums.items()
            if not layout.is_terms:
                return grad
        return totals([self])[0]

    def combine_terms(self) -> None:
        """After the last use: combine each device's terms, which lets go of their operands."""
        for layout, grad in self.sums.items():
            if layout.is_terms:
                self.sums[layout] = Tensor(combined_locally(grad._data), grad._node)


def _made(grad: Tensor) -> Tensor:
    return Tensor(made(grad._data), grad._node)


def added(first: Tensor, second: Tensor) -> Tensor:
    """The sum of two gradients of one layout and dtype."""
    a, b = first._data, second._data
    later = chained(np.add, a.layout, a.dtype, a, b)
    result = later or blockwise(a.mesh, a.layout, a.dtype, _add, a, b)
    return record(result, (first, unchanged), (second, unchanged))


def _can_add(total: Sharded, part: Sharded) -> bool:
    return part.dtype == total.dtype and not part.layout.is_terms


def _added_in_place(total: Tensor, part: Tensor) -> Tensor:
    """For a part that comes as formulas. A stencil's slices should not each cost a whole pass."""
    total._data.finish()
    owned = owned_blocks(total) if total._node is None else [False] * len(total._data.blocks)
    data, formulas = total._data, part._data

    def kernel(slot: Slot) -> Array:
        block, formula = data.block(slot), formulas.part(slot)
        if formula.add_to is None:
            return _add(slot, block, formula.expanded())
        block = block if owned[slot.position] else slot.device.clone(block)
        formula.add_to(block)
        return block

    result = Sharded(data.mesh, data.layout, data.dtype, each_block(formulas, kernel))
    return record(result, (total, unchanged), (part, unchanged))


def _add(slot: Slot, a: Array, b: Array) -> Array:
    return slot.xp.add(a, b, out=slot.empty(a.dtype))


def totals(finished: Sequence[Parts]) -> list[Tensor | None]:
    """One gradient for each of `finished`. All their sums over shards share messages."""
    terms = []
    for parts in finished:
        for layout, grad in parts.sums.items():
            if layout.is_terms:
                terms.append(grad._data)
    sums, results = iter(settle_all(terms) if terms else ()), []
    for parts in finished:
        total = None
        for layout, grad in parts.sums.items():
            if layout.is_terms:
                grad = cast(Tensor(next(sums), grad._node), parts.dtype)
            total = grad if total is None else added(total, grad)
        results.append(total)
    return results
