"""What all random ops share: the result's shape, dtype and layout, `out`, and the generator."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distkit.core.devices.arrays import is_array
from distkit.core.devices.base import Array
from distkit.core.generator import Generator
from distkit.core.interrupts import Uninterrupted
from distkit.core.layout.layouts import Layout, Shape, balanced
from distkit.engine.kernels.random import Rows, Source, Stream
from distkit.engine.storage.sharded import Slot, accumulator, compute
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import checked_dtype, checked_shape
from distkit.engine.toolkit.broadcasting import (
    aligned,
    broadcast_layout,
    check_broadcast,
    unspread,
)
from distkit.engine.toolkit.calls import note
from distkit.engine.toolkit.operands import as_tensor, mesh_of
from distkit.engine.toolkit.recording import Edge, needs_grad, record
from distkit.engine.toolkit.views import as_array
from distkit.engine.toolkit.writing import check_writable, overwrite
from distkit.ops.creation import new_layout

# fill(source, out, *parameters) writes one block.
Fill = Callable[..., None]
# Fills an array with the derivative of each value by one parameter. None stands for 1.
Slope = Callable[[Source, Array], None] | None

_SCALARS = (int, float, complex, np.number, np.bool_)


class Draw:
    """One call of a random op. Nothing changes before `run`, so any check may still refuse it.

    `parameters` are the given ones, each as a scalar or a tensor.
    """

    def __init__(
        self,
        op: str,
        parameters: Sequence[Any],
        shape: Any,
        size: Any,
        split: int | None,
        out: Any,
        generator: Generator | None,
    ) -> None:
        if shape is not None and size is not None:
            raise TypeError(f"{op}: size is an alias of shape; give only one of them")
        if not isinstance(generator, Generator | None):
            kind = f"{type(generator).__module__}.{type(generator).__name__}"
            raise TypeError(f"{op}: generator must be a dk.Generator(seed), not a {kind}")
        self.op = op
        self.mesh = mesh_of([out, *parameters])
        self.generator = generator or self.mesh.generator
        self.parameters: list[Any] = [
            x if isinstance(x, _SCALARS) else as_tensor(x, self.mesh, borrow=True)
            for x in parameters
        ]
        self.given_out, self.has_shape = out, shape is not None or size is not None
        self.out = None if out is None else self._target(out)
        layouts = [x._data.layout for x in self.parameters if type(x) is Tensor]
        full_shape = self._shape(size if shape is None else shape, layouts)
        self.layout = self._layout(full_shape, split, layouts)
        # A replicated draw is not collective. If only some ranks make it, the next split one fails.
        if any(layout.split is not None for layout in (self.layout, *layouts)):
            note(self.mesh, op, generator=self.generator)

    def _target(self, out: Any) -> Tensor:
        if type(out) is Tensor:
            check_writable(self.op, out)
            return out
        if not is_array(out):
            raise TypeError(
                f"{self.op}: out must be a tensor or an array, not {type(out).__name__}"
            )
        if not getattr(out.flags, "writeable", True):
            raise ValueError(f"{self.op}: out is read-only")
        tensors = [x for x in self.parameters if type(x) is Tensor]
        if needs_grad(*tensors) or any(x.split is not None for x in tensors):
            raise TypeError(
                f"{self.op}: a plain array cannot take a result that is split or needs a "
                "gradient; pass a tensor as out"
            )
        return as_tensor(out, self.mesh)

    def _shape(self, given: Any, layouts: list[Layout]) -> Shape:
        if given is None and self.out is None:
            return np.broadcast_shapes(*(layout.shape for layout in layouts))
        shape = self.out.shape if given is None and self.out is not None else checked_shape(given)
        if self.out is not None and self.out.shape != shape:
            raise ValueError(f"{self.op}: the shape is {shape}, but out has shape {self.out.shape}")
        for layout in layouts:
            check_broadcast(self.op, layout.shape, shape)
        return shape

    def _layout(self, shape: Shape, split: int | None, layouts: list[Layout]) -> Layout:
        axis = None if split is None else normalize_axis_index(split, len(shape), self.op)
        if self.out is not None:
            return self.out._data.layout
        if axis is not None:
            return balanced(shape, axis, self.mesh.num_shards)
        layout = broadcast_layout(layouts, shape)
        return new_layout(self.op, self.mesh, shape, None) if layout.is_replicated else layout

    def dtype(self, given: Any, default: Any, kinds: str, values: str) -> np.dtype:
        """`given`, else `out`'s, else `default`. It must be of one of `kinds`, to hold `values`."""
        if self.out is None:
            dtype = checked_dtype(default if given is None else given)
            if dtype.kind not in kinds:
                raise TypeError(f"{self.op}: dtype {dtype} cannot hold {values}")
            return dtype
        dtype = self.out.dtype
        if given is not None and checked_dtype(given) != dtype:
            raise ValueError(f"{self.op}: dtype is {np.dtype(given)}, but out has dtype {dtype}")
        if dtype.kind not in kinds:
            raise ValueError(f"{self.op}: out has dtype {dtype}, which cannot hold {values}")
        return dtype

    def run(
        self, dtype: np.dtype, fill: Fill, parameters: Sequence[Any], slopes: Sequence[Slope] = ()
    ) -> Any:
        """Take the generator's next draw, and return the result or the filled `out`."""
        values = [aligned(x, self.layout) if type(x) is Tensor else x for x in parameters]
        if self.out is None:
            return self._fill(dtype, fill, values, slopes)
        # The generator and `out` change together or not at all.
        with Uninterrupted():
            return self._fill(dtype, fill, values, slopes)

    def _fill(self, dtype: np.dtype, fill: Fill, values: list[Any], slopes: Sequence[Slope]) -> Any:
        layout = self.layout
        source = _sources(layout, Stream(*self.generator._next_draw()))
        edges = [_edge(x, slope, source) for x, slope in zip(values, slopes) if needs_grad(x)]

        def write(slot: Slot, out: Array, *blocks: Any) -> Array:
            fill(source(slot.xp, slot.index), out, *blocks)
            return out

        def create(slot: Slot, *blocks: Any) -> Array:
            return write(slot, slot.empty(dtype), *blocks)

        if self.out is None:
            operands = [x._data if type(x) is Tensor else x for x in values]
            drawn = record(compute(self.mesh, layout, dtype, create, *operands), *edges)
            return as_array(drawn) if self.has_shape else drawn
        overwrite(self.out, write, *values, edges=edges)
        if self.given_out is not self.out:
            on_host = isinstance(self.given_out, np.ndarray)
            self.given_out[...] = self.out.numpy() if on_host else self.out.local()
        return self.given_out


def _sources(layout: Layout, stream: Stream) -> Callable[[Any, int], Source]:
    """From an array library and a block's number to that block's part of `stream`."""

    def source(xp: Any, index: int) -> Source:
        if layout.split is None:
            return Source(xp, stream, Rows(0, layout.size, layout.size))
        start, count = layout.spans.starts[index], layout.spans.counts[index]
        return Source(xp, stream, Rows.of_shard(layout.shape, layout.split, start, start + count))

    return source


def _edge(x: Tensor, slope: Slope, source: Callable[[Any, int], Source]) -> Edge:
    """The noise is drawn again in backward, which is quicker than keeping it."""
    own = x._data.layout

    def vjp(grad: Tensor) -> Tensor:
        if slope is None:
            return unspread(grad, own)
        dtype = accumulator(grad.dtype)

        def kernel(slot: Slot) -> Array:
            out = slot.empty(dtype)
            slope(source(slot.xp, slot.index), out)
            return slot.xp.conj(out, out=out) if dtype.kind == "c" else out

        return unspread(grad * Tensor(compute(grad.mesh, grad._data.layout, dtype, kernel)), own)

    return x, vjp
