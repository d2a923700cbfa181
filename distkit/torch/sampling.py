"""What each batch of an epoch holds: by distkit's order, by a sampler, or from a stream."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from xxhash import xxh3_64

from distkit.core.devices.foreign import torch_single_threaded
from distkit.core.layout.layouts import balanced
from distkit.core.mesh import Mesh
from distkit.core.nests import is_constant, leaves
from distkit.torch.generators import global_generators, kept, set_state, state_of
from distkit.torch.seeding import SAMPLER, borrowed_generators
from distkit.training.epochs import Epoch


class Task(NamedTuple):
    """This rank's part of one batch."""

    rows: int  # of the whole batch
    digest: str | None  # of all that a sampler or stream has given in this epoch so far
    # For each shard with rows: its position in the epoch, and its indices or a stream's samples.
    shards: dict[int, tuple[int, list[Any]]]


def planned_tasks(mesh: Mesh, plan: Epoch) -> Iterator[Task]:
    for first in plan.firsts:
        rows = len(plan.rows(first))
        shards = {
            shard: (first + start, plan.samples_at(first + start, first + stop).tolist())
            for shard, start, stop in _own_spans(mesh, rows)
        }
        yield Task(rows, None, shards)


def given_tasks(mesh: Mesh, groups: Iterator[list[Any]]) -> Iterator[Task]:
    """Every rank goes through all `groups`, and keeps its own rows of each."""
    first, digest = 0, xxh3_64()
    for group in groups:
        if not group:
            raise ValueError("torch.batches: the batch_sampler gave an empty batch")
        for leaf in leaves(group, sequences=True).values():
            digest.update(_content(leaf))
        shards = {
            shard: (first + start, group[start:stop])
            for shard, start, stop in _own_spans(mesh, len(group))
        }
        yield Task(len(group), digest.hexdigest(), shards)
        first += len(group)


def _own_spans(mesh: Mesh, rows: int) -> Iterator[tuple[int, int, int]]:
    spans = balanced((rows,), 0, mesh.num_shards).spans
    for shard in mesh.placement.shards_of(mesh.rank, mesh.num_shards):
        if spans.count(shard):
            yield shard, spans.starts[shard], spans.stops[shard]


def _content(leaf: Any) -> bytes:
    """Of numbers, text and arrays. Other objects may show their address, so they do not count."""
    if isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided:
        dense = leaf.detach().resolve_conj().clone(memory_format=torch.contiguous_format)
        leaf = dense.reshape(-1).view(torch.uint8).numpy(force=True)
    if isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind in "biufcmMSU":
        return leaf.tobytes()
    return ascii(leaf).encode() + b"," if is_constant(leaf) else b""


def grouped(source: Iterable[Any], size: int | None, drop_last: bool) -> Iterator[list[Any]]:
    """Lists of `size` items. Without a size, the items are batches already."""
    items = iter(source)
    if size is None:
        yield from map(list, items)
        return
    while group := list(itertools.islice(items, size)):
        if len(group) == size or not drop_last:
            yield group


def seeded(groups: Iterator[list[Any]], seed: int, epoch: int) -> Iterator[list[Any]]:
    """`groups`, with a stream of the global generators to itself, the same on every rank."""
    generators = global_generators()
    with borrowed_generators() as reseed:
        reseed(SAMPLER, seed, epoch)
        states = list(map(state_of, generators))
    while True:
        with kept(generators), torch_single_threaded():
            for generator, state in zip(generators, states):
                set_state(generator, state)
            group = next(groups, None)
            states = list(map(state_of, generators))
        if group is None:
            return
        yield group
