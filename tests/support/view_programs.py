"""Seeded programs that make views, and read and write through them, in any array library."""

import math

import numpy as np


def _slice(rng, length, steps):
    start, stop = (
        None if rng.random() < 0.4 else int(rng.integers(-length, length + 1)) for _ in "ab"
    )
    if rng.random() < 0.6:
        start, stop = int(rng.integers(0, 3)), -int(rng.integers(0, 3)) or None
        return slice(start, stop)
    return slice(start, stop, int(rng.choice(steps)))


def random_index(rng, shape, steps):
    index = []
    for length in shape[: rng.integers(1, len(shape) + 1)] if shape else ():
        index += [None] * (rng.random() < 0.1)
        is_row = length and rng.random() < 0.25
        index.append(int(rng.integers(-length, length)) if is_row else _slice(rng, length, steps))
    return (*index, ...)


def _other_shape(rng, shape):
    size, lengths = math.prod(shape), []
    for _ in range(rng.integers(0, 3)):
        lengths.append(int(rng.choice([n for n in range(1, 13) if not size % n])))
        size //= lengths[-1]
    return tuple(int(n) for n in rng.permutation([*lengths, size]))


def _view(rng, shape, is_torch):
    """A function of a library and an array. PyTorch has no negative steps, and its own strides."""
    kind, ndim = rng.integers(0, 6 if is_torch else 11), len(shape)
    if kind < 3 or not ndim:
        index = random_index(rng, shape, [1, 2, 3] if is_torch else [1, 2, 3, -1, -2])
        return lambda xp, x: x[index]
    axes, axis, new = (
        rng.permutation(ndim).tolist(),
        int(rng.integers(ndim)),
        _other_shape(rng, shape),
    )
    return [
        lambda xp, x: xp.swapaxes(x, axes[0], axes[-1]),
        lambda xp, x: xp.moveaxis(x, axis, 0),
        lambda xp, x: x.reshape(new),
        lambda xp, x: x.ravel(),
        lambda xp, x: xp.flip(x, axis),
        lambda xp, x: xp.array_split(x, 2, axis)[1],
        lambda xp, x: xp.expand_dims(x.squeeze(), 0),
        lambda xp, x: x.T * 1,  # no view, but its order of axes decides what is a view of it
    ][kind - 3]


def _write(rng, target, arrays, is_torch):
    """A function of a library, the target, and all the arrays."""
    shape, kind, number = target.shape, rng.integers(0, 7), float(rng.integers(-3, 4))
    alike = [i for i, x in enumerate(arrays) if x.shape == shape]
    other, index = (
        int(rng.choice(alike)),
        random_index(rng, shape, [1, 2] if is_torch else [1, 2, -1]),
    )
    rows = rng.permutation(shape[0])[:3] if shape else ...

    def own(x):
        return x.clone() if hasattr(x, "clone") else x  # PyTorch refuses an overlap

    def add(xp, x, every):
        x += own(every[other])

    def scale_part(xp, x, every):
        x[index] *= number

    def assign(xp, x, every):
        x[...] = own(every[other]) * 0.5 + number

    def assign_part(xp, x, every):
        x[index] = own(every[other][index])

    def assign_rows(xp, x, every):
        x[rows] = number

    def mask(xp, x, every):
        x[every[other] > number] = number

    def smooth(xp, x, every):
        if shape and shape[0] > 2:
            x[1:-1] = 0.5 * (x[2:] - x[:-2]) + xp.roll(every[other], 1, 0)[1:-1]

    return [add, scale_part, assign, assign_part, assign_rows, mask, smooth][kind]


def program(seed, start, is_torch=False, length=14):
    """Steps that each take a library and the list of arrays so far, and may add to it."""
    rng, arrays, steps = np.random.default_rng([7, seed]), [start.copy()], []
    for _ in range(length):
        at = int(rng.integers(len(arrays)))
        if rng.random() < 0.5:
            make = _view(rng, arrays[at].shape, is_torch)
            steps.append(lambda xp, every, at=at, make=make: every.append(make(xp, every[at])))
        else:
            write = _write(rng, arrays[at], arrays, is_torch)
            steps.append(lambda xp, every, at=at, write=write: write(xp, every[at], every))
        steps[-1](np, arrays)
    return steps


def start_for(seed):
    rng = np.random.default_rng([8, seed])
    shape = [(48,), (24, 6), (6, 20), (12, 2, 10), (3, 4, 2)][seed % 5]
    return rng.integers(-9, 9, shape).astype(float), int(rng.integers(len(shape)))
