"""`recompute`: trade a function's part of the tape for running it twice."""

from collections.abc import Callable, Container
from typing import Any

from distkit.core import generator
from distkit.core.devices.arrays import is_array
from distkit.core.mesh import keeping_default
from distkit.engine import tape
from distkit.engine.tape import Flow, Node
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.calls import refuse_inside_shard, trace
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.memory_order import copy_of
from distkit.engine.toolkit.recording import frozen
from distkit.ops.autograd.fingerprints import Fingerprint, Trace
from distkit.ops.autograd.graph import Graph, oldest_first
from distkit.ops.autograd.replay import Replay

_CHANGED = (
    "recompute: in backward, fn did not do what it did at first. Pass whatever it reads that "
    "changes later, such as a loop's state or counter, as arguments of recompute."
)


@op(check=False)
def recompute(fn: Callable[..., Any], *tensors: Any) -> Any:
    """Return `fn(*tensors)`, a tensor or a tuple, keeping only the inputs for backward.

    `fn` runs again in backward, with the same random draws. It may use tensors that it closes
    over, and they get their gradients. If its results, its calls or the values that those read
    have changed, backward raises. With `check="off"` it does not compare them.
    """
    refuse_inside_shard("recompute")
    if not tape.recording.get():
        result = fn(*map(_frozen, tensors))
        _as_tuple(result)
        return result
    segment = _Segment(fn, tensors)
    result, run = segment.run()
    outputs = _as_tuple(result)
    nodes = [y._node for y in outputs if _is_tracked(y)]
    if not nodes:
        return result
    segment.sources = oldest_first(Graph(nodes, run.since).ends)
    segment.first = _fingerprint(outputs, run)
    hub = Node(nodes[0].dtype, tuple(segment.sources), segment.adjoint)
    cut = [segment.output(i, y, hub) if _is_tracked(y) else y for i, y in enumerate(outputs)]
    if (outer := trace.get()) is not None:
        outer.add_segment(segment.inputs, segment.first, [y._node for y in cut if _is_tracked(y)])
    if not isinstance(result, tuple | list):
        return cut[0]
    return _rebuilt(result, cut)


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
        self.fn = keeping_default(fn)
        self.inputs = [_frozen(x) for x in inputs]
        self.draws = generator.snapshot()
        self.sources: list[Node] = []
        self.first = Fingerprint()  # of the first run
        self.grads: dict[int, Tensor] = {}

    def run(self) -> tuple[Any, Trace]:
        run = Trace(self.inputs)
        token = trace.set(run)
        try:
            return self.fn(*map(_frozen, self.inputs)), run
        finally:
            trace.reset(token)

    def output(self, position: int, y: Tensor, hub: Node) -> Tensor:
        def collect(node: Node, grad: Tensor, wanted: Container[Node]) -> Flow:
            self.grads[position] = grad
            return [(hub, None)]

        return copy_of(Tensor(y._data, Node(y.dtype, (hub,), collect)), y)

    def adjoint(self, hub: Node, _: None, wanted: Container[Node]) -> Flow:
        seeds, since = self._rebuild()
        self.grads = {}
        targets = [node for node in self.sources if node in wanted]
        graph = Graph([node for node, _ in seeds], since, targets)
        # A recorded pass refers to the rebuilt nodes, so they must last.
        for node, grad in Replay(graph, retain=tape.recording.get()).run(seeds):
            if grad is not None:
                yield node, grad

    def _rebuild(self) -> tuple[list[tuple[Node, Tensor]], int]:
        present = generator.snapshot()
        generator.restore(self.draws)
        try:
            with tape.set_recording(True):
                result, run = self.run()
        finally:
            generator.restore(present)
        outputs = _as_tuple(result)
        nodes = [y._node for y in outputs if _is_tracked(y)]
        is_rooted_alike = Graph(nodes, run.since).ends == set(self.sources)
        if not (is_rooted_alike and self.first.equals(_fingerprint(outputs, run))):
            raise RuntimeError(_CHANGED)
        return [(outputs[at]._node, grad) for at, grad in self.grads.items()], run.since


def _fingerprint(outputs: tuple[Any, ...], run: Trace) -> Fingerprint:
    """Equal results are not enough: `k * v` is zero for any `k` where `v` is."""
    checked = {i: y for i, y in enumerate(outputs) if _is_tracked(y) and y.mesh.check != "off"}
    found = run.leading_to([y._node for y in checked.values()])
    found.calls.update(repr(list(checked)).encode())
    for y in checked.values():
        found.add_values(y._data)
    return found


def _frozen(value: Any) -> Any:
    """`value` as it is now, whatever `fn` or its caller write to it later."""
    if type(value) is Tensor:
        return copy_of(frozen(value), value)
    if type(value) is dict:
        return {key: _frozen(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return _rebuilt(value, map(_frozen, value))
    return value.copy() if is_array(value) else value


def _rebuilt(like: Any, entries: Any) -> Any:
    """`entries` in a list, tuple or named tuple, as `like` is."""
    return getattr(like, "_make", type(like))(entries)
