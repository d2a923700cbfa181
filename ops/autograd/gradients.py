"""`backward` and `grad`: one pass over the tape, for all leaves or for chosen tensors."""

from collections.abc import Container, Iterable, Sequence
from typing import Any

import numpy as np

from distkit.engine.storage.buckets import ALONE_BYTES
from distkit.engine.storage.sharded import compute
from distkit.engine.tape import Flow, Node, recording, set_recording
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.calls import collective, note
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.recording import frozen
from distkit.engine.toolkit.views import as_array
from distkit.ops.autograd.escapes import refuse_marks
from distkit.ops.autograd.graph import Graph
from distkit.ops.autograd.leaves import as_gradient
from distkit.ops.autograd.parts import Parts, added, totals
from distkit.ops.autograd.replay import Replay


@collective
def backward(
    x: Tensor, grad: Any = None, retain_graph: bool | None = None, create_graph: bool = False
) -> None:
    # A derivative may be infinite where the value was fine; as in PyTorch, that is no warning.
    with set_recording(bool(create_graph)), np.errstate(all="ignore"):
        seeds = [_seed("backward", x, grad)]
        roots = [seeds[0][0]]
        graph = Graph(roots)
        refuse_marks("backward", graph, roots)
        replay = _replay("backward", graph, retain_graph, x, grad)
        for leaf, total in _collect(replay.run(seeds)).items():
            owner = leaf.leaf() if leaf.leaf else None
            if owner is not None and owner._node is leaf:
                total = frozen(total) if owner._grad is None else added(owner._grad, total)
                owner._grad = as_array(total)
                owner._grad._data.finish()  # or it would hold on to what the tape held


@op(step=False)
def grad(
    output: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad: Any = None,
    *,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    allow_unused: bool = False,
) -> tuple[Any, ...]:
    """A tuple with the gradient of `output` for each of `inputs`. No tensor's `grad` changes.

    Args:
        output: a tensor; or a list, whose gradients are added.
        inputs: a tensor or a list of them. They need not be leaves.
        grad: the gradient of `output`, or a list of them; None for one real number.
        retain_graph: keep the tape for another pass. It follows `create_graph` unless given.
        create_graph: record this pass too, so that its results have gradients.
        allow_unused: give None for an input that `output` does not depend on, and no error.

    >>> x = dk.tensor(2.0, requires_grad=True)
    >>> (slope,) = grad(x**3, x, create_graph=True)
    >>> slope.item(), grad(slope, x)[0].item()
    (12.0, 12.0)
    """
    outputs = _listed("output", output)
    given = [grad] * len(outputs) if type(output) is Tensor or grad is None else list(grad)
    if len(given) != len(outputs):
        raise ValueError(f"grad: there are {len(outputs)} outputs, but {len(given)} gradients")
    wanted = [_node("grad", x, f"input {i}") for i, x in enumerate(_listed("inputs", inputs))]
    with set_recording(bool(create_graph)), np.errstate(all="ignore"):
        seeds = [_seed("grad", *pair) for pair in zip(outputs, given)]
        # Nothing that is older than every input can lead to one.
        since = min(node.number for node in wanted) + 1
        roots = [node for node, _ in seeds]
        graph = Graph(roots, since, wanted)
        refuse_marks("grad", graph, roots)
        _require(wanted, graph.targets, allow_unused)
        found = _collect(_replay("grad", graph, retain_graph, outputs[0], grad).run(seeds))
    _require(wanted, found, allow_unused)
    for total in found.values():
        total._data.finish()
    return tuple(as_array(frozen(found[node])) if node in found else None for node in wanted)


def _listed(name: str, given: Any) -> list[Tensor]:
    tensors = [given] if type(given) is Tensor or not isinstance(given, Iterable) else list(given)
    if not tensors or any(type(x) is not Tensor for x in tensors):
        raise TypeError(f"grad: {name} must be a tensor, or a list of at least one")
    return tensors


def _require(wanted: list[Node], reached: Container[Node], allow_unused: bool) -> None:
    for position, node in enumerate(wanted):
        if node not in reached and not allow_unused:
            raise RuntimeError(
                f"grad: the output does not depend on input {position}; pass allow_unused=True "
                "to get None for it"
            )


def _node(op: str, x: Tensor, called: str) -> Node:
    if x._node is None:
        raise RuntimeError(
            f"{op}: {called} does not require a gradient; call requires_grad_() on an input, and "
            "compute the result outside no_grad(), or a gradient with create_graph=True"
        )
    return x._node


def _seed(op: str, x: Tensor, grad: Any) -> tuple[Node, Tensor]:
    node, dtype = _node(op, x, "this tensor" if op == "backward" else "the output"), x.dtype
    if grad is not None:
        given = as_gradient(op, x, grad)
        return node, frozen(given) if recording.get() else Tensor(given._data)
    if x.size != 1 or dtype.kind == "c":
        raise RuntimeError(
            f"{op}: without `grad` the tensor must be one real number, not {dtype} {x.shape}; "
            "reduce it, or pass a gradient of its shape"
        )
    ones = compute(x.mesh, x._data.layout, dtype, lambda slot: slot.xp.ones(slot.shape, dtype))
    return node, Tensor(ones)


def _replay(op: str, graph: Graph, retain: bool | None, x: Tensor, grad: Any) -> Replay:
    creates = recording.get()

    def note_call() -> None:
        # From a replicated loss, the call is collective only if it reaches split tensors.
        note(x.mesh, op, x=x, grad=grad, create_graph=creates)

    return Replay(graph, creates if retain is None else retain, note_call)


def _collect(news: Flow) -> dict[Node, Tensor]:
    """Each target's gradient. A large one is summed over shards at once, small ones together."""
    waiting: dict[Node, Parts] = {}
    found: dict[Node, Tensor | None] = {}
    for node, part in news:
        if part is not None:
            if node not in waiting:
                waiting[node] = Parts(node.dtype)
            waiting[node].add(part)
            del part
        elif node in waiting:
            waiting[node].combine_terms()
            if next(iter(waiting[node].sums)).size * node.dtype.itemsize >= ALONE_BYTES:
                found[node] = waiting.pop(node).total()
    found.update(zip(waiting, totals(list(waiting.values()))))
    return {node: total for node, total in found.items() if total is not None}
