"""Running the user's function on shards that are extended by a halo."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distkit.core.devices.arrays import is_array, is_unshared, read_only
from distkit.core.devices.base import Array
from distkit.core.layout.layouts import Layout, Shape, split_layout, with_length
from distkit.core.layout.spans import halo_spans, wrapped_halo_spans
from distkit.core.mesh import Mesh
from distkit.engine.storage.sharded import Sharded, Slot, compute, per_block
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import checked_dtype
from distkit.engine.toolkit.calls import inside_shard
from distkit.engine.toolkit.describing import dtype_name
from distkit.engine.toolkit.intake import mask_error, unmasked
from distkit.engine.toolkit.movement import relayout
from distkit.engine.toolkit.recording import gradient_form
from distkit.ops.shape.padding import continued


class Job:
    """The shards of `layout`, each extended by a halo."""

    def __init__(self, mesh: Mesh, layout: Layout, halo: int, periodic: bool) -> None:
        self.mesh, self.layout, self.axis, self.halo = mesh, layout, layout.split, halo
        self.wrap = halo if periodic and self.axis is not None and layout.shape[self.axis] else 0
        self.reach: Any = None
        if self.wrap:
            self.reach = wrapped_halo_spans(layout.spans, halo)
        elif self.axis is not None:
            self.reach = halo_spans(layout.spans, halo, layout.shape[self.axis])

    def extended(self, x: Any) -> Any:
        if type(x) is not Tensor or x.split is None or self.axis is None:
            return x
        length = self.layout.shape[self.axis]
        axes = (self.axis, x.split) if x.ndim == self.layout.ndim else (x.split, self.axis)
        for axis in axes:
            if x.shape[axis : axis + 1] == (length,):
                shape = with_length(x.shape, axis, length + 2 * self.wrap)
                target = split_layout(shape, axis, self.reach)
                if self.wrap:
                    return continued(x, axis, self.wrap, self.wrap, [range(length)], target)
                return relayout(x, target)
        raise ValueError(f"map_shards: {x._data.layout} cannot be aligned with {self.layout}")

    def _runs(self, slot: Slot) -> bool:
        """If all shards are empty the first runs all the same, to reveal the result's form."""
        if self.axis is None or self.layout.spans.count(slot.index):
            return True
        return slot.index == 0 and not self.layout.shape[self.axis]

    def own_rows(self, slot: Slot, axis: int | None) -> tuple[Any, ...]:
        """The part of a result, split along `axis`, that is not halo."""
        if axis is None:
            return (...,)
        start = slot.start + self.wrap - self.reach.starts[slot.index]
        return (slice(None),) * axis + (slice(start, start + self.layout.spans.count(slot.index)),)

    def each(self, kernel: Callable[..., Any], *operands: Any) -> list[Any]:
        """`per_block` for a kernel that calls the user's code; None for an empty shard."""

        def guarded(slot: Slot, *blocks: Any) -> Any:
            if not self._runs(slot):
                return None
            token = inside_shard.set(True)
            try:
                return kernel(slot, *(read_only(a) if is_array(a) else a for a in blocks))
            finally:
                inside_shard.reset(token)

        return per_block(self.mesh, self.layout, guarded, *operands, heavy=True, uses_blas=True)

    def _everywhere(self, fn: Callable[[], Any]) -> list[Any]:
        return [fn()] if self.axis is None else self.mesh.transport.together(fn)

    def forward(
        self, fn: Callable[..., Any], operands: Sequence[Any], split: int | None, vote: bool
    ) -> tuple[Sharded, bool]:
        """The result, and whether any rank's `vote` is set, which travels in the same message."""
        results = self.each(lambda slot, *blocks: _result(slot, [fn(*blocks)]), *operands)
        shards = self.mesh.placement.local_blocks(self.layout)
        done = [(i, a) for i, a in zip(shards, results) if a is not None]
        forms, votes = zip(
            *self._everywhere(lambda: ({self._form(i, a, split) for i, a in done}, vote))
        )
        (shape, dtype, axis), *others = sorted(set().union(*forms))
        if others:
            raise ValueError(
                "map_shards: fn must return one dtype, and one shape apart from the split axis; "
                f"got {dtype} {shape} and {others[0][1]} {others[0][0]}"
            )
        layout, dtype = self.layout.reshaped(shape, axis), checked_dtype(dtype)

        def trim(slot: Slot) -> Array:
            block = results[slot.position]
            return slot.empty(dtype) if block is None else block[self.own_rows(slot, axis)]

        return compute(self.mesh, layout, dtype, trim), any(votes)

    def _form(self, shard: int, result: Array, split: int | None) -> tuple[Shape, str, int | None]:
        """The whole result's shape, dtype and split axis, going by one shard's."""
        if np.ma.isMaskedArray(result):
            raise mask_error()
        dtype = dtype_name(checked_dtype(result.dtype))
        if self.axis is None:
            return result.shape, dtype, None
        axis = self.axis if split is None else normalize_axis_index(split, result.ndim, "split")
        if result.shape[axis : axis + 1] != (self.reach.count(shard),):
            raise ValueError(
                f"map_shards: fn must keep the length of the split axis {axis}; it got "
                f"{self.reach.count(shard)} rows and returned shape {result.shape}. If the rows "
                "are on another axis of the result, name it with split="
            )
        return with_length(result.shape, axis, self.layout.shape[self.axis]), dtype, axis

    def backward(
        self, vjp: Callable[..., Any], grad: Sharded, operands: Sequence[Any], wanted: list[int]
    ) -> Iterator[Sharded]:
        axis = grad.layout.split

        def kernel(slot: Slot, own: Array, *blocks: Any) -> list[Array]:
            rows = self.reach and self.reach.count(slot.index)
            shape = own.shape if axis is None else with_length(own.shape, axis, rows)
            padded = slot.device.zeros(shape, own.dtype)
            padded[self.own_rows(slot, axis)] = own
            grads = _one_per_argument(vjp(padded, *blocks), len(blocks))
            return [_checked_grad(slot, grads, i, blocks[i]) for i in wanted]

        results = self.each(kernel, grad, *operands)

        def collect(slot: Slot, position: int, dtype: np.dtype) -> Array:
            grads = results[slot.position]
            return slot.zeros(dtype) if grads is None else grads[position]

        for position, data in enumerate(operands[i] for i in wanted):
            layout, dtype = gradient_form(data.layout, data.dtype, self.layout)
            yield compute(self.mesh, layout, dtype, collect, position, dtype)


def _result(slot: Slot, holder: list[Any]) -> Array:
    """One with masked elements is left for `_form`, whose refusal reaches every rank."""
    is_masked = np.ma.isMaskedArray(holder[0]) and np.ma.is_masked(holder[0])
    return holder[0] if is_masked else _adopted(slot, holder)


def _adopted(slot: Slot, holder: list[Any]) -> Array:
    """The user's array in `holder`; copied unless it is C-ordered and nobody else has it."""
    holder[0] = slot.device.put(unmasked(holder[0]))
    return holder[0] if is_unshared(holder, 0) else slot.device.clone(holder[0])


def _one_per_argument(grads: Any, count: int) -> list[Any]:
    listed = list(grads) if isinstance(grads, tuple | list) else [grads]
    if len(listed) != count:
        raise ValueError(f"map_shards: vjp returned {len(listed)} gradients for {count} arguments")
    return listed


def _checked_grad(slot: Slot, grads: list[Any], position: int, argument: Array) -> Array:
    if grads[position] is None:
        return slot.device.zeros(argument.shape, argument.dtype)
    holder, grads[position] = [grads[position]], None
    grad = _adopted(slot, holder)
    if grad.shape != argument.shape:
        raise ValueError(
            f"map_shards: vjp returned shape {grad.shape} for argument {position}, which has "
            f"shape {argument.shape}"
        )
    return grad
