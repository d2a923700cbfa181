"""What tells one run of a function from another, as far as its results and gradients go."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from xxhash import xxh3_64

from distkit.core.mesh import Mesh
from distkit.engine import tape
from distkit.engine.storage.sharded import Sharded
from distkit.engine.tape import Node
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.calls import trace
from distkit.engine.toolkit.describing import encode
from distkit.engine.toolkit.hashing import hash_of
from distkit.engine.toolkit.operands import holds_tensors
from distkit.ops.autograd.graph import oldest_first


class Fingerprint:
    """Calls and shapes, which all ranks see alike, and hashes of this rank's blocks."""

    def __init__(self) -> None:
        self.calls = xxh3_64()
        self.hashes: list[Any] = []  # a GPU's stay there until they are compared
        self.split_on: Mesh | None = None  # if any of the blocks are shards

    def add_values(self, data: Sharded) -> None:
        if data.in_parts:
            for operand in data.operands:
                self.add_values(operand)
        elif data.mesh.check != "off":
            self.calls.update(f"{data.layout.text} {data.dtype.char}".encode())
            self.hashes += _hashes(data)
            if data.layout.split is not None:
                self.split_on = data.mesh

    def add(self, other: "Fingerprint") -> None:
        self.calls.update(other.calls.digest())
        self.hashes += other.hashes
        self.split_on = self.split_on or other.split_on

    def equals(self, other: "Fingerprint") -> bool:
        """Collective if there are shards, since a change may lie in those of one rank."""

        def compare() -> bool:
            return list(map(int, self.hashes)) == list(map(int, other.hashes))

        if self.calls.digest() != other.calls.digest():
            return False
        return all(self.split_on.transport.together(compare)) if self.split_on else compare()


def _hashes(data: Sharded) -> list[Any]:
    """Kept until the next write, since a loop reads the same coefficients at every step."""
    kept = {} if data.is_lent else data.summary or {}
    if "blocks" not in kept:
        kept["blocks"] = [hash_of(block, in_place=True) for block in data.blocks]
        data.summary = kept
    return kept["blocks"]


class Trace:
    """The calls that make nodes during one run, with what each reads from outside the tape."""

    def __init__(self, inputs: Sequence[Any]) -> None:
        self.since = tape.next_number()  # below the number of every node that the run makes
        self._made: dict[int, Fingerprint] = {}  # by the node's number
        # Both runs get these very objects, so they need no hash.
        self._inputs = {id(x._data): at for at, x in enumerate(_each(inputs)) if type(x) is Tensor}

    def traced_call(self, fn: Callable[..., Any], described: Any, args: Any, kwargs: Any) -> Any:
        """Run the op `fn`. Its operands are read first, since it may write to one."""
        operands = list(_each([*args, *kwargs.values()]))
        if not any(type(x) is Tensor and x._node is not None for x in operands):
            return fn(*args, **kwargs)
        call, start = self._read(described(args, kwargs, None), operands), tape.next_number()
        # The op's own calls say nothing new, unless it runs a function of the user's.
        token = trace.set(self if any(map(_holds_function, operands)) else None)
        try:
            result = fn(*args, **kwargs)
        finally:
            trace.reset(token)
        # An assignment returns nothing, and gives its first argument a new node.
        for position, y in enumerate(_each(args[:1] if result is None else [result])):
            node = y._node if type(y) is Tensor else None
            if node is not None and y._view is not None and y._view.history.node.number > start:
                node = y._view.history.node  # a write to a view is in its base's history
            # Under no_grad, a write keeps the node that was there.
            if node is not None and (node.number > start or not tape.recording.get()):
                self._enter(node, call, position)
        return result

    def add_segment(self, inputs: Sequence[Any], inner: Fingerprint, results: list[Node]) -> None:
        """For a `recompute` within this one, whose own trace leaves its inputs out."""
        call = self._read(b"", list(_each(inputs)))
        call.add(inner)
        for position, node in enumerate(results):
            self._enter(node, call, position)

    def _enter(self, node: Node, call: Fingerprint, position: int) -> None:
        entry = self._made.setdefault(node.number, Fingerprint())
        entry.calls.update(b"%d" % position)
        entry.add(call)

    def _read(self, description: bytes, operands: list[Any]) -> Fingerprint:
        call = Fingerprint()
        call.calls.update(description)
        for x in operands:
            if type(x) is not Tensor:
                call.calls.update(encode(x, True))
            elif id(x._data) in self._inputs:
                call.calls.update(b"input %d" % self._inputs[id(x._data)])
            elif x._node is None or x._node.number < self.since:
                call.add_values(x._data)
        return call

    def leading_to(self, roots: list[Node]) -> Fingerprint:
        """Of the calls behind `roots`. Others, say for a log, do not touch the gradient."""
        nodes, whole = list(tape.reachable(roots, self.since)), Fingerprint()
        # Numbers differ from run to run, so nodes go by their place. Older ones keep their order.
        inner = [node for node in nodes if node.number >= self.since]
        older = oldest_first(node for node in nodes if node.number < self.since)
        places = {node: at for at, node in enumerate(inner + older)}
        whole.calls.update(repr([places[root] for root in roots]).encode())
        for node in inner:
            whole.calls.update(repr([places[parent] for parent in node.parents]).encode())
            if node.number in self._made:
                whole.add(self._made[node.number])
        return whole


def _holds_function(value: Any) -> bool:
    return any(map(callable, value if isinstance(value, list | tuple) else [value]))


def _each(values: Sequence[Any]) -> Iterator[Any]:
    """`values`, with dicts opened, and those lists that hold tensors."""
    for value in values:
        if type(value) is dict:
            yield from _each(list(value.values()))
        elif holds_tensors(value):
            yield from _each(value)
        else:
            yield value
