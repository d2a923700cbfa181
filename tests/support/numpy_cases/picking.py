"""Choosing elements, and writing them."""

import numpy as np

from support.numpy_cases import Case, bools, ints, real

V, M, N, MASK = real(5), real(4, 3), real(4, 3, seed=1), bools(4, 3)


def written(write, target, *args, **options):
    """What `write` makes of a copy of `target`."""
    target = target.copy()
    write(target, *args, **options)
    return target


CASES = [
    Case(lambda a, i: np.take(a, i, 0), M, ints(2, 2, high=4), grad=True),
    Case(lambda a, i: np.take_along_axis(a, i, 0), M, ints(2, 3, high=4)),
    Case(lambda a, m: a[m], M, bools(0, 3)),
    Case(lambda m, a, b: np.where(m, a, b), MASK, M, N),
    Case(lambda a, b: np.select([a > 0.5, b > 0], [a, b], -1), M, real(3), grad=True),
    Case(lambda a: np.select([a > 2, a > 0], [a, 1]), ints(5, dtype=np.int8)),
    Case(lambda a: np.select([a], [a]), V, raises=TypeError),
    Case(lambda a: np.select([a > 0], [a, a]), V, raises=ValueError),
    Case(lambda i, a, b: np.choose(i, [a, b, 2]), ints(4, 3, high=3), M, real(3), grad=True),
    Case(lambda i, a: [np.choose(i, [a, 1], mode=m) for m in ("wrap", "clip")], ints(3, low=-9), M),
    Case(lambda i, a: np.choose(i, [a, a]), ints(5, low=2), V, raises=ValueError),
    Case(lambda a: np.piecewise(a, [a < -0.5, a > 0.5], [np.exp, 2, np.sin]), M, grad=True),
    Case(lambda a, b, m: written(np.copyto, a, b, where=m), M, real(3), MASK, grad=True),
    Case(lambda a: written(np.copyto, a, 3), real(5, dtype=np.float32)),
    Case(lambda a, b: np.copyto(a, b), ints(5), V, raises=TypeError),
    Case(lambda a, m, b: written(np.putmask, a, m, b), M, MASK, V, grad=True),
    Case(lambda a, m, b: written(np.place, a, m, b), M, MASK, real(2), grad=True),
    Case(lambda a, m: written(np.place, a, m, 7), M, MASK),
    Case(lambda a, i, b: written(np.put, a, i, b), M, np.array([7, -1, 0]), real(2), grad=True),
    Case(lambda a: written(np.put, a, [-3, 40], [1, 2], mode="clip"), M),
    Case(lambda a: np.put(a, 12, 1), M, raises=IndexError),
    Case(lambda a, i: written(np.put_along_axis, a, i, 9, 0), M, ints(2, 3, high=4), grad=True),
    Case(lambda a, b: written(np.fill_diagonal, a, b, wrap=True), real(7, 2), V, grad=True),
    Case(lambda a: written(np.fill_diagonal, a, 5), ints(2, 2, 2)),
    Case(lambda i: (np.unravel_index(i, (2, 3)), np.unravel_index(i, (2, 3), "F")), ints(5)),
    Case(lambda i: np.unravel_index(i, (2, 2)), ints(5, low=4), raises=ValueError),
    Case(lambda i, j: np.ravel_multi_index((i, j), (3, 4), ("wrap", "clip")), ints(5), ints(1)),
    Case(lambda i: np.ravel_multi_index((i, 1), (5, 4), order="F"), ints(5)),
]
