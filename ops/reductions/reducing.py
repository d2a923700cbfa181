"""What all reductions share: reduce each shard, then combine the shards in their fixed order."""

import math
from typing import Any

import numpy as np

from distkit.devices.base import Array
from distkit.layout.layouts import terms
from distkit.ops.core.arguments import checked_axes
from distkit.storage.ordered import settle
from distkit.storage.sharded import Kernel, Sharded, Slot, compute
from distkit.tensors import Tensor


class Reduction:
    """A reduction of `x`'s layout over `axis`. It holds no data, so adjoints can keep it."""

    def __init__(self, x: Tensor, axis: Any, keepdims: bool) -> None:
        self.mesh, self.source = x.mesh, x._data.layout
        # NumPy lets axis 0 and -1 of a 0-d array pass.
        self.axes = () if not x.ndim and axis in (0, -1) else checked_axes(axis, x.ndim)
        self.count = math.prod(x.shape[axis] for axis in self.axes)
        kept = [axis for axis in range(x.ndim) if keepdims or axis not in self.axes]
        shape = tuple(1 if axis in self.axes else x.shape[axis] for axis in kept)
        if x.split in self.axes:
            self.partial = terms(shape, self.source.num_shards)
        else:
            self.partial = self.source.reshaped(
                shape, None if x.split is None else kept.index(x.split)
            )

    def local(self, dtype: np.dtype, kernel: Kernel, *operands: Any) -> Sharded:
        """The reduced blocks that `kernel` returns, with or without the reduced axes."""

        def shaped(slot: Slot, *blocks: Any) -> Array:
            return slot.xp.ascontiguousarray(kernel(slot, *blocks)).reshape(slot.shape)

        return compute(self.mesh, self.partial, dtype, shaped, *operands)

    def run(self, dtype: np.dtype, combine: str, kernel: Kernel, *operands: Any) -> Sharded:
        """The `local` results, combined over shards by the ufunc named `combine`."""
        return settle(self.local(dtype, kernel, *operands), combine)

    def widened(self, reduced: Array, shape: tuple[int, ...]) -> Array:
        """A block of a result, with the axes that let it broadcast against a block of `shape`."""
        return reduced.reshape([1 if i in self.axes else n for i, n in enumerate(shape)])

    def require_elements(self, op: str) -> None:
        if not self.count:
            raise ValueError(
                f"{op}: axes {self.axes} of shape {self.source.shape} hold nothing to choose from"
            )
