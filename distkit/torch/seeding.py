"""The global generators of PyTorch, NumPy and Python, lent to one shard or sample at a time."""

import contextlib
import random
import struct
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from xxhash import xxh3_64_intdigest

# What a seed is for. These numbers and the hash are part of the random streams: do not change them.
SHARD, SAMPLE, COLLATION, SAMPLER, POSITION, READ = range(6)


@contextlib.contextmanager
def borrowed_generators(device: Any = None) -> Iterator[Callable[..., None]]:
    """Gives a function that seeds them from some integers. Their states return after the block.

    `device` adds the generator of that GPU.
    """
    generators = [torch.default_generator]
    if device is not None and device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index])
    states = [generator.get_state() for generator in generators]
    numpy_state, python_state = np.random.get_state(), random.getstate()

    def seed(*words: int) -> None:
        key = struct.pack(f"<{len(words)}Q", *words)
        for generator in generators:
            generator.manual_seed(xxh3_64_intdigest(key, 0))
        # All three are Mersenne Twisters, which would give the same numbers from one seed.
        np.random.seed(xxh3_64_intdigest(key, 1) % 2**32)
        random.seed(xxh3_64_intdigest(key, 2))

    try:
        yield seed
    finally:
        for generator, state in zip(generators, states):
            generator.set_state(state)
        np.random.set_state(numpy_state)
        random.setstate(python_state)
