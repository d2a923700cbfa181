"""Seeded random programs of elementwise ops, shifted slices, writes, reductions and backward.

Run as a script, it prints a digest of each; see test_fused_bits.py.
"""

import hashlib
import sys

import numpy as np

import distkit as dk
from distkit.engine.fusion import sizes
from support.arrays import random_counts

UNARY = [
    lambda xp, a: xp.tanh(a),
    lambda xp, a: xp.exp(-abs(a)),
    lambda xp, a: xp.sin(a) * a,
    lambda xp, a: xp.sqrt(a * a + 1),
    lambda xp, a: a**2 / 4,
    lambda xp, a: (abs(a) + 1) ** 0.7,
    lambda xp, a: xp.maximum(a, 0.1),
    lambda xp, a: xp.clip(a, -0.5, 1),
    lambda xp, a: 1 - a,
    lambda xp, a: a.astype("float64").astype(a.dtype),
]
BINARY = [
    lambda xp, a, b: a + b,
    lambda xp, a, b: a - 2 * b,
    lambda xp, a, b: a * b / 2,
    lambda xp, a, b: a / (b * b + 1),
    lambda xp, a, b: xp.where(a > b, a, b / 2),
    lambda xp, a, b: xp.hypot(a, b),
    lambda xp, a, b: a * (b < 0.3),
]


def pick(rng, options):
    return options[rng.integers(len(options))]


def some_axes(rng, ndim):
    return tuple(int(axis) for axis in np.flatnonzero(rng.random(ndim) < 0.5)) or (0,)


def shifted_boxes(rng, shape, count):
    """Boxes of one shape, at different places."""
    margins = [int(rng.integers(0, min(length, 4))) for length in shape]
    corners = [[int(rng.integers(0, margin + 1)) for margin in margins] for _ in range(count)]
    return [
        tuple(slice(at, at + length - margin) for at, length, margin in zip(c, shape, margins))
        for c in corners
    ]


def unary(xp, rng, a, b, small):
    return pick(rng, UNARY)(xp, a)


def binary(xp, rng, a, b, small):
    return pick(rng, BINARY)(xp, a, b)


def broadcast(xp, rng, a, b, small):
    return pick(rng, BINARY)(xp, a, small)


def reversal(xp, rng, a, b, small):
    return pick(rng, UNARY)(xp, xp.flip(a, int(rng.integers(a.ndim)))) + b


def stencil(xp, rng, a, b, small):
    target, *boxes = shifted_boxes(rng, a.shape, 4)
    result, fn = a * 1, pick(rng, UNARY)
    result[target] = (2 * result[boxes[0]] + fn(xp, b[boxes[1]]) - result[boxes[2]]) / 3
    return result


def update(xp, rng, a, b, small):
    result = pick(rng, [lambda: a * 1, a.copy])()
    result += pick(rng, UNARY)(xp, b)
    result *= 0.5
    return result


def centred(xp, rng, a, b, small):
    name = pick(rng, ["mean", "mean", "max"])
    return a - getattr(b * 0.5, name)(some_axes(rng, a.ndim), keepdims=True)


def differences(xp, rng, a, b, small):
    first, second = shifted_boxes(rng, a.shape, 2)
    return a / (((b[first] - b[second]) ** 2).mean() + 1)


MOVES = [unary, unary, binary, binary, broadcast, reversal, stencil, stencil, update]
MOVES += [centred, differences]


def inputs(seed, size):
    """Two arrays of about `size` elements, and a smaller one that broadcasts against them."""
    rng = np.random.default_rng([13, seed])
    shares = rng.dirichlet(np.ones(rng.integers(1, 4)))
    shape = [max(int(size**share), 2) for share in shares]
    small = [1 if axis in some_axes(rng, len(shape)) else n for axis, n in enumerate(shape)]
    dtype = pick(rng, ["float32", "float64"])
    return [rng.normal(size=each).astype(dtype) for each in (shape, shape, small)]


def results(xp, seed, first, second, small, peek=None):
    """The program's results. `peek` is shown each intermediate value."""
    rng, values = np.random.default_rng([14, seed]), [first, second]
    for _ in range(rng.integers(3, 9)):
        values.append(pick(rng, MOVES)(xp, rng, values[-1], pick(rng, values), small))
        if peek:
            peek(values[-1])
    last = values[-1]
    return [last, (last * second).sum(some_axes(rng, last.ndim)), (last * last).mean()]


def leaves(seed, arrays):
    rng = np.random.default_rng([15, seed])
    axis = int(rng.integers(arrays[0].ndim))
    counts = pick(rng, [None, None, random_counts(rng, arrays[0].shape[axis])])
    made = [dk.split_data(array, batch_axis=axis, counts=counts) for array in arrays[:2]]
    return [x.requires_grad_(seed % 3 > 0) for x in (*made, dk.tensor(arrays[2]))]


def outcome(seed, size, peek=None):
    """The results, their positions of extremes, and the gradients, as NumPy arrays."""
    given = leaves(seed, inputs(seed, size))
    found = results(dk, seed, *given, peek)
    found += [(found[0] * 3).argmin(-1), (found[0] > 0).sum()]
    if found[1].requires_grad:
        (found[1].sum() + found[2]).backward()
    return [x.numpy() for x in (*found, *(x.grad for x in given)) if x is not None]


def digest(arrays):
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()


if __name__ == "__main__":
    mesh, rounds = dk.init(seed=0), int(sys.argv[1])
    # Small arrays reach the engine's edge cases, and large ones its tiles, slabs and real limits.
    for limit, size, count in ((0, 600, 20 * rounds), (sizes.LARGE, 4 * sizes.LARGE, rounds)):
        sizes.LARGE = limit
        for seed in range(count):
            line = digest(outcome(seed, size))
            if mesh.rank == 0:
                print(size, seed, line)
