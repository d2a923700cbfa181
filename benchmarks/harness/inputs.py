"""The data of the side-by-side benchmark: the same float32 values for every contender."""

from functools import cached_property
from itertools import pairwise

import numpy as np

WINDOW = 64
RATE = 0.01  # of the SGD step


def _values(seed, *shape):
    return np.random.default_rng(seed).random(shape, np.float32) - 0.5


class Inputs:
    """Whole arrays, made on first use, and this rank's share of them."""

    def __init__(self, shrink, comm):
        self.comm = comm
        self.shape = (32768 // shrink + 1, 1024)
        self.length = 2**22 // shrink
        self.reduced = 2**24 // shrink
        self.tall_shape = (max(200_000 // shrink, 256), 64)
        self.side = max(round(192 / shrink ** (1 / 3)), 4)
        hidden = max(1024 // shrink, 16)
        self.widths = (784, hidden, hidden, 10)

    def share(self, array):
        """A copy of this rank's rows."""
        return np.array_split(array, self.comm.size)[self.comm.rank].copy()

    def counts(self, length):
        each, longer = divmod(length, self.comm.size)
        return [each + (rank < longer) for rank in range(self.comm.size)]

    @property
    def local_shape(self):
        return (self.counts(self.shape[0])[self.comm.rank], self.shape[1])

    @cached_property
    def x(self):
        return _values(0, *self.shape)

    @cached_property
    def signal(self):
        return _values(1, self.length)

    @cached_property
    def incoming(self):
        """The gradient of the window means. With ones, a compiler could fold backward away."""
        return _values(2, self.length - WINDOW + 1)

    @cached_property
    def tall(self):
        """The one input in float64."""
        return _values(12, *self.tall_shape).astype(np.float64)

    @cached_property
    def cube(self):
        return _values(13, *[self.side] * 3)

    @cached_property
    def pair(self):
        return _values(3, 2, 64, 64)

    def addend(self, worker):
        return _values(4 + worker, self.reduced)

    @cached_property
    def batch(self):
        """256 samples and their one-hot labels."""
        labels = np.random.default_rng(6).integers(10, size=256)
        return _values(7, 256, self.widths[0]), np.eye(10, dtype=np.float32)[labels]

    def parameters(self):
        """Each layer's weights, of shape (inputs, outputs), and then its biases."""
        arrays = []
        for seed, (before, after) in enumerate(pairwise(self.widths), 8):
            arrays += [_values(seed, before, after) * (24 / before) ** 0.5, _values(seed, after)]
        return arrays
