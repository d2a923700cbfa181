"""What ops are built from: conversion, recording, and movement with its adjoint."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

import distkit as dk
from distkit.devices.arrays import is_array
from distkit.devices.base import Array
from distkit.layout.layouts import Layout, Shape, replicated, terms
from distkit.layout.plans import Plan, copy_plan
from distkit.mesh import Mesh, get_mesh
from distkit.ops.core.intake import plain_array
from distkit.storage.exchange import exchange
from distkit.storage.sharded import Kernel, Sharded, accumulator, compute, copied
from distkit.tape import Flow, Node, recording
from distkit.tensors import Tensor

# An input, and the function from the result's gradient to that input's. It must not refer to a
# Tensor, which can be rebound, but to the `_data` that it needs; only that is kept alive.
Edge = tuple[Any, Callable[[Sharded], Sharded]]


def checked_dtype(dtype: Any) -> np.dtype:
    """`dtype` in the machine's byte order, if tensors can have it."""
    found: np.dtype = np.dtype(dtype)
    if found.char not in "?bBhHiIlLqQefdFD":
        raise TypeError(
            f"dtype {found} is not supported; use bool, an integer type, float16, float32, "
            "float64, complex64 or complex128"
        )
    return np.dtype(found.name) if not found.isnative or found.char in "qQ" else found


def checked_shape(shape: Any) -> Shape:
    dims = tuple(map(operator.index, shape if isinstance(shape, Iterable) else (shape,)))
    if any(dim < 0 for dim in dims):
        raise ValueError(f"negative dimensions are not allowed: {dims}")
    return dims


def checked_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    """`axis` as a tuple of non-negative axes; None means all."""
    return tuple(range(ndim)) if axis is None else normalize_axis_tuple(axis, ndim)


def checked_root(op: str, root: Any, mesh: Mesh) -> int:
    if not 0 <= operator.index(root) < mesh.num_ranks:
        raise ValueError(f"{op}: root={root} is not a rank of this mesh of {mesh.num_ranks}")
    return operator.index(root)


def mesh_of(values: Iterable[Any]) -> Mesh:
    """The mesh of the tensors among `values`, or the default one."""
    found = None
    for value in values:
        if type(value) is Tensor:
            if found is not None and value._data.mesh is not found:
                raise ValueError(
                    "tensors of two meshes cannot be mixed; init() was called between their "
                    "creation. Carry the data over with x.numpy()."
                )
            found = value._data.mesh
    return found or get_mesh()


def as_tensor(value: Any, mesh: Mesh | None = None, borrow: bool = False) -> Tensor:
    """`value` itself if it is a tensor, else a replicated one.

    With `borrow` the caller's array is used as it is where possible. That is only for ops that
    neither keep it nor return a view of it.
    """
    x = lend(value, mesh)
    if not x._data.is_lent:
        return x
    (array,), device = x._data.blocks, x.mesh.devices[0]
    as_it_is = borrow and array.dtype == x.dtype and array.flags.c_contiguous
    block = device.put(array) if as_it_is else device.clone(array, x.dtype)
    return Tensor(Sharded(x.mesh, x._data.layout, x.dtype, [block]))


def lend(value: Any, mesh: Mesh | None = None, dtype: Any = None) -> Tensor:
    """`as_tensor`, but an array is not read until `relayout` or `move` takes the local rows of it.

    The result is fit for those, and for `cast`, alone. `dtype` is for reading Python numbers.
    """
    if type(value) is Tensor:
        return value
    if holds_tensors(value):
        # Through NumPy they would lose their gradients.
        return dk.stack(value)
    array = plain_array(value, None if is_array(value) else dtype)
    return _lent(mesh or get_mesh(), array, checked_dtype(array.dtype))


def _lent(mesh: Mesh, array: Array, dtype: np.dtype) -> Tensor:
    data = Sharded(mesh, replicated(array.shape), dtype, [array])
    data.is_lent = True
    return Tensor(data)


def holds_tensors(value: Any) -> bool:
    if not isinstance(value, list | tuple):
        return False
    kinds = set(map(type, value))
    return Tensor in kinds or (
        not kinds.isdisjoint((list, tuple)) and any(map(holds_tensors, value))
    )


def as_tensors(*values: Any, borrow: bool = False) -> list[Tensor]:
    """Tensors of one mesh. Nothing is borrowed that the tape might keep."""
    mesh = mesh_of(values)
    values = tuple(lend(value, mesh) for value in values)
    # Asked only now, since a list may have held tensors that need a gradient.
    borrow = borrow and not needs_grad(*values)
    return [as_tensor(value, mesh, borrow) for value in values]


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


def move(plan: Plan, sources: Sequence[Tensor]) -> Tensor:
    """Run `plan`. The adjoint of any movement is its plan reversed."""
    result = exchange(plan, [x._data for x in sources])
    if not needs_grad(*sources):
        return Tensor(result)

    def adjoint_of(back: Plan) -> Callable[[Sharded], Sharded]:
        return lambda grad: exchange(back, [grad])

    return record(result, *zip(sources, map(adjoint_of, plan.reversed())))


def relayout(x: Tensor, layout: Layout) -> Tensor:
    """`x` in `layout`; `x` itself if it has it, so a public op must `snapshot` the result."""
    if x._data.layout is layout and not x._data.is_lent:
        return x
    return move(copy_plan(x._data.layout, layout), [x])


def gathered(x: Tensor) -> Tensor:
    return relayout(x, x._data.layout if x.split is None else replicated(x.shape))


def cast(x: Tensor, dtype: np.dtype) -> Tensor:
    """`x` as `dtype`; `x` itself if it has it. The tape casts the gradient back."""
    if x._data.is_lent:
        return _lent(x.mesh, x._data.blocks[0], dtype)
    return x if x.dtype == dtype else record(copied(x._data, dtype), (x, lambda grad: grad))
