"""Adds up the gradients of a rank's shards as they appear, in the fixed order."""

import functools
import threading
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from distkit.core.layout.tree import Subtree, evaluate, halves, subtrees


def ordered_sum(terms: Mapping[int, Any], count: int) -> Any:
    """The sum of numbers or arrays over `count` shards, of which only some have a term."""

    def add(a: Any, b: Any) -> Any:
        return b if a is None else a if b is None else a + b

    return evaluate((0, count), {(i, i + 1): terms.get(i) for i in range(count)}, add)


@functools.cache
def summed_as(dtype: torch.dtype) -> torch.dtype:
    """Half precision has too few digits to be summed in."""
    return torch.promote_types(dtype, torch.float32)


def writable(x: torch.Tensor) -> torch.Tensor:
    """`x` as a term that may be added to: itself if nothing else can see it, else a copy.

    Autograd may hand one tensor, or views of it, to several parameters and nodes.
    """
    storage = x.untyped_storage()
    is_alone = storage.resizable() and torch._C._storage_Use_Count(storage._cdata) <= 2
    is_whole = x.is_contiguous() and x.nbytes == storage.nbytes()
    if is_alone and is_whole and x.dtype == summed_as(x.dtype):
        return x
    return x.to(summed_as(x.dtype), memory_format=torch.contiguous_format, copy=True)


class Sums:
    """For each name, the sums over the largest subtrees that lie within the shards `held`.

    Two siblings are added as soon as both are there, so about log2 of the shards wait at a time.
    """

    def __init__(self, names: Iterable[str], count: int, held: range) -> None:
        self.tops = subtrees((0, count), held)
        self._above: dict[Subtree, tuple[Subtree, Subtree]] = {}  # the parent and the sibling
        for top in self.tops:
            self._link(top)
        self._terms: dict[str, dict[Subtree, Any]] = {name: {} for name in names}
        self._lock = threading.Lock()

    def _link(self, tree: Subtree) -> None:
        if tree[1] - tree[0] > 1:
            left, right = halves(tree)
            self._above |= {left: (tree, right), right: (tree, left)}
            self._link(left)
            self._link(right)

    def put(self, name: str, shard: int, term: torch.Tensor | None) -> None:
        """Called once for each name and held shard, on any thread. None counts as nothing."""
        tree, terms = (shard, shard + 1), self._terms[name]
        while True:
            with self._lock:
                parent, sibling = self._above.get(tree, (tree, None))
                if sibling is None or sibling not in terms:
                    terms[tree] = term
                    return
                earlier = terms.pop(sibling)
            tree, term = parent, added(earlier, term)

    def is_complete(self, name: str) -> bool:
        return all(top in self._terms[name] for top in self.tops)

    def take(self, name: str, top: Subtree) -> torch.Tensor | None:
        return self._terms[name].pop(top, None)


def added(earlier: torch.Tensor | None, term: torch.Tensor | None) -> torch.Tensor | None:
    """Which of two numbers comes first changes no bit of their sum."""
    if earlier is None or term is None:
        return term if earlier is None else earlier
    return writable(earlier).add_(term.to(earlier.device))
