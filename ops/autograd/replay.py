"""Passing gradients back along a graph, from the newest node to the oldest."""

import heapq
from collections.abc import Callable, Sequence
from typing import Any

from distkit.engine.tape import Flow, Node, Takes
from distkit.engine.tensors import Tensor
from distkit.ops.autograd.graph import Graph
from distkit.ops.autograd.parts import Parts

# Looking an enum's member up costs more than the rest of a test.
_TERMS, _PARTS = Takes.TERMS, Takes.PARTS


class Replay:
    """One backward pass. The order of its work depends on the graph alone, so ranks keep step.

    `on_split` is called once, at the first gradient that is not replicated.
    """

    def __init__(
        self, graph: Graph, retain: bool, on_split: Callable[[], Any] | None = None
    ) -> None:
        self.uses, self.targets, self.ends = graph.uses, graph.targets, graph.ends
        self.retain, self.on_split = retain, on_split
        self.open: dict[Node, Parts] = {}  # nodes that have a gradient, and uses still to come
        self.ready: list[tuple[int, Node, Tensor | None]] = []  # a heap, newest first
        self.news: list[tuple[Node, Tensor | None]] = []

    def run(self, seeds: list[tuple[Node, Tensor]]) -> Flow:
        """Yield the parts of each target's gradient as they arise, and None after its last use.

        `seeds`, the gradients of the graph's roots, is emptied so that they can be freed.
        """
        used: Sequence[Node] = [node for node, _ in seeds]
        self._deliver(seed for seed in seeds if seed[0] in self.uses)
        seeds.clear()
        while True:
            self._release(used)
            while self.news:
                yield self.news.pop(0)
            if not self.ready:
                return
            _, node, grad = heapq.heappop(self.ready)
            self._deliver(node.adjoint(node, grad, self.uses))
            del grad
            used = self._leave(node)

    def _deliver(self, flow: Flow) -> None:
        for node, grad in flow:
            if self.on_split and grad is not None and not grad._data.layout.is_replicated:
                self.on_split()
                self.on_split = None
            while node.takes >= _PARTS and node not in self.targets:
                ((node, grad),) = node.adjoint(node, grad, self.uses)
            if node in self.ends:
                self.news.append((node, grad))
                continue
            if node not in self.open:
                self.open[node] = Parts(node.dtype)
            if grad is not None:
                self.open[node].add(grad)

    def _release(self, used: Sequence[Node]) -> None:
        """Count a use of each node as done, and finish those that have no more."""
        stack, uses = list(used), self.uses
        while stack:
            node = stack.pop()
            if node in uses:
                uses[node] -= 1
                if not uses[node]:
                    stack += self._finish(node)

    def _finish(self, node: Node) -> Sequence[Node]:
        """Deal with a node whose gradient is all there. Returns the uses that this ends."""
        parts = self.open.pop(node, None)
        if node in self.ends:
            self.news.append((node, None))
        elif parts is None:
            # A view has passed its parts on already. Any other node has had none.
            return self._leave(node) if node.takes >= _PARTS else node.parents
        elif node.takes is _TERMS and node not in self.targets:
            for part in parts.sums.values():
                self._deliver(node.adjoint(node, part, self.uses))
            return self._leave(node)
        else:
            total = parts.total()
            heapq.heappush(self.ready, (-node.number, node, total))
            if node in self.targets:
                self.news += (node, total), (node, None)
        return ()

    def _leave(self, node: Node) -> Sequence[Node]:
        """The parents of a node whose work is done."""
        parents = node.parents
        if not (self.retain or node.lasts):
            node.adjoint, node.parents = None, ()
        return parents
