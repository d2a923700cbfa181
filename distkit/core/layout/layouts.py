"""How a logical array is laid out in blocks."""

import functools
import math
from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from distkit.core.layout.spans import Spans, even_spans

Shape = tuple[int, ...]


class Layout:
    """A shape and one of four arrangements. Interned, so compare with `is`.

    - Split: `num_shards` blocks, holding `spans` of axis `split`.
    - Replicated: one whole block on every rank.
    - Terms: `num_shards` whole blocks, whose sum is the value.
    - Rooted: one whole block, on rank `root` alone.

    A user's tensor is split or replicated; the others exist inside an op.
    """

    def __init__(
        self, shape: Shape, split: int | None, spans: Any, num_shards: int, root: int | None
    ) -> None:
        self.shape = shape
        self.ndim = len(shape)
        self.size = math.prod(shape)
        self.split = split
        self.spans: Spans = spans
        self.num_shards = num_shards
        self.root = root
        self.is_terms = split is None and num_shards > 0
        self.is_replicated = num_shards == 0 and root is None
        # Elements in an average block of a user's tensor.
        is_tensor = self.is_replicated or split is not None
        self.mean_block = self.size // (num_shards or 1) if is_tensor else -1
        self.text = f"{shape} {self._arrangement()}"

    def __repr__(self) -> str:
        return self.text

    def _arrangement(self) -> str:
        if self.split is not None:
            return f"split on axis {self.split} into {self.spans.text}"
        if self.is_terms:
            return f"in {self.num_shards} terms"
        return "replicated" if self.root is None else f"on rank {self.root}"

    def block_shape(self, shard: int) -> Shape:
        if self.split is None:
            return self.shape
        return with_length(self.shape, self.split, self.spans.count(shard))

    @functools.lru_cache(maxsize=1024)  # noqa: B019 (layouts are small, and come again)
    def transposed(self, order: tuple[int, ...]) -> "Layout":
        shape = tuple(self.shape[axis] for axis in order)
        return self.reshaped(shape, None if self.split is None else order.index(self.split))

    @functools.lru_cache(maxsize=1024)  # noqa: B019
    def reshaped(self, shape: Shape, axis: int | None) -> "Layout":
        """The same shards under another shape, in which the split axis is `axis`."""
        if self.split is None or axis is None:
            return _intern(shape, None, None, self.num_shards, self.root)
        return split_layout(shape, axis, self.spans)


_interned: WeakValueDictionary[tuple[Any, ...], Layout] = WeakValueDictionary()


def _intern(*key: Any) -> Layout:
    found = _interned.get(key)
    if found is None:
        found = _interned[key] = Layout(*key)
    return found


@functools.lru_cache(maxsize=1024)
def replicated(shape: Shape) -> Layout:
    return _intern(shape, None, None, 0, None)


def rooted(shape: Shape, root: int) -> Layout:
    return _intern(shape, None, None, 0, root)


def terms(shape: Shape, num_shards: int) -> Layout:
    return _intern(shape, None, None, num_shards, None)


def split_layout(shape: Shape, axis: int, spans: Spans) -> Layout:
    return _intern(shape, axis, spans, len(spans), None)


def balanced(shape: Shape, axis: int | None, num_shards: int) -> Layout:
    """`np.array_split`'s layout along `axis`; replicated if `axis` is None."""
    if axis is None:
        return replicated(shape)
    return split_layout(shape, axis, even_spans(shape[axis], num_shards))


def with_length(shape: Sequence[Any], axis: int, length: Any) -> tuple[Any, ...]:
    """`shape`, or any other tuple with an entry per axis, with one entry replaced."""
    return (*shape[:axis], length, *shape[axis + 1 :])


# NumPy's takes microseconds, and programs ask about the same few shapes again and again.
broadcast_shape = functools.lru_cache(maxsize=1024)(np.broadcast_shapes)
