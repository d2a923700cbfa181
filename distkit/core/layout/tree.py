"""The fixed pairwise tree over shard numbers that every sum over shards follows."""

from collections.abc import Callable, Mapping
from typing import TypeVar

T = TypeVar("T")
Subtree = tuple[int, int]  # the shards from one number up to another


def halves(tree: Subtree) -> tuple[Subtree, Subtree]:
    """The left child holds the largest power of two that leaves something for the right."""
    start, stop = tree
    middle = start + (1 << ((stop - start - 1).bit_length() - 1))
    return (start, middle), (middle, stop)


def subtrees(tree: Subtree, held: range) -> list[Subtree]:
    """The largest subtrees of `tree` that lie wholly within the shards `held`."""
    if not held or held.stop <= tree[0] or tree[1] <= held.start:
        return []
    if held.start <= tree[0] and tree[1] <= held.stop:
        return [tree]
    return [part for half in halves(tree) for part in subtrees(half, held)]


def evaluate(
    tree: Subtree, known: Mapping[Subtree, T], combine: Callable[..., T], **at_top: T
) -> T:
    """The value of `tree`, from the values of subtrees that cover it.

    The keywords `at_top`, such as `out`, go to the last call of `combine` alone.
    """
    if tree in known:
        return known[tree]
    left, right = halves(tree)
    return combine(evaluate(left, known, combine), evaluate(right, known, combine), **at_top)
