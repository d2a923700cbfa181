"""Where a sparse matrix has entries, and the plan by which shards fetch the columns they name."""

import functools
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from distkit.core.devices.base import Array
from distkit.core.layout.layouts import Layout, split_layout
from distkit.core.layout.spans import Spans, even_spans
from distkit.core.mesh import Mesh
from distkit.engine.storage.letters import Parts, swap, told
from distkit.engine.storage.sharded import Sharded, Slot, compute, per_block, ragged, slots
from distkit.engine.storage.summing import unify_nans

_SWAP = 6  # the signature of a `Fetch`'s messages


class Rows(NamedTuple):
    """One shard of a CSR matrix without its values, on the host."""

    indptr: np.ndarray
    indices: np.ndarray


def compact(numbers: np.ndarray, limit: int) -> np.ndarray:
    """A copy in SciPy's choice of dtype, so that no product has to convert it."""
    return numbers.astype(np.int32 if limit < 2**31 else np.int64)


class Pattern:
    """It never changes, so matrices that differ only in their values share one, and its plan."""

    def __init__(
        self, mesh: Mesh, shape: tuple[int, int], rows: Spans, entries: Layout, own: Sequence[Rows]
    ) -> None:
        self.mesh, self.shape, self.entries, self.own = mesh, shape, entries, own
        # For a square matrix the result of a product is laid out for the next one.
        self.spans = rows, rows if shape[0] == shape[1] else even_spans(shape[1], len(rows))

    def layout(self, axis: int, others: tuple[int, ...] = ()) -> Layout:
        """Of a vector or matrix that has a row for each position on this matrix's `axis`."""
        return split_layout((self.shape[axis], *others), 0, self.spans[axis])

    def coordinates(self, axis: int) -> Sharded:
        """Each entry's row or column."""

        def kernel(slot: Slot) -> Array:
            indptr, indices = self.own[slot.position]
            if axis:
                return slot.device.put(indices)
            rows = np.arange(len(indptr) - 1) + self.spans[0].starts[slot.index]
            return slot.device.put(np.repeat(rows, np.diff(indptr)))

        return compute(self.mesh, self.entries, np.dtype(np.int64), kernel)

    @functools.cached_property
    def has_duplicates(self) -> bool:
        """Whether a place is stored twice, as CSR's three arrays allow. Asking is collective."""
        import scipy.sparse

        def merges(indptr: np.ndarray, indices: np.ndarray) -> bool:
            arrays = np.ones(len(indices), bool), indices, indptr
            block = scipy.sparse.csr_array(arrays, (len(indptr) - 1, self.shape[1]), copy=True)
            block.sum_duplicates()
            return bool(block.nnz < len(indices))

        return any(self.mesh.transport.share(any(merges(*rows) for rows in self.own)))

    @functools.cached_property
    def fetch(self) -> "Fetch":
        return Fetch(self)


class _Reader(NamedTuple):
    """A shard's matrix, with its columns numbered as in the vector that it fetches."""

    indptr: Array
    indices: Array
    width: int
    runs: dict[int, slice]  # the part of that vector that each owner fills


class Fetch:
    """Which entries of a vector each shard sends to each other one. Making it is collective."""

    def __init__(self, pattern: Pattern) -> None:
        self.mesh = mesh = pattern.mesh
        self.layout = ragged(pattern.entries.num_shards)
        found = per_block(mesh, self.layout, _renumbered, pattern, heavy=True)
        self.readers: list[_Reader] = [reader for reader, _ in found]
        asked = told(mesh, self.layout, [wanted.items() for _, wanted in found])
        self._asked: list[dict[int, Any]] = [
            {reader: rows if type(rows) is slice else slot.device.put(rows) for reader, rows in own}
            for slot, own in zip(slots(mesh, self.layout), asked)
        ]

    def gathered(self, x: Sharded) -> Sharded:
        """For each shard, the rows of `x` that its columns name."""

        def pick(slot: Slot, block: Array) -> Parts:
            return {reader: block[rows] for reader, rows in self._asked[slot.position].items()}

        def allocate(slot: Slot) -> Array:
            shape = (self.readers[slot.position].width, *x.layout.shape[1:])
            return slot.device.empty(shape, x.dtype)

        result = compute(self.mesh, self.layout, x.dtype, allocate)
        picked = per_block(self.mesh, x.layout, pick, x)
        swap(self.mesh, self.layout, picked, self._runs(result), _SWAP)
        return result

    def scattered(self, parts: Sharded, layout: Layout) -> Sharded:
        """The adjoint of `gathered`. An owner adds in the order of the shards."""

        def allocate(slot: Slot) -> Parts:
            return {
                reader: slot.device.empty((_length(rows), *layout.shape[1:]), parts.dtype)
                for reader, rows in self._asked[slot.position].items()
            }

        def add(slot: Slot) -> Array:
            block = slot.zeros(parts.dtype)
            for reader, rows in self._asked[slot.position].items():
                block[rows] += arrived[slot.position][reader]
            unify_nans(slot.device, block)
            return block

        arrived = per_block(self.mesh, layout, allocate)
        swap(self.mesh, self.layout, self._runs(parts), arrived, _SWAP)
        return compute(self.mesh, layout, parts.dtype, add)

    def _runs(self, data: Sharded) -> list[Parts]:
        return [
            {owner: block[run] for owner, run in reader.runs.items()}
            for block, reader in zip(data.blocks, self.readers)
        ]


def _length(rows: Any) -> int:
    return int(rows.stop - rows.start if type(rows) is slice else len(rows))


def _renumbered(slot: Slot, pattern: Pattern) -> tuple[_Reader, dict[int, Any]]:
    """Columns keep their order. Returns also the rows that each owner must send."""
    (indptr, indices), spans = pattern.own[slot.position], pattern.spans[1]
    named, places = _distinct(indices, spans.starts[slot.index], spans.stops[slot.index])
    edges = np.searchsorted(named, [*spans.starts, pattern.shape[1]]).tolist()
    runs = {owner: slice(*ends) for owner, ends in enumerate(pairwise(edges)) if ends[0] < ends[1]}
    wanted: dict[int, Any] = {}
    for owner, run in runs.items():
        rows = named[run] - spans.starts[owner]
        is_run = rows[-1] - rows[0] + 1 == len(rows)
        wanted[owner] = slice(int(rows[0]), int(rows[-1]) + 1) if is_run else rows
    limit = max(len(named), len(indices), len(indptr))
    indptr, places = (slot.device.put(compact(part, limit)) for part in (indptr, places))
    return _Reader(indptr, places, len(named), runs), wanted


def _distinct(indices: np.ndarray, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
    """The columns to fetch, and each index's place among them.

    They include all of the shard's own, from `start` to `stop`, which are then one plain copy.
    """
    is_far = (indices < start) | (indices >= stop)
    far, inverse = np.unique(indices[is_far], return_inverse=True)
    before = int(np.searchsorted(far, start))
    places = indices.astype(np.intp) + (before - start)
    places[is_far] = inverse + (inverse >= before) * (stop - start)
    return np.concatenate([far[:before], np.arange(start, stop), far[before:]]), places
