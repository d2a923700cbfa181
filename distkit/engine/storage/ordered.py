"""The ordered sum: terms are combined along one fixed tree, wherever they lie."""

import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from distkit.core.devices.base import Array, Device
from distkit.core.layout.placement import Placement, part_start
from distkit.core.layout.tree import Subtree, evaluate, subtrees
from distkit.core.mesh import Mesh
from distkit.engine.storage.sharded import PARALLEL_SIZE
from distkit.engine.storage.summing import unify_nans

# Up to this many bytes, all ranks fetch all subtrees in one all-gather.
SMALL_BYTES = 1 << 16
# Above it, each rank combines slices of this size: they stay in a CPU's cache from arrival to
# departure. A GPU wants few, large launches.
SLICE_BYTES = {"cpu": 1 << 21, "cuda": 1 << 26}
_LEAST_SLOT_BYTES = 1 << 15  # of shared memory: a smaller copy costs less than its call


@functools.lru_cache(maxsize=64)
def _subtrees_by_rank(placement: Placement, count: int) -> list[list[Subtree]]:
    ranks = range(placement.num_ranks)
    return [subtrees((0, count), placement.shards_of(rank, count)) for rank in ranks]


class OrderedReduction:
    """Combines `count` terms, dealt to ranks by `placement`, with the ufunc named `combine`."""

    def __init__(
        self, mesh: Mesh, placement: Placement, count: int, combine: str, device: Device
    ) -> None:
        self.mesh, self.transport, self.device = mesh, mesh.transport, device
        self.tree: Subtree = (0, count)
        self.held = placement.shards_of(mesh.rank, count)
        self.by_rank = _subtrees_by_rank(placement, count)
        self.trees = [tree for owned in self.by_rank for tree in owned]
        self.combine = getattr(self.device.xp, combine)

    def run(
        self,
        terms: Sequence[Array],
        out: Array,
        mirrors: Sequence[Array] = (),
        trees: Sequence[Subtree] | None = None,
    ) -> None:
        """Reduce this rank's flat `terms` into `out` on every rank, and into its `mirrors`.

        Those are on this reduction's device, and may be among the terms. `trees` says what each
        term stands for, if not for one leaf.
        """
        signature = hash((self.tree[1], out.size, out.itemsize)) & (2**63 - 1)
        trees = [(i, i + 1) for i in self.held] if trees is None else trees
        leaves = {tree: self.device.put(term) for tree, term in zip(trees, terms)}
        # Each element is combined on one rank only, too late for an error to reach the others.
        with np.errstate(all="ignore"):
            if self.transport.size == 1:
                self._alone(leaves, out, mirrors)
                return
            if out.nbytes * len(self.trees) <= SMALL_BYTES:
                self.device.call(self._all_gather, signature, leaves, out)
            else:
                # Only a check says that the others have left the desks.
                self.transport.check(signature, always=not self.transport.uses_network)
                if (slots := self._slots(out.dtype)) is not None:
                    self._at_desks(signature, slots, leaves, out)
                else:
                    self.device.call(self._in_rounds, leaves, out)
        for mirror in mirrors:
            self.device.copy(mirror, out)

    def _value(self, tree: Subtree, known: Mapping[Subtree, Array], out: Array) -> None:
        if evaluate(tree, known, self.combine, out=out) is not out:
            self.device.copy(out, known[tree])
        if tree == self.tree and tree[1] > 1:
            unify_nans(self.device, out)

    def _slice_size(self, out: Array) -> int:
        return SLICE_BYTES[self.device.kind] // int(out.itemsize)

    def _alone(self, leaves: Mapping[Subtree, Array], out: Array, mirrors: Sequence[Array]) -> None:
        def reduce(start: int, stop: int) -> None:
            for first in range(start, stop, step):
                part = slice(first, min(first + step, stop))
                self._value(self.tree, _cut(leaves, part), out[part])
                for mirror in mirrors:
                    self.device.copy(mirror[part], out[part])

        step = self._slice_size(out)
        on_threads = self.device.kind == self.mesh.devices[0].kind == "cpu"
        workers = self.mesh.devices if on_threads else (self.device,)
        shares = _shares(0, out.size, len(workers))
        tasks = [(device, (share.start, share.stop)) for device, share in zip(workers, shares)]
        self.device.run(reduce, tasks, out.size >= PARALLEL_SIZE)

    def _all_gather(self, signature: int, leaves: Mapping[Subtree, Array], out: Array) -> None:
        table = self.device.empty((len(self.trees), out.size), out.dtype)
        known = {tree: table[row] for row, tree in enumerate(self.trees)}
        for tree in self.by_rank[self.mesh.rank]:
            self._value(tree, leaves, known[tree])
        counts = [len(owned) * out.size for owned in self.by_rank]
        self.transport.all_gather(signature, table.reshape(-1), counts)
        self._value(self.tree, known, out)

    def _in_rounds(self, leaves: Mapping[Subtree, Array], out: Array) -> None:
        """Reduce-scatter and all-gather, a slice per rank at a time."""
        rank, size = self.mesh.rank, self.transport.size
        others = [peer for peer in range(size) if peer != rank]
        width = min(self._slice_size(out), math.ceil(out.size / size))
        inbox = {
            tree: self.device.empty((width,), out.dtype) for r in others for tree in self.by_rank[r]
        }
        # Each round's results travel with the next round's terms, which halves the waiting.
        done = [out[:0]] * size
        for start in range(0, out.size, width * size):
            shares = _shares(start, min(start + width * size, out.size), size)
            mine = shares[rank]
            arrived = _cut(inbox, slice(mine.stop - mine.start))
            self.transport.transfer(
                {r: [done[rank], *self._own_subtrees(_cut(leaves, shares[r]))] for r in others},
                {r: [done[r], *(arrived[tree] for tree in self.by_rank[r])] for r in others},
            )
            self._value(self.tree, {**_cut(leaves, mine), **arrived}, out[mine])
            done = [out[share] for share in shares]
        self.transport.transfer({r: [done[rank]] for r in others}, {r: [done[r]] for r in others})

    def _slots(self, dtype: np.dtype) -> np.ndarray | None:
        """Shared memory, by writer, side, reader and subtree; None if there is too little."""
        size, desks = self.transport.size, self.device.kind == "cpu" and self.transport.desks()
        shape = size, 2, size, max(map(len, self.by_rank))
        if not desks or (nbytes := len(desks) // math.prod(shape)) < _LEAST_SLOT_BYTES:
            return None
        count = math.prod(shape) * (nbytes // dtype.itemsize)
        return np.frombuffer(desks, dtype, count).reshape(*shape, -1)

    def _at_desks(
        self, signature: int, slots: np.ndarray, leaves: Mapping[Subtree, Array], out: Array
    ) -> None:
        """`_in_rounds` on one host, where MPI takes twice as long to copy between processes.

        Rounds use the two sides in turn, so one check a round keeps readers and writers apart. A
        rank's slot for itself has its result.
        """
        rank, size = self.mesh.rank, self.transport.size
        others, step = [peer for peer in range(size) if peer != rank], size * slots.shape[-1]
        done = [out[:0]] * size
        for number, start in enumerate(range(0, out.size + step, step)):
            now, before = slots[:, number % 2], slots[:, 1 - number % 2]
            shares = _shares(min(start, out.size), min(start + step, out.size), size)
            for r in others:
                for slot, term in zip(now[rank, r], self._own_subtrees(_cut(leaves, shares[r]))):
                    slot[: term.size] = term
                    self.transport.count_sent(term.nbytes)
            self.transport.check(signature, always=True)
            for r in others:
                done[r][...] = before[r, r, 0, : done[r].size]
            done = [out[share] for share in shares]
            if count := done[rank].size:
                known = _cut(leaves, shares[rank])
                for r in others:
                    known.update(zip(self.by_rank[r], now[r, rank, :, :count]))
                self._value(self.tree, known, done[rank])
                now[rank, rank, 0, :count] = done[rank]
                self.transport.count_sent(done[rank].nbytes * len(others))

    def _own_subtrees(self, leaves: Mapping[Subtree, Array]) -> list[Array]:
        return [evaluate(tree, leaves, self.combine) for tree in self.by_rank[self.mesh.rank]]


def _cut(arrays: Mapping[Subtree, Array], part: slice) -> dict[Subtree, Array]:
    return {tree: array[part] for tree, array in arrays.items()}


def _shares(start: int, stop: int, parts: int) -> list[slice]:
    edges = [start + part_start(stop - start, parts, part) for part in range(parts + 1)]
    return [slice(edges[part], edges[part + 1]) for part in range(parts)]
