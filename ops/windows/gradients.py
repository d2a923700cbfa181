"""The gradient of windows, which is never made: it would be as large as the windows expanded.

An op whose operand `is_windows` gives its gradient as a Formula per block, and the adjoint of the
windows overlap-adds that part by part.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import distkit as dk
from distkit.core.devices.base import Array
from distkit.core.layout.layouts import Layout, Shape
from distkit.core.layout.plans import Index, Tile, as_slice, positions_within
from distkit.engine.kernels.window import Window, working_dtype
from distkit.engine.storage.deferred import MAX_DEPTH, Deferred, blockwise
from distkit.engine.storage.sharded import PARALLEL_SIZE, Sharded, Slot, as_block, compute
from distkit.engine.tape import Takes
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.recording import needs_grad
from distkit.ops.windows.halving import Adjoint, has_short_rows
from distkit.ops.windows.sums import Formula, overlap_add
from distkit.ops.windows.unhalving import gradient_by_halving


def is_windows(x: Tensor) -> bool:
    """Whether `x` is windows, or their transpose, and needs a gradient."""
    return x._node is not None and x._node.takes is Takes.UNEXPANDED


class Unexpanded(Deferred):
    """An array whose kernel returns a Formula for each block."""

    __slots__ = ()

    @classmethod
    def of(cls, data: Sharded) -> "Unexpanded":
        if isinstance(data, Unexpanded):
            return data
        return cls(data.mesh, data.layout, data.dtype, lambda _, block: Formula.of(block), data)

    def block(self, slot: Slot) -> Array:
        return as_block(slot, self.result(slot).expanded(), self.dtype)

    def transposed(self, order: tuple[int, ...]) -> "Unexpanded":
        if self.depth >= MAX_DEPTH:
            return Unexpanded.of(self.made()).transposed(order)

        def kernel(slot: Slot) -> Formula:
            formula: Formula = self.result(slot)
            return formula.transposed(order)

        layout, heavy = self.layout.transposed(order), self.heavy
        result = Unexpanded(
            self.mesh, layout, self.dtype, kernel, heavy=heavy, uses_blas=self.uses_blas
        )
        result.depth = self.depth + 1
        return result

    def overlap_added(self, layout: Layout, dtype: np.dtype, windows: Sequence[Window]) -> Sharded:
        """The array of `layout` into which the last axes, which run along `windows`, are added."""

        def kernel(slot: Slot) -> Array:
            return overlap_add(slot.device, self.result(slot), slot.shape, windows)

        heavy = self.heavy or self.layout.size >= PARALLEL_SIZE
        return blockwise(self.mesh, layout, dtype, kernel, heavy=heavy, uses_blas=self.uses_blas)


def reduction_gradient(
    formula: Callable[..., Any],
    rule: Callable[..., Adjoint],
    of_windows: bool,
    x: Tensor,
    *others: Tensor,
    prepare: Callable[..., Sequence[Array]] = lambda _, *blocks: blocks,
    shortcut: Callable[..., Array | None] = lambda *_: None,
) -> Tensor:
    """A gradient for `x` that is `formula(xp, x, *others)`, which `rule` gets to by halving.

    The others have the layout of the reduction's result, with the reduced axes kept.
    `prepare(slot, *blocks)` does for `formula` what `rule` does on its own way.
    `shortcut(blocks, shape, windows)` may know a quicker way than halving.
    """
    if needs_grad(x, *others):
        gradient: Tensor = formula(dk, x, *others)
        return gradient
    data, operands = x._data, [other._data for other in others]
    dtype = np.result_type(data.dtype, *(operand.dtype for operand in operands))

    def halved(slot: Slot, blocks: Sequence[Array], *target: Any) -> Array | None:
        if (total := shortcut(blocks, *target)) is not None:
            return total
        adjoint = rule(slot.xp, working_dtype(dtype))
        return gradient_by_halving(slot.device, adjoint, blocks, *target)

    def at_once(slot: Slot, *blocks: Array) -> Array:
        axes = [axis for axis, length in enumerate(slot.shape) if blocks[1].shape[axis] != length]
        total = halved(slot, blocks, slot.shape, ()) if has_short_rows(blocks[0], axes) else None
        return formula(slot.xp, *prepare(slot, *blocks)) if total is None else total

    def by_tile(slot: Slot, *blocks: Array) -> Formula:
        @functools.cache
        def wide() -> list[Array]:
            return [slot.xp.broadcast_to(block, slot.shape) for block in prepare(slot, *blocks)]

        def part(tile: Tile) -> Array:
            return formula(slot.xp, *(block[tile] for block in wide()))

        def added(order: Shape, shape: Shape, windows: Sequence[Window]) -> Array | None:
            return halved(slot, [block.transpose(order) for block in blocks], shape, windows)

        return Formula(slot.shape, dtype, part, added=added)

    if of_windows:
        return Tensor(Unexpanded(data.mesh, data.layout, dtype, by_tile, data, *operands))
    return Tensor(compute(data.mesh, data.layout, dtype, at_once, data, *operands))


def among_zeros(slot: Slot, grad: Array, places: dict[int, Index]) -> Formula:
    """A kernel: the gradient of a slice, which took `places` of each block."""
    taken = [range(n)[rows] for n, rows in zip(slot.shape, places.get(slot.index, ()))]

    def part(tile: Tile) -> Array:
        values = slot.device.zeros(tuple(w.stop - w.start for w in tile), grad.dtype)
        hit = [positions_within(rows, w.start, w.stop) for rows, w in zip(taken, tile)]
        found = [(rows[h], w.start) for rows, h, w in zip(taken, hit, tile)]
        if found and all(rows for rows, _ in found):
            values[tuple(as_slice(*entry) for entry in found)] = grad[tuple(hit)]
        return values

    return Formula(slot.shape, grad.dtype, part)
