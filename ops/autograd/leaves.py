"""Leaves, `backward` and `recompute`."""

from typing import Any

import numpy as np

from distkit import tape
from distkit.ops.core.calls import collective, note
from distkit.ops.core.movement import relayout
from distkit.ops.core.operands import cast, lend, mesh_of
from distkit.ops.core.recording import snapshot
from distkit.storage.sharded import Sharded, compute
from distkit.tape import Node
from distkit.tensors import Tensor


def set_requires_grad(x: Tensor, flag: bool) -> Tensor:
    if flag and x.dtype.kind not in "fc":
        raise RuntimeError(f"only float and complex tensors can require a gradient, not {x.dtype}")
    if not flag and x._node is not None and not x._node.leaf:
        raise RuntimeError("requires_grad can be turned off only on a leaf; use x.detach()")
    if not flag:
        x._node = None
    elif x._node is None:
        x._node = Node(x.dtype, leaf=x)
    return x


def duplicate(x: Tensor) -> Tensor:
    """For the `copy` module: a leaf gives a new leaf. Values are shared until one is written."""
    if x._node is None or not x._node.leaf:
        return snapshot(x)
    twin = x.detach().requires_grad_()
    twin._grad = None if x._grad is None else x._grad.detach()
    return twin


def _like(op: str, x: Tensor, grad: Any) -> Tensor:
    """`grad` in `x`'s layout and dtype, with no history."""
    grad = lend(grad, mesh_of([x, grad])).detach()
    if grad.shape != x.shape:
        raise RuntimeError(f"{op}: the gradient has shape {grad.shape}, the tensor {x.shape}")
    return cast(relayout(grad, x._data.layout), x.dtype)


def set_grad(x: Tensor, value: Any) -> None:
    if value is not x._grad:
        x._grad = None if value is None else _like("grad", x, value)


@collective
def backward(x: Tensor, grad: Any = None, retain_graph: bool = False) -> None:
    if x._node is None:
        raise RuntimeError(
            "backward: this tensor does not require a gradient; call requires_grad_() on an "
            "input, and compute the result outside no_grad()"
        )
    seed = _ones(x) if grad is None else _like("backward", x, grad)._data
    leaves = tape.frontier([x._node])

    def note_call() -> None:
        # From a replicated loss, the call is collective only if it reaches split tensors.
        note(x.mesh, "backward", x=x, grad=grad)

    # A derivative may be infinite where the value was fine; as in PyTorch, that is no warning.
    with tape.no_grad(), np.errstate(all="ignore"):
        arrived = tape.replay([(x._node, seed)], retain_graph, on_split=note_call)
        del seed
        totals = tape.totals(leaves, [arrived.pop(leaf, {}) for leaf in leaves])
        for leaf, total in zip(leaves, totals):
            owner = leaf.leaf() if leaf.leaf else None
            if owner is not None and owner._node is leaf and total is not None:
                before = owner._grad
                owner._grad = Tensor(total if before is None else tape.add(before._data, total))


def _ones(x: Tensor) -> Sharded:
    if x.size != 1 or x.dtype.kind == "c":
        raise RuntimeError(
            f"backward: without `grad` the tensor must be one real number, not {x.dtype} "
            f"{x.shape}; reduce it, or pass a gradient of its shape"
        )
    dtype = x.dtype
    return compute(x.mesh, x._data.layout, dtype, lambda slot: slot.xp.ones(slot.shape, dtype))
