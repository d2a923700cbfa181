"""Leaves: the tensors that collect a gradient."""

from typing import Any

from distkit.core.devices.dtypes import INEXACT
from distkit.engine.tape import Node
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.memory_order import copy_of
from distkit.engine.toolkit.movement import relayout
from distkit.engine.toolkit.operands import cast, lend, mesh_of
from distkit.engine.toolkit.recording import snapshot
from distkit.engine.toolkit.views import as_array, set_node


def set_requires_grad(x: Tensor, flag: bool) -> Tensor:
    if flag and x.dtype.kind not in INEXACT:
        raise RuntimeError(f"only float and complex tensors can require a gradient, not {x.dtype}")
    if not flag and x._node is not None and not x._node.leaf:
        raise RuntimeError("requires_grad can be turned off only on a leaf; use x.detach()")
    if not flag and x._node is not None:
        set_node(x, None)
    elif flag and x._node is None:
        set_node(as_array(x), Node(x.dtype, leaf=x))
    return x


def duplicate(x: Tensor) -> Tensor:
    """For the `copy` module: a leaf gives a new leaf. Values are shared until one is written."""
    if x._node is None or not x._node.leaf:
        return copy_of(snapshot(x), x)
    twin = x.detach().requires_grad_()
    twin._grad = None if x._grad is None else as_array(x._grad.detach())
    return twin


def as_gradient(op: str, x: Tensor, grad: Any) -> Tensor:
    """`grad` in `x`'s layout and dtype."""
    grad = lend(grad, mesh_of([x, grad]))
    if grad.shape != x.shape:
        raise RuntimeError(f"{op}: the gradient has shape {grad.shape}, the tensor {x.shape}")
    return cast(relayout(grad, x._data.layout), x.dtype)


def set_grad(x: Tensor, value: Any) -> None:
    if value is not x._grad:
        x._grad = None if value is None else as_array(Tensor(as_gradient("grad", x, value)._data))
