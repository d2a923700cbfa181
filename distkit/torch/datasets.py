"""`batches` for a map-style Dataset: each rank loads and collates its own shards."""

import contextlib
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, default_collate

from distkit.core.devices.foreign import imported, is_torch, torch_single_threaded, tracked_by_torch
from distkit.core.generator import Generator
from distkit.core.layout.layouts import Layout, balanced, split_layout
from distkit.core.mesh import Mesh, get_mesh
from distkit.core.nests import Path, hollow, leaves, map_leaves, spelled
from distkit.core.profiling.recorder import timed
from distkit.core.transports.process.workers import shelter, starting_workers
from distkit.engine.storage.sharded import Slot, compute, slots
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import is_supported
from distkit.engine.toolkit.calls import note
from distkit.torch.seeding import COLLATION, SAMPLE, borrowed_generators
from distkit.training.epochs import Epoch, order_of
from distkit.training.shards import PerShard

_OP = "torch.batches"


def batches(
    dataset: Any,
    *,
    batch_size: int,
    shuffle: bool = False,
    seed: int | None = None,
    epoch: int | None = None,
    start: int = 0,
    drop_last: bool = False,
    num_workers: int = 0,
    collate_fn: Callable[[list[Any]], Any] | None = None,
) -> "DatasetBatches":
    """Iterate over one epoch of a map-style Dataset, in the order of `distkit.batches`.

    A batch has the structure that `collate_fn` gives, a tuple or a dict for instance, and holds
    split tensors. While a sample loads, the global generators of PyTorch, NumPy and Python are
    seeded by `seed`, `epoch` and its index. Without `seed` and `epoch`, each call has new seeds.

    Args:
        num_workers: how many processes load ahead for each rank; with 0 the rank itself loads.
        collate_fn: joins the samples of one shard, as in a DataLoader. A part that does not make
            up one array over the shards, such as text, becomes a `PerShard`.
    """
    mesh = get_mesh()
    if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__len__"):
        raise TypeError(
            f"{_OP}: needs a map-style dataset, with __len__ and __getitem__, not "
            f"{type(dataset).__name__}"
        )
    if operator.index(num_workers) < 0:
        raise ValueError(f"{_OP}: num_workers={num_workers} cannot be negative")
    order = order_of(mesh, shuffle, seed, epoch, start)
    note(mesh, _OP, samples=len(dataset), batch_size=batch_size, drop_last=drop_last, **order)
    plan = Epoch(_OP, len(dataset), batch_size, drop_last, **order)
    if not shuffle and seed is None and epoch is None:
        plan.epoch = _pass_number(mesh.generator, is_resumed=start > 0)
    plan.check_seed()
    shards = _OwnShards(dataset, collate_fn or default_collate, plan, mesh)
    return DatasetBatches(mesh, plan, shards, num_workers)


def _pass_number(generator: Generator, is_resumed: bool) -> int:
    """Counted and not drawn, so that an evaluation between epochs leaves the dropout as it is."""
    if not (is_resumed and generator._passes):
        generator._passes += 1
    return generator._passes - 1


class _OwnShards:
    """A dataset whose item is this rank's collated shards of one batch, by their numbers."""

    def __init__(self, dataset: Any, collate: Callable[..., Any], plan: Epoch, mesh: Mesh) -> None:
        self.dataset, self.collate, self.plan = dataset, collate, plan
        # Not the mesh, which a worker can neither unpickle nor use.
        self.count = mesh.num_shards
        self.held = mesh.placement.shards_of(mesh.rank, self.count)

    def __getitem__(self, first: int) -> dict[int, Any]:
        spans = balanced((len(self.plan.rows(first)),), 0, self.count).spans
        # Workers have one thread, and results must not depend on who loads.
        with borrowed_generators() as seed, torch_single_threaded():
            return {
                shard: self._load(first + spans.starts[shard], first + spans.stops[shard], seed)
                for shard in self.held
                if spans.count(shard)
            }

    def _load(self, start: int, stop: int, seed: Callable[..., None]) -> Any:
        samples = []
        for index in self.plan.samples_at(start, stop).tolist():
            seed(SAMPLE, self.plan.seed, self.plan.epoch, index)
            try:
                samples.append(self.dataset[index])
            except Exception as error:
                error.add_note(f"Raised in {_OP}, for sample {index} of the dataset.")
                raise
        seed(COLLATION, self.plan.seed, self.plan.epoch, start)
        return self.collate(samples)


def _as_loaded(item: Any) -> Any:
    return item


class DatasetBatches(Iterator[Any]):
    """The batches that are still to come."""

    def __init__(self, mesh: Mesh, plan: Epoch, shards: Any, num_workers: int) -> None:
        self._mesh, self._plan, self._firsts = mesh, plan, plan.firsts
        loader = DataLoader(
            shards,
            batch_size=None,
            sampler=plan.firsts,
            num_workers=num_workers,
            collate_fn=_as_loaded,
            generator=torch.Generator(),  # else it would draw from the user's
            worker_init_fn=shelter,
        )
        with starting_workers() if num_workers else contextlib.nullcontext():
            self._loaded = iter(loader)

    def __len__(self) -> int:
        return len(self._firsts)

    def __next__(self) -> Any:
        if not self._firsts:
            self._loaded = iter(())  # which ends the workers
            raise StopIteration
        return self.next_batch()

    @timed
    def next_batch(self) -> Any:
        mesh, rows, self._firsts = self._mesh, self._plan.rows(self._firsts[0]), self._firsts[1:]
        note(mesh, _OP, rows=rows)
        batch = _Batch(mesh, balanced((len(rows),), 0, mesh.num_shards))
        return batch.joined(mesh.transport.together(lambda: batch.take(next(self._loaded))))


class _Batch:
    """Joins collated shards. A list or tuple at the top holds fields; further down, samples."""

    def __init__(self, mesh: Mesh, rows: Layout) -> None:
        self.mesh, self.rows = mesh, rows
        self.shards: dict[int, Any] = {}
        self.parts: dict[int, dict[Path, Any]] = {}

    def take(self, collated: dict[int, Any]) -> list[tuple[Any, dict[Path, Any]]]:
        """Keep this rank's shards, and describe each: its containers, and the form of each part."""
        described = []
        for number, value in collated.items():
            self.shards[number] = shard = map_leaves(_plain, value, sequences=True)
            fields = _fields(shard)
            self.parts[number] = parts = leaves(fields)
            rows = self.rows.spans.count(number)
            forms = {path: _form(part, rows) for path, part in parts.items()}
            described.append(((_top(shard), hollow(fields)), forms))
        return described

    def joined(self, offers: list[list[tuple[Any, dict[Path, Any]]]]) -> Any:
        ((top, fields), forms), *others = (shard for offer in offers for shard in offer)
        if any(other.keys() != forms.keys() for _, other in others):
            return self._per_shard(self.shards)

        def join(path: Path, _: Any) -> Any:
            own = {number: parts[path] for number, parts in self.parts.items()}
            is_array = forms[path] and all(other[path] == forms[path] for _, other in others)
            return self._tensor(own, *forms[path]) if is_array else self._per_shard(own)

        joined = map_leaves(join, fields)
        return joined if top is None else getattr(top, "_make", tuple)(joined.values())

    def _per_shard(self, own: dict[int, Any]) -> PerShard:
        held = slots(self.mesh, self.rows)
        return PerShard(self.mesh, self.rows, [own.get(slot.index) for slot in held])

    def _tensor(self, own: dict[int, Any], row_shape: tuple[int, ...], dtype: np.dtype) -> Tensor:
        def kernel(slot: Slot) -> Any:
            return slot.device.clone(own[slot.index]) if slot.index in own else slot.empty(dtype)

        layout = split_layout(self.rows.shape + row_shape, 0, self.rows.spans)
        return Tensor(compute(self.mesh, layout, dtype, kernel))


def _plain(path: Path, value: Any) -> Any:
    if tracked_by_torch(value):
        raise RuntimeError(
            f"{_OP}: {spelled('batch', path)} needs a gradient, but none would reach the dataset. "
            "Put its detach() in the dataset, or compute it in the model."
        )
    return imported(value) if is_torch(value) and value.layout == torch.strided else value


def _top(shard: Any) -> type | None:
    return type(shard) if isinstance(shard, list | tuple) else None


def _fields(shard: Any) -> Any:
    return dict(enumerate(shard)) if _top(shard) else shard


def _form(part: Any, rows: int) -> tuple[tuple[int, ...], np.dtype] | None:
    """The shape of a row and the dtype, if `part` can be a shard of a tensor."""
    if type(part) is np.ndarray and part.shape[:1] == (rows,) and is_supported(part.dtype):
        return part.shape[1:], part.dtype
    return None
