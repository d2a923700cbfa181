"""Which samples each batch of an epoch has."""

import operator

import numpy as np

from distkit.ops.kernels.random import epoch_order


class Epoch:
    """`firsts` has each batch's first position in the epoch's order of `samples`."""

    def __init__(
        self,
        op: str,
        samples: int,
        batch_size: int,
        shuffle: bool,
        seed: int,
        epoch: int,
        start: int,
        drop_last: bool,
    ) -> None:
        if operator.index(batch_size) < 1 or operator.index(start) < 0:
            raise ValueError(
                f"{op}: batch_size={batch_size} must be positive, start={start} not negative"
            )
        self.samples, self.shuffle, self.seed, self.epoch = samples, shuffle, seed, epoch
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
