"""`batches`: every sample once per epoch, each rank reading only its own rows."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from distkit.devices.base import Array
from distkit.layout.layouts import balanced
from distkit.mesh import Mesh
from distkit.ops.core.arguments import checked_dtype
from distkit.ops.core.calls import note
from distkit.ops.core.intake import plain_array
from distkit.ops.core.movement import relayout
from distkit.ops.core.operands import mesh_of
from distkit.ops.indexing.reading import take
from distkit.ops.kernels.random import epoch_order
from distkit.ops.splitting import cut
from distkit.storage.sharded import Slot, compute
from distkit.tensors import Tensor


def batches(
    *arrays: Any,
    batch_size: int,
    shuffle: bool = False,
    seed: int = 0,
    epoch: int = 0,
    start: int = 0,
    drop_last: bool = False,
) -> "Batches":
    """Iterate over one epoch: a tuple of split tensors per batch, one for each of `arrays`.

    `arrays` are arrays, memory maps or tensors with a sample in each row. Nothing is padded or
    repeated, so the last batch may be short. The result has a `len`, for progress bars.

    Args:
        shuffle: take the samples in an order that depends on `seed` and `epoch` alone.
        start: skip this many batches, to resume an epoch.
        drop_last: leave out a short last batch.
    """
    mesh = mesh_of(arrays)
    order = {"shuffle": shuffle, "seed": seed, "epoch": epoch, "start": start}
    note(mesh, "batches", arrays=arrays, batch_size=batch_size, drop_last=drop_last, **order)
    sources = [x[...] if type(x) is Tensor else plain_array(x) for x in arrays]
    lengths = [x.shape[:1] for x in sources]
    if len(set(lengths)) != 1 or not lengths[0]:
        shapes = [x.shape for x in sources]
        raise ValueError(f"batches: needs arrays with one length along axis 0, not shapes {shapes}")
    if operator.index(batch_size) < 1 or operator.index(start) < 0:
        raise ValueError(
            f"batches: batch_size={batch_size} must be positive, start={start} not negative"
        )
    for x in sources:
        checked_dtype(x.dtype)
    (samples,) = lengths[0]
    if shuffle:
        # Refuses a bad seed or epoch now, and on every rank.
        epoch_order(samples, 0, 0, seed=seed, epoch=epoch)
    end = samples - samples % batch_size if drop_last else samples
    firsts = range(start * batch_size, end, batch_size)
    return Batches(mesh, sources, firsts, {"seed": seed, "epoch": epoch} if shuffle else None)


class Batches(Iterator[tuple[Tensor, ...]]):
    """The batches that are still to come."""

    def __init__(
        self, mesh: Mesh, sources: list[Any], firsts: range, shuffle: dict[str, int] | None
    ) -> None:
        self._mesh, self._sources, self._firsts, self._shuffle = mesh, sources, firsts, shuffle
        self._samples = len(sources[0])

    def __len__(self) -> int:
        return len(self._firsts)

    def __next__(self) -> tuple[Tensor, ...]:
        if not self._firsts:
            raise StopIteration
        rows = range(self._firsts[0], min(self._firsts[0] + self._firsts.step, self._samples))
        self._firsts = self._firsts[1:]
        note(self._mesh, "batches", rows=rows)
        return tuple(self._batch(source, rows) for source in self._sources)

    def _batch(self, source: Any, rows: range) -> Tensor:
        mesh = self._mesh
        layout = balanced((len(rows), *source.shape[1:]), 0, mesh.num_shards)
        if self._shuffle is None and type(source) is Tensor:
            part = relayout(source[rows.start : rows.stop], layout)
            return Tensor(part._data, part._node)
        if self._shuffle is None:
            return Tensor(cut(mesh, source[rows.start : rows.stop], layout, source.dtype))
        if type(source) is Tensor:
            return relayout(take(source, self._indices(rows), axis=0), layout)
        dtype = checked_dtype(source.dtype)

        def read(slot: Slot) -> Array:
            return slot.device.clone(source[self._order(slot, rows)], dtype)

        return Tensor(compute(mesh, layout, dtype, read))

    def _order(self, slot: Slot, rows: range) -> np.ndarray:
        """The samples of one shard of a batch."""
        first = rows.start + slot.start
        return epoch_order(self._samples, first, first + slot.shape[0], **self._shuffle or {})

    def _indices(self, rows: range) -> Tensor:
        def kernel(slot: Slot) -> Array:
            return slot.device.put(self._order(slot, rows))

        layout = balanced((len(rows),), 0, self._mesh.num_shards)
        return Tensor(compute(self._mesh, layout, np.dtype(np.int64), kernel))
