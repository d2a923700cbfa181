"""The tape: a graph of adjoints, replayed from the newest node to the oldest."""

import contextlib
import heapq
import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from distkit.layout.layouts import Layout
from distkit.storage.ordered import settle_all
from distkit.storage.sharded import Sharded, accumulator, compute, copied

# What a node passes on: older nodes, each with a gradient, or with None just to wake it.
Flow = Iterable[tuple["Node", Sharded | None]]

recording: ContextVar[bool] = ContextVar("distkit_recording", default=True)
# Nodes are replayed by age. Ranks may skip numbers, but they agree on the order.
next_number = itertools.count().__next__


class Node:
    """How one result passes its gradient on. A leaf has no adjoint, and keeps what arrives.

    An op that understands a node's `shortcut` may pass its gradient to an older node instead.
    """

    __slots__ = ("adjoint", "dtype", "leaf", "number", "parents", "shortcut")

    def __init__(
        self,
        dtype: np.dtype,
        parents: tuple["Node", ...] = (),
        adjoint: Callable[[Any], Flow] | None = None,
        leaf: Any = None,
    ) -> None:
        self.number = next_number()
        self.dtype, self.parents, self.adjoint = dtype, parents, adjoint
        self.leaf = None if leaf is None else weakref.ref(leaf)
        self.shortcut: Any = None


@contextlib.contextmanager
def set_recording(flag: bool) -> Iterator[None]:
    token = recording.set(flag)
    try:
        yield
    finally:
        recording.reset(token)


def no_grad() -> contextlib._GeneratorContextManager[None]:
    """A block, or decorator, in which nothing is recorded and leaves may be written to."""
    return set_recording(False)


def add(first: Sharded, second: Sharded) -> Sharded:
    def kernel(slot: Any, a: Any, b: Any) -> Any:
        return slot.xp.add(a, b, out=slot.empty(first.dtype))

    return compute(first.mesh, first.layout, first.dtype, kernel, first, second)


# The gradients that have reached a node. A replicated node may get terms, of several counts, as
# well as whole arrays; terms are summed over shards only when the node's turn comes.
Arrived = dict[Layout, Sharded]


def totals(nodes: list[Node], arrivals: list[Arrived]) -> list[Sharded | None]:
    """One gradient per node; all their sums over shards share messages."""
    terms = [part for arrived in arrivals for part in arrived.values() if part.layout.is_terms]
    settled = iter(settle_all(terms) if terms else ())
    results = []
    for node, arrived in zip(nodes, arrivals):
        total = None
        for part in arrived.values():
            whole = _as(next(settled), node.dtype) if part.layout.is_terms else part
            total = whole if total is None else add(total, whole)
        results.append(total)
    return results


def reachable(roots: Iterable[Node], since: int = 0) -> Iterator[Node]:
    """Each node that `roots` lead to, nearest first; the way ends at nodes older than `since`."""
    queue = list(dict.fromkeys(roots))
    seen = set(queue)
    for node in queue:
        yield node
        for parent in node.parents if node.number >= since else ():
            if parent not in seen:
                seen.add(parent)
                queue.append(parent)


def frontier(roots: Iterable[Node], since: int = 0) -> list[Node]:
    """The leaves, and the nodes older than `since`, that `roots` lead to; oldest first.

    Raises if part of the way was freed, so that a replay fails before it changes anything.
    """
    found = []
    for node in reachable(roots, since):
        if node.leaf or node.number < since:
            found.append(node)
        elif node.adjoint is None:
            raise RuntimeError(
                "backward: this graph was freed by an earlier backward(); pass retain_graph=True "
                "to that one, or compute the result again"
            )
    return sorted(found, key=lambda node: node.number)


def can_replay(root: Node, limit: int = 256) -> bool:
    """Whether `backward` could still run from `root`, going by the `limit` nearest nodes.

    The limit keeps a loop that asks at every step from walking its whole history each time.
    """
    return all(node.leaf or node.adjoint for node in itertools.islice(reachable([root]), limit))


def replay(
    start: Flow, retain: bool, since: int = 0, on_split: Callable[[], Any] | None = None
) -> dict[Node, Arrived]:
    """Pass gradients back until they reach the `frontier`, and return what arrived there.

    `on_split` is called once, at the first gradient that is not replicated.
    """
    pending: dict[Node, Arrived] = {}
    queue: list[tuple[int, Node]] = []

    def deliver(flow: Flow) -> None:
        nonlocal on_split
        for node, grad in flow:
            if node not in pending:
                pending[node] = {}
                if not node.leaf and node.number >= since:
                    heapq.heappush(queue, (-node.number, node))
            if grad is None:
                continue
            if on_split and not grad.layout.is_replicated:
                on_split()
                on_split = None
            _accumulate(pending[node], grad, node.dtype)

    deliver(start)
    while queue:
        node = heapq.heappop(queue)[1]
        assert node.adjoint
        deliver(node.adjoint(totals([node], [pending.pop(node)])[0]))
        if not retain:
            node.adjoint, node.parents = None, ()
    return pending


def _as(grad: Sharded, dtype: np.dtype) -> Sharded:
    return grad if grad.dtype == dtype else copied(grad, dtype)


def _accumulate(arrived: Arrived, grad: Sharded, dtype: np.dtype) -> None:
    grad = _as(grad, accumulator(dtype) if grad.layout.is_terms else dtype)
    before = arrived.get(grad.layout)
    arrived[grad.layout] = grad if before is None else add(before, grad)
