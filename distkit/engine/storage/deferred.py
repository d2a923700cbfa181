"""Blocks that are computed one at a time, by whoever uses them up."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distkit.core.devices.base import Array
from distkit.core.layout.layouts import Layout
from distkit.core.layout.plans import Index
from distkit.core.mesh import Mesh
from distkit.engine.storage.sharded import (
    PARALLEL_SIZE,
    Kernel,
    Sharded,
    Slot,
    as_block,
    compute,
    per_block,
    slots,
)

# Each link in a chain of deferred arrays takes Python frames, so a longer chain is cut.
MAX_DEPTH = 32


class Deferred(Sharded):
    """What `compute` would give, for an array whose blocks should not all exist at once.

    Terms are such an array, since each is as large as the whole. A Deferred has no `blocks`, and
    never reaches a user. Its operands may be deferred too.
    """

    __slots__ = ("depth", "heavy", "kernel", "operands", "uses_blas")
    depth: int
    heavy: bool
    uses_blas: bool

    def __init__(
        self,
        mesh: Mesh,
        layout: Layout,
        dtype: np.dtype,
        kernel: Kernel,
        *operands: Any,
        heavy: bool = False,
        uses_blas: bool = False,
    ) -> None:
        self.mesh, self.layout, self.dtype, self.is_lent = mesh, layout, dtype, False
        self.kernel, self.operands, self.depth = kernel, list(operands), 1
        for position, operand in enumerate(operands):
            if isinstance(operand, Deferred) and operand.depth >= MAX_DEPTH:
                self.operands[position] = operand.made()
            elif isinstance(operand, Deferred):
                self.depth = max(self.depth, operand.depth + 1)
                heavy, uses_blas = heavy or operand.heavy, uses_blas or operand.uses_blas
            elif type(operand) is not Sharded and isinstance(operand, Sharded):
                operand.finish()  # here, and not once in each device's thread
            if isinstance(operand, Sharded):
                heavy = heavy or operand.layout.size >= PARALLEL_SIZE
        self.heavy, self.uses_blas = heavy, uses_blas

    def result(self, slot: Slot) -> Any:
        """What the kernel returns for the local block at `slot`'s position."""
        own = slots(self.mesh, self.layout)[slot.position if self.layout.num_shards else 0]
        blocks = []
        for operand in self.operands:
            blocks.append(operand.block(own) if isinstance(operand, Sharded) else operand)
        return self.kernel(own, *blocks)

    def block(self, slot: Slot) -> Array:
        return as_block(slot, self.result(slot), self.dtype)

    def each(self, kernel: Kernel) -> list[Any]:
        """`per_block`, for a kernel that asks this array for blocks."""
        return per_block(self.mesh, self.layout, kernel, heavy=self.heavy, uses_blas=self.uses_blas)

    def made(self) -> Sharded:
        return Sharded(self.mesh, self.layout, self.dtype, self.each(self.block))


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
    make = Deferred if layout.is_terms else compute
    return make(mesh, layout, dtype, kernel, *operands, heavy=heavy, uses_blas=uses_blas)


class AmongZeros(Deferred):
    """Zeros, but for `part` at `places[i]` of each shard `i`: the gradient of a slice."""

    __slots__ = ()

    def __init__(self, part: Sharded, layout: Layout, places: dict[int, Index]) -> None:
        super().__init__(part.mesh, layout, part.dtype, _among_zeros, part, places)

    def added_to(self, total: Sharded, owned: Sequence[bool]) -> Sharded:
        """The sum, which reads only the places. The `owned` blocks of `total` are used up."""

        def kernel(slot: Slot, block: Array, part: Array, places: dict[int, Index]) -> Array:
            block = block if owned[slot.position] else slot.device.clone(block)
            if slot.index in places:
                place = block[places[slot.index]]
                slot.xp.add(place, part, out=place)
            return block

        return compute(self.mesh, self.layout, self.dtype, kernel, total, *self.operands)


def _among_zeros(slot: Slot, part: Array, places: dict[int, Index]) -> Array:
    block = slot.zeros(part.dtype)
    if slot.index in places:
        block[places[slot.index]] = part
    return block
