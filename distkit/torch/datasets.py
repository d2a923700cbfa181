"""`batches` for PyTorch's datasets: a loader of which each rank loads its own shards."""

import copy
import dataclasses
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from types import SimpleNamespace
from typing import Any

from torch.utils.data import IterableDataset, default_collate

from distkit.core.generator import Generator
from distkit.core.mesh import get_mesh
from distkit.engine.toolkit.calls import note
from distkit.torch import sampling
from distkit.torch.generators import generators_in, set_state, state_digest, state_of
from distkit.torch.loops import END, Pass, Position, after
from distkit.torch.reading import Reader
from distkit.training.epochs import Epoch, drawn, refuse_start

_OP = "torch.batches"


def batches(
    dataset: Any,
    *,
    batch_size: int | None = None,
    shuffle: bool = False,
    seed: int | None = None,
    epoch: int | None = None,
    start: int = 0,
    drop_last: bool = False,
    num_workers: int = 0,
    collate_fn: Callable[[list[Any]], Any] | None = None,
    sampler: Iterable[Any] | None = None,
    batch_sampler: Iterable[Iterable[Any]] | None = None,
) -> "Loader":
    """A loader for a Dataset or an IterableDataset. Each loop over it is the next epoch.

    A batch has the structure that `collate_fn` gives, a tuple or a dict for instance, and holds
    split tensors. While a sample loads, the global generators and the dataset's own are seeded for
    that sample. The first epoch has the order that `distkit.batches` gives for these arguments.

    Args:
        batch_size: that of all ranks together.
        num_workers: how many processes load ahead for each rank; with 0 the rank itself loads.
        collate_fn: joins the samples of one shard, as in a DataLoader. A part that does not make
            up one array over the shards, such as text, becomes a `PerShard`.
        sampler, batch_sampler: as in a DataLoader of one process. They give the whole epoch.
    """
    order = _Order(dataset, batch_size, shuffle, drop_last, sampler, batch_sampler)
    return Loader(order, collate_fn or default_collate, seed, epoch, start, num_workers)


@dataclasses.dataclass
class _Order:
    """The arguments that say what an epoch's batches are."""

    dataset: Any
    batch_size: Any
    shuffle: bool
    drop_last: bool
    sampler: Any
    batch_sampler: Any

    def __post_init__(self) -> None:
        given = {
            "an IterableDataset": self.dataset if self.is_stream else None,
            "sampler": self.sampler,
            "batch_sampler": self.batch_sampler,
            "shuffle": self.shuffle or None,
        }
        names = [name for name, value in given.items() if value is not None]
        if len(names) > 1:
            raise ValueError(f"{_OP}: {' and '.join(names)} each decide the order; pass only one")
        self.kind = names[0] if names else "in order"
        # What gives the order, unless distkit does.
        self.source: Any = None if self.shuffle else given.get(self.kind)
        self._check_sizes()
        if self.source is None and not isinstance(self.dataset, Sized):
            raise TypeError(
                f"{_OP}: needs a map-style dataset, with __len__ and __getitem__, or an "
                f"IterableDataset, not {type(self.dataset).__name__}"
            )
        if isinstance(self.source, Iterator) and not isinstance(
            self.source, Sized | IterableDataset
        ):
            raise TypeError(
                f"{_OP}: {self.kind} is an iterator, so a second epoch would be empty; pass a list "
                "or a Sampler"
            )

    def _check_sizes(self) -> None:
        if self.batch_sampler is not None:
            if self.batch_size is not None or self.drop_last:
                raise ValueError(f"{_OP}: batch_sampler goes without batch_size and drop_last")
        elif self.batch_size is None:
            raise TypeError(f"{_OP}: needs batch_size or batch_sampler")
        else:
            self.batch_size = operator.index(self.batch_size)
            if self.batch_size < 1:
                raise ValueError(f"{_OP}: batch_size={self.batch_size} must be positive")

    @property
    def is_stream(self) -> bool:
        return isinstance(self.dataset, IterableDataset)

    def count(self) -> int:
        """The batches of an epoch. TypeError if the sampler or stream has no length."""
        items, size = (
            len(self.dataset if self.source is None else self.source),
            self.batch_size or 1,
        )
        return items // size if self.drop_last else -(-items // size)

    def described(self) -> dict[str, Any]:
        """What a position needs in order to mean the same."""
        samples = len(self.dataset) if self.source is None else None
        return {"order": self.kind, "batch_size": self.batch_size, "samples": samples}

    def plan(self, seed: int, epoch: int, start: int) -> Epoch:
        sizes = len(self.dataset), self.batch_size, self.drop_last
        return Epoch(_OP, *sizes, self.shuffle, seed, epoch, start, None)


class Loader:
    """What `torch.batches` returns. A loop over it is collective, and is the next epoch."""

    def __init__(
        self,
        order: _Order,
        collate_fn: Callable[[list[Any]], Any],
        seed: int | None,
        epoch: int | None,
        start: int,
        num_workers: int,
    ) -> None:
        self.dataset, self.batch_size = order.dataset, order.batch_size
        self.batch_sampler, self.drop_last = order.batch_sampler, order.drop_last
        self.collate_fn, self.num_workers = collate_fn, num_workers
        self._mesh, self._order, self._start = get_mesh(), order, operator.index(start)
        numbers = {"seed": seed, "epoch": epoch, "start": start}
        note(self._mesh, _OP, drop_last=order.drop_last, **order.described(), **numbers)
        for name, number in ("start", start), ("num_workers", num_workers):
            if operator.index(number) < 0:
                raise ValueError(f"{_OP}: {name}={number} cannot be negative")
        Epoch(_OP, 1, 1, False, False, seed, epoch, 0, None).check_seed()
        self._first_key = None if seed is epoch is None else (int(seed or 0), int(epoch or 0))
        if self._first_key is None and order.kind != "in order":
            refuse_start(_OP, start)
        self._indexed = None if order.is_stream else order.dataset
        own = generators_in(dataset=self._indexed, collate_fn=collate_fn)
        self._salts = {way: state_digest(generator) for way, generator in own.items()}
        self._position = Position(batches=self._start)
        self._is_taken = False  # whether a loop has begun at this position
        self._is_aligned = False  # whether the sampler's generators are the same on all ranks
        self._stepped: Iterator[Any] | None = None  # the loop that `next(loader)` has begun

    def __len__(self) -> int:
        """The batches of a whole epoch, less those that `start` skips in the first."""
        return max(self._order.count() - (0 if self._position.loop else self._start), 0)

    def __bool__(self) -> bool:
        return True  # a stream has no length to ask

    def __iter__(self) -> Iterator[Any]:
        # Nothing happens before the first batch: Lightning calls `iter` just to see if it can.
        loop, self._stepped = self._stepped or self._loop(), None
        return loop

    def __next__(self) -> Any:
        self._stepped = iter(self)
        return next(self._stepped)

    def _loop(self) -> Iterator[Any]:
        if self._is_taken:
            self._position = Position(self._position.loop + 1)
        position, self._is_taken = self._position, True
        rest = self._begin(position)
        count = self._order.count() if self._order.source is None else float("inf")
        while position.batches < count and (batch := rest.next_batch()) is not END:
            yield batch
        if self._position is position:
            self._position, self._is_taken = Position(position.loop + 1), False

    def _begin(self, position: Position) -> Pass:
        mesh, order = self._mesh, self._order
        key = position.key = position.key or self._new_key(position)
        note(mesh, _OP, key=key, start=position.batches, **order.described())
        if order.source is None:
            tasks = sampling.planned_tasks(mesh, order.plan(*key, position.batches))
        else:
            self._align_generators(position)
            groups = sampling.grouped(order.source, order.batch_size, order.drop_last)
            tasks = after(position, sampling.given_tasks(mesh, sampling.seeded(groups, *key)))
        salts = self._of_first_rank(self._salts)
        reader = Reader(self._indexed, self.collate_fn, key, salts, order.source is not None)
        return Pass(mesh, position, tasks, reader, self.num_workers)

    def _new_key(self, position: Position) -> tuple[int, int]:
        if self._first_key:
            return self._first_key[0], self._first_key[1] + position.loop
        if self._order.kind != "in order":
            return drawn(self._mesh.generator)
        return 0, _pass_number(self._mesh.generator, is_resumed=position.batches > 0)

    def _align_generators(self, position: Position) -> None:
        """A sampler's or stream's own generators run on as in one process: that of rank 0."""
        position.generators = position.generators or self._of_first_rank(self._source_states())
        self._is_aligned = True
        for way, generator in generators_in(source=self._order.source).items():
            if way in position.generators:
                set_state(generator, position.generators[way])

    def _source_states(self) -> dict[str, Any]:
        own = generators_in(source=self._order.source)
        return {way: state_of(generator) for way, generator in own.items()}

    def _of_first_rank(self, value: Any) -> Any:
        return self._mesh.transport.share(None if self._mesh.rank else value)[0]

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop this epoch, counted from the loader's first. It is never needed.

        A position within that epoch, from `load_state_dict`, stays. The call is passed on to a
        sampler or IterableDataset that has this method.
        """
        if operator.index(epoch) < 0:
            raise ValueError(f"{_OP}: epoch={epoch} cannot be negative")
        if self._is_taken or epoch != self._position.loop:
            # The sampler's generators go on from the end of an epoch that was loaded as finished.
            self._finish_loaded_epoch()
            self._position, self._is_taken = Position(operator.index(epoch)), False
        source = self._order.source
        for part in source, getattr(source, "sampler", None):
            if part is not None and hasattr(part, "set_epoch"):
                part.set_epoch(epoch)

    def _finish_loaded_epoch(self) -> None:
        position, order = self._position, self._order
        if position.generators and not self._is_taken:
            self._align_generators(position)
            groups = sampling.grouped(order.source, order.batch_size, order.drop_last)
            for _ in zip(range(position.batches), sampling.seeded(groups, *position.key or (0, 0))):
                pass

    @property
    def sampler(self) -> Any:
        """For Lightning, and for scripts that call `loader.sampler.set_epoch`."""
        return SimpleNamespace(set_epoch=self.set_epoch)

    def state_dict(self) -> dict[str, Any]:
        """The position after the latest batch, for a checkpoint. One rank may ask alone."""
        position = copy.copy(self._position)
        if self._is_aligned and position.generators is None:
            position.generators = self._source_states()
        return self._order.described() | vars(position)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop go on from there, on any number of ranks and workers."""
        described, fields = self._order.described(), list(vars(self._position))
        if missing := [name for name in [*described, *fields] if name not in state]:
            raise ValueError(f"{_OP}: this is not a loader's state_dict; it lacks {missing}")
        for name, own in described.items() if state["batches"] else ():
            if state[name] != own:
                raise ValueError(
                    f"{_OP}: cannot resume in mid-epoch, since the state has {name}="
                    f"{state[name]!r} and this loader has {name}={own!r}"
                )
        self._position = Position(**{name: state[name] for name in fields})
        self._is_taken, self._stepped, self._start = False, None, 0


def _pass_number(generator: Generator, is_resumed: bool) -> int:
    """Counted and not drawn, so that an evaluation between epochs leaves the dropout as it is."""
    if not (is_resumed and generator._passes):
        generator._passes += 1
    return generator._passes - 1
