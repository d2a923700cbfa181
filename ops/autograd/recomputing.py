"""`recompute`: trade a function's part of the tape for running it twice."""

from collections.abc import Callable, Container
from typing import Any

from xxhash import xxh3_64_digest

from distkit import generator, tape
from distkit.devices.arrays import is_array
from distkit.errors import warn
from distkit.mesh import keeping_default
from distkit.ops.autograd.fingerprints import fingerprints
from distkit.ops.autograd.graph import Graph, oldest_first
from distkit.ops.autograd.replay import Replay
from distkit.ops.core.calls import refuse_inside_shard, traced_calls
from distkit.ops.core.declaration import op
from distkit.ops.core.recording import frozen
from distkit.tape import Flow, Node
from distkit.tensors import Tensor

_REMEDY = (
    "Pass whatever it reads that changes later, such as a loop's state or counter, as arguments "
    "of recompute."
)
_CHANGED = f"recompute: in backward, fn did not do what it did at first. {_REMEDY}"
_OTHER_CALLS = (
    "recompute: in backward, fn gave the same results by other calls than at first, so the "
    f"gradient may be wrong. {_REMEDY}"
)


@op(check=False)
def recompute(fn: Callable[..., Any], *tensors: Any) -> Any:
    """Return `fn(*tensors)`, a tensor or a tuple, keeping only the inputs for backward.

    `fn` runs again in backward, with the same random draws. It may use tensors that it closes
    over, and they get their gradients, but if its results come out differently, backward raises.
    It warns if only the calls differ, as `k * v` does for another `k` where `v` is zero. With
    `check="off"` it does neither.
    """
    refuse_inside_shard("recompute")
    segment = _Segment(fn, tensors)
    result, since, calls = segment.run()
    outputs = _as_tuple(result)
    nodes = [y._node for y in outputs if _is_tracked(y)]
    if not nodes or not tape.recording.get():
        return result
    segment.sources = oldest_first(Graph(nodes, since).ends)
    segment.results, segment.calls = _Results(outputs), _digest(calls, nodes, since)
    hub = Node(nodes[0].dtype, tuple(segment.sources), segment.adjoint)
    if (outer := traced_calls.get()) is not None:
        outer[hub.number] = segment.calls
    cut = [segment.output(i, y, hub) if _is_tracked(y) else y for i, y in enumerate(outputs)]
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
        self.results, self.calls = _Results(()), b""
        self.grads: dict[int, Tensor] = {}

    def run(self) -> tuple[Any, int, dict[int, bytes]]:
        """`fn`'s result, a number below that of every node that it made, and its calls."""
        calls: dict[int, bytes] = {}
        since, token = tape.next_number(), traced_calls.set(calls)
        try:
            return self.fn(*map(_frozen, self.inputs)), since, calls
        finally:
            traced_calls.reset(token)

    def output(self, position: int, y: Tensor, hub: Node) -> Tensor:
        def collect(node: Node, grad: Tensor, wanted: Container[Node]) -> Flow:
            self.grads[position] = grad
            return [(hub, None)]

        return Tensor(y._data, Node(y.dtype, (hub,), collect))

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
                result, since, calls = self.run()
        finally:
            generator.restore(present)
        outputs = _as_tuple(result)
        nodes = [y._node for y in outputs if _is_tracked(y)]
        if Graph(nodes, since).ends != set(self.sources):
            raise RuntimeError(_CHANGED)
        self.results.compare(_Results(outputs))
        if self.results.checked and _digest(calls, nodes, since) != self.calls:
            warn(_OTHER_CALLS)
        return [(outputs[position]._node, grad) for position, grad in self.grads.items()], since


def _digest(calls: dict[int, bytes], nodes: list[Node], since: int) -> bytes:
    """Of the calls that led to `nodes`. Others, say for a log, do not touch the gradient."""
    numbers = (node.number for node in tape.reachable(nodes, since) if node.number >= since)
    return xxh3_64_digest(b"".join(calls.get(number, b"") for number in numbers))


class _Results:
    """What tells one run's results from another's. With `check="off"`, they need not repeat."""

    def __init__(self, outputs: tuple[Any, ...]) -> None:
        tracked = {i: y._data for i, y in enumerate(outputs) if _is_tracked(y)}
        self.checked = [
            (i, data.mesh, data.layout, data.dtype)
            for i, data in tracked.items()
            if data.mesh.check != "off"
        ]
        self.values = [value for i, *_ in self.checked for value in fingerprints(tracked[i])]

    def compare(self, other: "_Results") -> None:
        def compare_values() -> None:
            if list(map(int, self.values)) != list(map(int, other.values)):
                raise RuntimeError(_CHANGED)

        if self.checked != other.checked:
            raise RuntimeError(_CHANGED)
        meshes = [mesh for _, mesh, layout, _ in self.checked if layout.split is not None]
        if meshes:
            meshes[0].transport.together(compare_values)
        else:
            compare_values()


def _frozen(value: Any) -> Any:
    """`value` as it is now, whatever `fn` or its caller write to it later."""
    if type(value) is Tensor:
        return frozen(value)
    if type(value) is dict:
        return {key: _frozen(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return _rebuilt(value, map(_frozen, value))
    return value.copy() if is_array(value) else value


def _rebuilt(like: Any, entries: Any) -> Any:
    """`entries` in a list, tuple or named tuple, as `like` is."""
    return getattr(like, "_make", type(like))(entries)
