"""Loading and collating one rank's shards of a batch, with draws that follow the samples."""

import struct
from collections.abc import Callable, Sequence
from typing import Any

from torch.utils.data import Dataset
from xxhash import xxh3_64_intdigest

from distkit.core.devices.foreign import torch_single_threaded
from distkit.torch import generators
from distkit.torch.sampling import Task
from distkit.torch.seeding import COLLATION, POSITION, READ, SAMPLE, borrowed_generators

Seed = Callable[..., None]


class Reader:
    """A dataset whose index is a `Task`, and whose item is that task with its shards collated.

    It lasts for one epoch. It does not hold the mesh, which a worker can neither unpickle nor use.

    Args:
        dataset: None if the tasks hold the samples themselves.
        salts: for each generator of the dataset and collator, a digest of its first state. So its
            draws still depend on the seed that the user gave it.
        has_repeats: whether an index may come twice, and then needs another augmentation.
    """

    def __init__(
        self,
        dataset: Any,
        collate: Callable[..., Any],
        key: tuple[int, int],
        salts: dict[str, int],
        has_repeats: bool,
    ) -> None:
        self.dataset, self.collate, self.key = dataset, collate, key
        self.salts, self.has_repeats = dict(salts), has_repeats
        self.reads_many = callable(getattr(dataset, "__getitems__", None))
        self.own: dict[str, Any] | None = None  # found in the process that loads

    def __getitem__(self, task: Task) -> Task:
        if self.own is None and task.shards:
            self._find_generators()
            loaded = self._load(task)
            # Some make their generator at the first call, as Hugging Face's collators do.
            if not self._find_generators():
                return loaded
        return self._load(task)

    def _find_generators(self) -> bool:
        """Whether there are new ones."""
        before = self.own or {}
        self.own = generators.generators_in(dataset=self.dataset, collate_fn=self.collate)
        for way, generator in self.own.items():
            if way not in self.salts:
                generators.rewind(generator)
                self.salts[way] = generators.state_digest(generator)
        return bool(self.own.keys() - before.keys())

    def _load(self, task: Task) -> Task:
        own = self.own or {}

        def seed(kind: int, number: int) -> None:
            seed_globals(kind, *self.key, number)
            for way, generator in own.items():
                words = struct.pack("<5Q", kind, *self.key, number, self.salts[way])
                generators.reseed(generator, xxh3_64_intdigest(words + ascii(way).encode()))

        # Workers have one thread, and results must not depend on who loads.
        with (
            borrowed_generators() as seed_globals,
            generators.kept(own.values()),
            torch_single_threaded(),
        ):
            shards = {}
            for shard, (first, indices) in task.shards.items():
                samples = indices if self.dataset is None else self._samples(first, indices, seed)
                seed(COLLATION, first)
                shards[shard] = self.collate(samples)
        return task._replace(shards=shards)

    def _samples(self, first: int, indices: Sequence[Any], seed: Seed) -> Any:
        if self.reads_many:
            seed(READ, first)
            before = self._digests()
            samples = _noting("samples", indices, self.dataset.__getitems__)
            if self._digests() == before or not self._can_read_singly(samples, indices):
                return samples
            # It draws, and a sample's draws must not depend on its neighbours.
            self.reads_many = False
        samples = []
        for position, index in enumerate(indices, first):
            seed(*((POSITION, position) if self.has_repeats else (SAMPLE, index)))
            samples.append(_noting("sample", index, self.dataset.__getitem__))
        return samples

    def _digests(self) -> list[int]:
        every = [*generators.global_generators(), *(self.own or {}).values()]
        return list(map(generators.state_digest, every))

    def _can_read_singly(self, samples: Any, indices: Sequence[Any]) -> bool:
        read_one = getattr(type(self.dataset), "__getitem__", Dataset.__getitem__)
        is_listed = type(samples) is list and len(samples) == len(indices)
        return is_listed and read_one is not Dataset.__getitem__


def _noting(what: str, index: Any, read: Callable[[Any], Any]) -> Any:
    try:
        return read(index)
    except Exception as error:
        error.add_note(f"Raised in torch.batches, for {what} {index} of the dataset.")
        raise
