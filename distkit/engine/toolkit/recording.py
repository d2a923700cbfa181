"""Putting an op on the tape."""

import functools
from collections.abc import Callable, Container
from typing import Any

import numpy as np

from distkit.core.devices.dtypes import INEXACT
from distkit.core.layout.layouts import Layout, terms
from distkit.engine.storage.blockwise import blockwise
from distkit.engine.storage.sharded import Kernel, Sharded, accumulator
from distkit.engine.tape import Flow, Node, Takes, recording
from distkit.engine.tensors import Tensor

# An input, and the function from the result's gradient to that input's. The function is written
# with ops, so that it has a gradient too. What it needs of the forward pass it keeps `frozen`.
Edge = tuple[Any, Callable[[Tensor], Tensor]]
Map = Callable[[Sharded], Sharded]


def needs_grad(*values: Any) -> bool:
    """Whether an op on `values` is recorded."""
    for value in values:
        if type(value) is Tensor and value._node is not None:
            return recording.get()
    return False


def record(result: Sharded, *edges: Edge, takes: Takes = Takes.TOTAL) -> Tensor:
    """Wrap `result`, and put the edges whose input needs a gradient on the tape."""
    if not recording.get() or result.dtype.kind not in INEXACT:
        return Tensor(result)
    parents, vjps = [], []
    for x, vjp in edges:
        if type(x) is Tensor and x._node is not None:
            parents.append(x._node)
            vjps.append(vjp)
    if not parents:
        return Tensor(result)

    def adjoint(node: Node, grad: Tensor, wanted: Container[Node]) -> Flow:
        for parent, vjp in zip(parents, vjps):
            if parent in wanted:
                yield parent, vjp(grad)

    return Tensor(result, Node(result.dtype, tuple(parents), adjoint, takes))


def record_view(result: Sharded, x: Tensor, vjp: Callable[[Tensor], Tensor]) -> Tensor:
    """`record`, for a `vjp` that is free, and takes terms and unexpanded gradients as they are."""
    takes = Takes.PARTS if x._node is None else max(x._node.takes, Takes.PARTS)
    return record(result, (x, vjp), takes=takes)


def unchanged(grad: Tensor) -> Tensor:
    return grad


def frozen(x: Tensor) -> Tensor:
    """`x` as it is now, history included, whatever is written to it later."""
    return Tensor(x._data, x._node)


def snapshot(x: Tensor) -> Tensor:
    """Another tensor with `x`'s present value, through which gradients reach `x`."""
    return record_view(x._data if x._view is None else x._view.apart(x._data), x, unchanged)


def fresh(result: Tensor, x: Tensor) -> Tensor:
    """A public op's result is never the very tensor that it was given."""
    return snapshot(result) if result is x else result


@functools.lru_cache(maxsize=1024)
def gradient_form(operand: Layout, dtype: np.dtype, computed_in: Layout) -> tuple[Layout, np.dtype]:
    """The layout and dtype in which an op gives an operand's gradient.

    A replicated operand that every shard used gets a term from each, which is yet to be summed.
    """
    if operand.is_replicated and computed_in.num_shards:
        return terms(operand.shape, computed_in.num_shards), accumulator(dtype)
    return operand, dtype


def linear(x: Tensor, forward: Map, backward: Map) -> Tensor:
    """A linear op, given with its adjoint. Each of the two is the other's gradient."""
    return record(forward(x._data), (x, lambda grad: linear(grad, backward, forward)))


def linear_per_block(
    x: Tensor,
    layout: Layout,
    dtype: np.dtype,
    forward: Kernel,
    backward: Kernel,
    *constants: Any,
) -> Tensor:
    """`linear`, for two kernels. They get a block of their operand, and then of each constant."""
    data = x._data
    result = blockwise(data.mesh, layout, dtype, forward, data, *constants)
    if x._node is None:
        return Tensor(result)
    back = gradient_form(data.layout, data.dtype, layout)
    return record(
        result, (x, lambda grad: linear_per_block(grad, *back, backward, forward, *constants))
    )
