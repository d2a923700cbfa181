"""`recompute`: trade a function's part of the tape for running it twice."""

from collections.abc import Callable, Iterator
from typing import Any

from distkit import generator, tape
from distkit.devices.arrays import is_array
from distkit.devices.base import Array
from distkit.ops.calls import refuse_inside_shard
from distkit.ops.strided import Footprint, overlaps
from distkit.storage.sharded import Sharded, Slot, per_block
from distkit.tape import Flow, Node
from distkit.tensors import Tensor

_CHANGED = (
    "recompute: in backward, fn did not do what it did at first. Pass whatever it reads that "
    "changes later, such as a loop's state or counter, as arguments of recompute."
)


def recompute(fn: Callable[..., Any], *tensors: Any) -> Any:
    """Return `fn(*tensors)`, a tensor or a tuple, keeping only the inputs for backward.

    `fn` runs again in backward, with the same random draws. It may use tensors that it closes
    over, and they get their gradients, but if its results come out differently, backward raises.
    """
    refuse_inside_shard("recompute")
    segment = _Segment(fn, tensors)
    result, since = segment.run()
    outputs = _as_tuple(result)
    nodes = [y._node for y in outputs if _is_tracked(y)]
    if not nodes or not tape.recording.get():
        return result
    segment.sources = tape.frontier(nodes, since)
    segment.checksums = _checksums(outputs)
    hub = Node(nodes[0].dtype, tuple(segment.sources), segment.adjoint)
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
        self.fn = fn
        self.inputs = [_frozen(x) for x in inputs]
        self.draws = generator.snapshot()
        self.sources: list[Node] = []
        self.checksums: list[Array] = []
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
            raise RuntimeError(_CHANGED)
        self._compare(outputs)
        return [(outputs[position]._node, grad) for position, grad in self.grads.items()], since

    def _compare(self, outputs: tuple[Any, ...]) -> None:
        def compare() -> None:
            if list(map(int, again)) != list(map(int, self.checksums)):
                raise RuntimeError(_CHANGED)

        again = _checksums(outputs)
        split = [y for y in outputs if _is_tracked(y) and y.split is not None]
        if split:
            split[0].mesh.transport.together(compare)
        else:
            compare()


def _checksums(outputs: tuple[Any, ...]) -> list[Array]:
    """One per local block, left on its device. With `check="off"`, `fn` need not repeat exactly."""
    checked = [y._data for y in outputs if _is_tracked(y) and y.mesh.check != "off"]
    return [s for data in checked for s in per_block(data.mesh, data.layout, _sum_of_bits, data)]


def _sum_of_bits(slot: Slot, block: Array) -> Array:
    block = Footprint(slot.xp, block).base if overlaps(block) else block
    halves = (block.real, block.imag) if block.dtype.kind == "c" else (block,)
    return slot.xp.stack([a.view(f"u{a.itemsize}").sum(dtype="u8") for a in halves]).sum()


def _frozen(value: Any) -> Any:
    """`value` as it is now, whatever `fn` or its caller write to it later."""
    if type(value) is Tensor:
        return Tensor(value._data, value._node)
    if type(value) is dict:
        return {key: _frozen(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return _rebuilt(value, map(_frozen, value))
    return value.copy() if is_array(value) else value


def _rebuilt(like: Any, entries: Any) -> Any:
    """`entries` in a list, tuple or named tuple, as `like` is."""
    return getattr(like, "_make", type(like))(entries)
