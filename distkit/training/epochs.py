"""Which samples each batch of an epoch has."""

import operator
from typing import Any

import numpy as np

from distkit.core.generator import Generator
from distkit.core.mesh import Mesh
from distkit.engine.kernels.random import epoch_order

# A drawn shuffle is that of this epoch plus the draw's number. Part of the random streams.
_DRAWN = 2**62


def order_of(
    mesh: Mesh, shuffle: bool, seed: int | None, epoch: int | None, start: int
) -> dict[str, Any]:
    """The arguments of an `Epoch` that ranks must agree on. It has a generator only to draw."""
    generator = mesh.generator if shuffle and seed is None and epoch is None else None
    return {
        "shuffle": shuffle,
        "seed": seed,
        "epoch": epoch,
        "start": start,
        "generator": generator,
    }


def drawn(generator: Generator) -> tuple[int, int]:
    """The seed and the epoch of a new order."""
    seed, draw = generator._next_draw()
    return seed, _DRAWN + draw


def refuse_start(op: str, start: int) -> None:
    """For an order that is drawn."""
    if start:
        raise ValueError(
            f"{op}: start={start} needs `epoch`, since without it every call draws a new "
            "order; pass the epoch's number, in the first run too"
        )


class Epoch:
    """`firsts` has each batch's first position in the epoch's order of `samples`.

    `seed` and `epoch` say all about that order, also if it was drawn from `generator`.
    """

    def __init__(
        self,
        op: str,
        samples: int,
        batch_size: int,
        drop_last: bool,
        shuffle: bool,
        seed: int | None,
        epoch: int | None,
        start: int,
        generator: Generator | None,
    ) -> None:
        if operator.index(batch_size) < 1 or operator.index(start) < 0:
            raise ValueError(
                f"{op}: batch_size={batch_size} must be positive, start={start} not negative"
            )
        if generator:
            refuse_start(op, start)
            seed, epoch = drawn(generator)
        self.samples, self.shuffle = samples, shuffle
        self.seed, self.epoch = seed or 0, epoch or 0
        if shuffle:
            self.check_seed()
        end = samples - samples % batch_size if drop_last else samples
        self.firsts = range(start * batch_size, end, batch_size)

    def check_seed(self) -> None:
        """Refuse a bad seed or epoch now, and so on every rank."""
        epoch_order(self.samples, 0, 0, seed=self.seed, epoch=self.epoch)

    def rows(self, first: int) -> range:
        """The positions of the batch that begins at `first`."""
        return range(first, min(first + self.firsts.step, self.samples))

    def samples_at(self, start: int, stop: int) -> np.ndarray:
        if not self.shuffle:
            return np.arange(start, stop)
        return epoch_order(self.samples, start, stop, seed=self.seed, epoch=self.epoch)
