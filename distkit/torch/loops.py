"""One loop over a loader: running its tasks, and making sure that all ranks have the same batch."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader

from distkit.core.errors import MismatchError
from distkit.core.layout.layouts import balanced
from distkit.core.mesh import Mesh
from distkit.core.profiling.recorder import timed
from distkit.core.transports.process.workers import shelter, starting_workers
from distkit.engine.toolkit.calls import note
from distkit.torch.collating import Batch
from distkit.torch.reading import Reader
from distkit.torch.sampling import Task

_OP = "torch.batches"
END = object()


@dataclasses.dataclass
class Position:
    """How far a loader has come. It is the same on every rank, and says nothing of the mesh."""

    loop: int = 0  # the number of the epoch, counted from the loader's first
    batches: int = 0  # that it has handed out in this epoch
    key: tuple[int, int] | None = None  # the seed and the epoch of the order, once it has begun
    digest: str | None = None  # that of the latest `Task`
    generators: dict[str, Any] | None = None  # the sampler's or stream's, as the epoch began


class Pass:
    """The rest of an epoch. It keeps `position` up to date."""

    def __init__(
        self, mesh: Mesh, position: Position, tasks: Iterator[Task], reader: Reader, workers: int
    ) -> None:
        self.mesh, self.position = mesh, position
        self._loaded = _loaded(tasks, reader, workers)

    @timed
    def next_batch(self) -> Any:
        """`END` if there is none."""
        mesh, own = self.mesh, []
        note(mesh, _OP, batch=self.position.batches)

        def load() -> tuple[Any, Any]:
            if (task := next(self._loaded, None)) is None:
                return None, None
            own.append(Batch(mesh, balanced((task.rows,), 0, mesh.num_shards)))
            return (task.rows, task.digest), own[0].take(task.shards)

        seen, offers = zip(*mesh.transport.together(load))
        self._require_same(seen)
        if not own:
            return END
        self.position.batches += 1
        self.position.digest = seen[0][1]
        return own[0].joined(list(offers))

    def _require_same(self, seen: tuple[Any, ...]) -> None:
        for rank, other in zip(self.mesh.transport.members, seen):
            if other != seen[0]:
                raise MismatchError(
                    f"{_OP}: rank {rank} has other samples for batch {self.position.batches} than "
                    f"rank {self.mesh.transport.members[0]}. A sampler or an IterableDataset must "
                    "give the whole epoch on every rank, since the loader shares it out. Remove "
                    "DistributedSampler and any split by rank, and seed what it draws from."
                )


def _loaded(tasks: Iterator[Task], reader: Any, workers: int) -> Iterator[Task]:
    """Its workers end when it is used up or dropped."""
    loader = DataLoader(
        reader,
        batch_size=None,
        sampler=tasks,
        num_workers=workers,
        collate_fn=_as_loaded,
        generator=torch.Generator(),  # else it would draw from the user's
        worker_init_fn=shelter,
    )
    with starting_workers() if workers else contextlib.nullcontext():
        loaded = iter(loader)
    yield from loaded


def _as_loaded(item: Any) -> Any:
    return item


def after(position: Position, tasks: Iterator[Task]) -> Iterator[Task]:
    """The tasks that follow `position`. A sampler or stream has to go through the others again."""
    count, expected, digest = position.batches, position.digest, None
    for _, task in zip(range(count), tasks):
        digest = task.digest
    if expected not in (None, digest):
        raise ValueError(
            f"{_OP}: cannot resume, since the sampler or IterableDataset now gives other samples "
            f"for the first {count} batches of this epoch. If it has a state of its own, such as "
            "the epoch's number, restore that before the loop."
        )
    yield from tasks
