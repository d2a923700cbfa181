"""A kernel's call as a rule, for an array whose blocks should not all exist at once.

Terms are such an array, since each is as large as the whole. So is the gradient of windows, and
a small table's rows repeated many times: their kernels give a Formula in place of a block.
"""

from typing import Any

import numpy as np

from distkit.core.devices.base import Array
from distkit.core.layout.layouts import Layout
from distkit.core.mesh import Mesh
from distkit.engine.storage.sharded import (
    PARALLEL_SIZE,
    Kernel,
    Rule,
    Sharded,
    Slot,
    computed,
    per_block,
    slots,
)
from distkit.engine.storage.stream_views import transposed_stream

# Each call within another takes Python frames, so a longer chain of them is cut.
MAX_DEPTH = 32


class Call(Rule):
    """Whoever reads a block computes it, and the array stays pending."""

    __slots__ = ("depth", "heavy", "in_parts", "is_kept", "kernel", "takes_parts", "uses_blas")
    kernel: Kernel
    depth: int
    heavy: bool
    uses_blas: bool
    takes_parts: bool

    def part(self, data: Sharded, slot: Slot) -> Any:
        if data.layout.num_shards:
            slot = slots(data.mesh, data.layout)[slot.position]
        else:
            slot = Slot(slot.device, data.layout, 0, 0)
        args = [slot]
        for x in data.operands:
            if type(x) is Sharded:
                x = x.part(slot) if self.takes_parts else x.block(slot)
            args.append(x)
        return self.kernel(*args)

    def finish(self, data: Sharded) -> None:
        data.keep(each_block(data, data.block))


def later(
    mesh: Mesh,
    layout: Layout,
    dtype: np.dtype,
    kernel: Kernel,
    *operands: Any,
    heavy: bool = False,
    uses_blas: bool = False,
    in_parts: bool = False,
    takes_parts: bool = False,
    is_kept: bool = False,
) -> Sharded:
    """What `compute` would give, pending.

    With `in_parts` the kernel returns a Formula, and with `takes_parts` it may be given some.
    """
    rule, depth, taken = Call(), 0, []
    for x in operands:
        if type(x) is Sharded:
            heavy = heavy or x.layout.size >= PARALLEL_SIZE
            if x.stored is None and type(x.rule) is Call:
                x = made(x) if x.rule.depth >= MAX_DEPTH else x
            else:
                x.finish()  # here, and not once in each device's thread
            if x.stored is None:
                depth = max(depth, x.rule.depth)
                heavy, uses_blas = heavy or x.rule.heavy, uses_blas or x.rule.uses_blas
        taken.append(x)
    rule.kernel, rule.depth, rule.heavy, rule.uses_blas = kernel, depth + 1, heavy, uses_blas
    rule.in_parts, rule.takes_parts, rule.is_kept = in_parts, takes_parts, is_kept
    return Sharded(mesh, layout, dtype, None, rule, taken)


def blockwise(
    mesh: Mesh,
    layout: Layout,
    dtype: np.dtype,
    kernel: Kernel,
    *operands: Any,
    heavy: bool = False,
    uses_blas: bool = False,
) -> Sharded:
    """`compute`; but terms are left to the sum over shards, which never holds all of them."""
    if layout.is_terms:
        return later(mesh, layout, dtype, kernel, *operands, heavy=heavy, uses_blas=uses_blas)
    return computed(mesh, layout, dtype, kernel, operands, heavy, uses_blas)


def each_block(data: Sharded, kernel: Kernel) -> list[Any]:
    """`per_block`, for a kernel that asks `data` for its blocks."""
    if data.stored is not None or type(rule := data.rule) is not Call:
        data.finish()
        return per_block(data.mesh, data.layout, kernel)
    return per_block(data.mesh, data.layout, kernel, heavy=rule.heavy, uses_blas=rule.uses_blas)


def made(data: Sharded) -> Sharded:
    """A pending call's result in blocks that nothing else has. Any other array as it is."""
    if data.stored is not None or type(rule := data.rule) is not Call:
        return data
    mesh, layout, dtype = data.mesh, data.layout, data.dtype
    if rule.depth > 1 or rule.in_parts or rule.takes_parts:
        return Sharded(mesh, layout, dtype, each_block(data, data.block))
    return computed(mesh, layout, dtype, rule.kernel, data.operands, rule.heavy, rule.uses_blas)


def transposed(data: Sharded, order: tuple[int, ...]) -> Sharded:
    """Views of the blocks, or formulas for them, with their axes in `order`."""
    if data.is_streamed:
        return transposed_stream(data, order)
    mesh, layout, dtype = data.mesh, data.layout.transposed(order), data.dtype
    if data.in_parts and not data.rule.is_kept:
        return later(mesh, layout, dtype, _transpose, data, order, in_parts=True, takes_parts=True)
    return blockwise(mesh, layout, dtype, _transpose, data, order)


def _transpose(slot: Slot, block: Array, order: tuple[int, ...]) -> Array:
    return block.transpose(order)
