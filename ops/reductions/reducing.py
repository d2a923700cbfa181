"""What all reductions share: reduce each shard, then combine the shards in their fixed order."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from distkit.core.devices.base import Array
from distkit.core.layout.layouts import Layout, replicated, terms
from distkit.core.layout.plans import Tile
from distkit.core.layout.tiling import extent
from distkit.engine.fusion.recipes import Recipe
from distkit.engine.storage.blockwise import later
from distkit.engine.storage.sharded import Kernel, Sharded, Slot, compute, computed
from distkit.engine.storage.streams import Stream, reading_shown, streamed
from distkit.engine.storage.terms import settle
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import checked_axes
from distkit.engine.toolkit.planning import planned
from distkit.ops.windows.strided import recast

LARGEST_KEPT = 1 << 22  # elements in a block of a stream's reduction


class Reduction:
    """The plan of a reduction of the layout `x` over `axis`. `reduction` makes it."""

    def __init__(self, x: Layout, axis: Any, keepdims: bool) -> None:
        self.source = x
        # NumPy lets axis 0 and -1 of a 0-d array pass.
        self.axes = () if not x.ndim and axis in (0, -1) else checked_axes(axis, x.ndim)
        self.count = math.prod(x.shape[axis] for axis in self.axes)
        kept = [axis for axis in range(x.ndim) if keepdims or axis not in self.axes]
        shape = tuple(1 if axis in self.axes else x.shape[axis] for axis in kept)
        ones = tuple(1 if axis in self.axes else length for axis, length in enumerate(x.shape))
        # Of each shard's result; and of the final one, had it kept the reduced axes.
        if x.split in self.axes:
            self.partial, self.kept = terms(shape, x.num_shards), replicated(ones)
        else:
            self.partial = x.reshaped(shape, None if x.split is None else kept.index(x.split))
            self.kept = x.reshaped(ones, x.split)

    def local(self, dtype: np.dtype, kernel: Kernel, data: Sharded, *others: Any) -> Sharded:
        """The reduced blocks that `kernel` returns, with or without the reduced axes."""
        return compute(data.mesh, self.partial, dtype, _shaped, kernel, data, *others)

    def run(
        self, dtype: np.dtype, combine: str, kernel: Kernel, data: Sharded, *others: Any
    ) -> Sharded:
        """The `local` results, combined over shards by the ufunc named `combine`."""
        if not (data.mesh.has_streams and (found := _streaming(data))):
            return self._run(dtype, combine, (kernel, data, *others))
        if self._stays_streamed(found, others):
            rule = Stream(self._read)
            return streamed(
                data.mesh, self.partial, dtype, rule, dtype, kernel, data.stored, others
            )
        with reading_shown(data.mesh, (inputs for each in found for _, inputs in each.parts)):
            return self._run(dtype, combine, (kernel, data, *others))

    def _run(self, dtype: np.dtype, combine: str, operands: tuple[Any, ...]) -> Sharded:
        mesh = operands[1].mesh
        if not self.partial.is_terms:
            return computed(mesh, self.partial, dtype, _shaped, operands)
        return settle(later(mesh, self.partial, dtype, _shaped, *operands), combine)

    def _stays_streamed(self, found: list[Recipe], others: Sequence[Any]) -> bool:
        """The result of a stream of windows, or one too large to keep, is read in tiles too."""
        is_large = self.partial.mean_block > LARGEST_KEPT or any(map(Recipe.is_windows, found))
        return is_large and not self.partial.is_terms and Sharded not in map(type, others)

    def _read(
        self, slot: Slot, tile: Tile, dtype: np.dtype, kernel: Kernel, recipes: Any, others: Any
    ) -> Array:
        whole, under = recipes[slot.position], list(tile)
        for axis in sorted(self.axes):
            kept_as_one = len(tile) == self.source.ndim
            under[axis : axis + kept_as_one] = [slice(0, whole.shape[axis])]
        recipe = whole.tile(under)
        result = kernel(slot, recipe.array() if recipe.is_windows() else recipe, *others)
        return slot.xp.asarray(result, dtype).reshape(extent(tile))

    def widened(self, reduced: Array, shape: tuple[int, ...]) -> Array:
        """A block of a result, with the axes that let it broadcast against a block of `shape`."""
        return reduced.reshape([1 if i in self.axes else n for i, n in enumerate(shape)])

    def adjoint(
        self, dtype: np.dtype, wide: np.dtype, divisor: int = 1
    ) -> Callable[[Sharded], Sharded]:
        """Of a sum of `dtype` over `divisor`: a broadcast, which takes no memory."""

        def share(slot: Slot, grad: Array) -> Array:
            device, each = slot.device, self.widened(grad, slot.shape)
            if divisor != 1:
                each = device.xp.asarray(recast(device, each, wide) / divisor)
            return device.xp.broadcast_to(recast(device, each, dtype), slot.shape)

        return lambda grad: compute(grad.mesh, self.source, dtype, share, grad)

    def require_elements(self, op: str) -> None:
        if not self.count:
            raise ValueError(
                f"{op}: axes {self.axes} of shape {self.source.shape} hold nothing to choose from"
            )


def _streaming(data: Sharded) -> list[Recipe]:
    return [block for block in data.stored or () if type(block) is Recipe and block.streams]


def _shaped(slot: Slot, kernel: Kernel, *blocks: Any) -> Array:
    result = slot.xp.ascontiguousarray(kernel(slot, *blocks))
    return result if result.shape == slot.shape else result.reshape(slot.shape)


_plan = planned(Reduction)


def reduction(x: Tensor, axis: Any, keepdims: bool) -> Reduction:
    if axis is not None and type(axis) is not int:
        is_several = isinstance(axis, Sequence) or np.ndim(axis)
        axis = tuple(map(operator.index, axis)) if is_several else operator.index(axis)
    return _plan(x._data.layout, axis, bool(keepdims))
