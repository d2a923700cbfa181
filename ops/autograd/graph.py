"""The part of the tape that one backward pass goes through."""

from collections.abc import Collection, Iterable

from distkit.engine.tape import Node


class Graph:
    """The nodes on the way from `roots` to the `targets`, and how often each is used there.

    The way ends at leaves, and at nodes older than `since`. Those ends are the targets unless
    others are given. If part of the way was freed, this raises, before anything has changed.
    """

    def __init__(
        self, roots: Iterable[Node], since: int = 0, targets: Collection[Node] | None = None
    ) -> None:
        self.uses: dict[Node, int] = {}
        self.ends: set[Node] = set()
        self._walk(list(roots), since)
        self.targets = self.ends if targets is None else self.uses.keys() & targets
        if targets is not None:
            self._prune()

    def _walk(self, stack: list[Node], since: int) -> None:
        uses = self.uses
        while stack:
            node = stack.pop()
            if node in uses:
                uses[node] += 1
                continue
            uses[node] = 1
            if node.leaf or node.number < since:
                self.ends.add(node)
            elif node.adjoint is None:
                raise RuntimeError(
                    "backward: this graph was freed by an earlier backward() or grad(); pass "
                    "retain_graph=True to that one, compute the result again, or detach() a "
                    "tensor that is reused only for its value"
                )
            else:
                stack += node.parents

    def _prune(self) -> None:
        """Drop the nodes that lead to no target. Parents are older, so theirs is settled first."""
        for node in oldest_first(self.uses):
            if node not in self.ends and self.uses.keys().isdisjoint(node.parents):
                self.ends.add(node)
            if node in self.ends and node not in self.targets:
                del self.uses[node]


def oldest_first(nodes: Iterable[Node]) -> list[Node]:
    return sorted(nodes, key=lambda node: node.number)
