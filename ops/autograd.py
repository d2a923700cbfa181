"""Leaves, `backward` and `recompute`."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from distkit import generator, tape
from distkit.ops.base import as_tensors, cast, relayout, snapshot
from distkit.ops.calls import collective, note, refuse_inside_shard
from distkit.storage.sharded import Sharded, compute
from distkit.tape import Flow, Node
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
    grad = as_tensors(x, grad)[1].detach()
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
        totals = tape.totals([arrived.pop(leaf, {}) for leaf in leaves])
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


def recompute(fn: Callable[..., Any], *tensors: Any) -> Any:
    """Return `fn(*tensors)`, a tensor or a tuple, keeping only the inputs for backward.

    `fn` runs again in backward, with the same random draws. It may use tensors that it closes
    over, and they get their gradients, but they must not change before backward.
    """
    refuse_inside_shard("recompute")
    segment = _Segment(fn, tensors)
    result, since = segment.run()
    outputs = _as_tuple(result)
    nodes = [y._node for y in outputs if _is_tracked(y)]
    if not nodes or not tape.recording.get():
        return result
    segment.sources = tape.frontier(nodes, since)
    hub = Node(nodes[0].dtype, tuple(segment.sources), segment.adjoint)
    cut = [segment.output(i, y, hub) if _is_tracked(y) else y for i, y in enumerate(outputs)]
    if not isinstance(result, tuple | list):
        return cut[0]
    return getattr(result, "_make", type(result))(cut)


def _as_tuple(result: Any) -> tuple[Any, ...]:
    outputs = tuple(result) if isinstance(result, tuple | list) else (result,)
    if any(isinstance(y, tuple | list | dict) for y in outputs):
        raise TypeError("recompute: fn must return a tensor or a flat tuple of tensors")
    return outputs


def _is_tracked(value: Any) -> bool:
    return type(value) is Tensor and value._node is not None


class _Segment:
    """A call whose part of the tape is dropped, and rebuilt when its gradients have arrived."""

    def __init__(self, fn: Callable[..., Any], inputs: tuple[Any, ...]) -> None:
        self.fn = fn
        self.inputs = [_frozen(x) for x in inputs]
        self.draws = generator.snapshot()
        self.sources: list[Node] = []
        self.grads: dict[int, Sharded] = {}

    def run(self) -> tuple[Any, int]:
        """`fn`'s result, and a number below that of every node that it made."""
        since = tape.next_number()
        return self.fn(*map(_frozen, self.inputs)), since

    def output(self, position: int, y: Tensor, hub: Node) -> Tensor:
        def collect(grad: Sharded | None) -> Flow:
            if grad is not None:
                self.grads[position] = grad
            return [(hub, None)]

        return Tensor(y._data, Node(y.dtype, (hub,), collect))

    def adjoint(self, _: None) -> Iterator[tuple[Node, Sharded | None]]:
        start, since = self._rebuild()
        self.grads = {}
        for node, arrived in tape.replay(start, False, since).items():
            for grad in arrived.values():
                yield node, grad

    def _rebuild(self) -> tuple[Flow, int]:
        present = generator.snapshot()
        generator.restore(self.draws)
        try:
            with tape.set_recording(True):
                result, since = self.run()
        finally:
            generator.restore(present)
        outputs = _as_tuple(result)
        again = tape.frontier([y._node for y in outputs if _is_tracked(y)], since)
        if again != self.sources:
            raise RuntimeError(
                "recompute: in backward, fn used other tensors than it did at first. Pass tensors "
                "that are reassigned, such as a loop's state, as arguments of recompute."
            )
        return [(outputs[position]._node, grad) for position, grad in self.grads.items()], since


def _frozen(value: Any) -> Any:
    """`value` as it is now, whatever `fn` or its caller write to it later."""
    if type(value) is Tensor:
        return Tensor(value._data, value._node)
    return value.copy() if isinstance(value, np.ndarray) else value
