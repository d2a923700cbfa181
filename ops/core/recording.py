"""Putting an op on the tape."""

from collections.abc import Callable
from typing import Any

import numpy as np

from distkit.layout.layouts import Layout, terms
from distkit.storage.sharded import Kernel, Sharded, accumulator, compute
from distkit.tape import Flow, Node, recording
from distkit.tensors import Tensor

# An input, and the function from the result's gradient to that input's. It must not refer to a
# Tensor, which can be rebound, but to the `_data` that it needs; only that is kept alive.
Edge = tuple[Any, Callable[[Sharded], Sharded]]


def needs_grad(*values: Any) -> bool:
    """Whether an op on `values` is recorded."""
    for value in values:
        if type(value) is Tensor and value._node is not None:
            return recording.get()
    return False


def record(result: Sharded, *edges: Edge) -> Tensor:
    """Wrap `result`, and put the edges whose input needs a gradient on the tape."""
    live = [(x._node, vjp) for x, vjp in edges if type(x) is Tensor and x._node is not None]
    if not live or result.dtype.kind not in "fc" or not recording.get():
        return Tensor(result)

    def adjoint(grad: Sharded) -> Flow:
        return ((node, vjp(grad)) for node, vjp in live)

    return Tensor(result, Node(result.dtype, tuple(node for node, _ in live), adjoint))


def snapshot(x: Tensor) -> Tensor:
    """Another tensor with `x`'s present value, through which gradients reach `x`."""
    return record(x._data, (x, lambda grad: grad))


def gradient_form(operand: Layout, dtype: np.dtype, computed_in: Layout) -> tuple[Layout, np.dtype]:
    """The layout and dtype in which an op gives an operand's gradient.

    A replicated operand that every shard used gets a term from each, which is yet to be summed.
    """
    if operand.is_replicated and computed_in.num_shards:
        return terms(operand.shape, computed_in.num_shards), accumulator(dtype)
    return operand, dtype


def linear(
    x: Tensor, layout: Layout, forward: Kernel, backward: Kernel, dtype: Any = None
) -> Tensor:
    """An op on each block whose adjoint needs nothing but the gradient."""
    data = x._data
    mesh, own_dtype = data.mesh, data.dtype
    result = compute(mesh, layout, own_dtype if dtype is None else dtype, forward, data)
    if x._node is None:
        return Tensor(result)
    back = gradient_form(data.layout, own_dtype, layout)
    return record(result, (x, lambda grad: compute(mesh, *back, backward, grad)))


def fresh(result: Tensor, x: Tensor) -> Tensor:
    """A public op's result is never the very tensor that it was given."""
    return snapshot(result) if result is x else result
