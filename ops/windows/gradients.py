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
from distkit.core.layout.layouts import Shape
from distkit.core.layout.plans import Tile
from distkit.engine.kernels.window import Window, working_dtype
from distkit.engine.storage.blockwise import later
from distkit.engine.storage.formulas import Formula
from distkit.engine.storage.sharded import Slot, compute
from distkit.engine.tape import Takes
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.recording import needs_grad
from distkit.ops.windows.reducing import Adjoint, has_short_rows
from distkit.ops.windows.reducing_gradient import gradient_by_halving


def is_windows(x: Tensor) -> bool:
    """Whether `x` is windows, or their transpose, and needs a gradient."""
    return x._node is not None and x._node.takes is Takes.UNEXPANDED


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
        return Tensor(later(data.mesh, data.layout, dtype, by_tile, data, *operands, in_parts=True))
    return Tensor(compute(data.mesh, data.layout, dtype, at_once, data, *operands))
