"""Moving, joining, dividing, repeating and editing axes."""

import numpy as np

from support.numpy_cases import Case, bools, cplx, ints, real

V, M, C = real(5), real(4, 3), real(3, 2, 2)
W, N = real(5, seed=1), real(4, 3, seed=1)

CASES = [
    Case(lambda a: np.transpose(a, (1, 2, 0)), C, grad=True),
    Case(lambda a: np.moveaxis(a, 0, -1), C),
    Case(lambda a: np.swapaxes(a, 0, 2), C),
    Case(lambda a: (np.rollaxis(a, 2), np.rollaxis(a, 0, 3), np.rollaxis(a, 0, -1)), C),
    Case(lambda a: np.expand_dims(a, (0, 2)), M),
    Case(lambda a: np.squeeze(a), real(3, 1, 2)),
    Case(lambda a: np.broadcast_to(a, (2, 4, 3)), real(4, 1)),
    Case(lambda a, b: np.broadcast_arrays(a, b, 2), real(4, 1), real(3), grad=True),
    Case(lambda a: np.reshape(a, (2, -1)), ints(4, 3)),
    Case(lambda a: (np.reshape(a, (2, -1), order="F"), np.ravel(a, "F")), M, grad=True),
    Case(lambda a: np.reshape(a, (5, -1)), M, raises=ValueError),
    Case(lambda a: (np.flip(a), np.flipud(a), np.fliplr(a)), M),
    Case(lambda a: np.fliplr(a), V, raises=ValueError),
    Case(lambda a: [np.rot90(a, k) for k in range(-1, 3)], M),
    Case(lambda a: np.rot90(a, 1, (2, 0)), C, grad=True),
    Case(lambda a: np.rot90(a, 1, (0, -2)), M, raises=ValueError),
    Case(lambda a: np.roll(a, (1, -2), (0, 1)), M),
    Case(lambda a: np.pad(a, (1, 2), "reflect"), M),
    Case(lambda a: np.lib.stride_tricks.sliding_window_view(a, 2, axis=0), M),
    # Joining.
    Case(lambda a, b: np.concatenate([a, b], 1, dtype=np.float32), M, ints(4, 2)),
    Case(lambda a, b: np.concatenate([a, b], dtype=int), M, N, raises=TypeError),
    Case(lambda a, b, out: np.stack([a, b], 1, out), V, W, real(5, 2)),
    Case(lambda a, b: np.atleast_1d(a, b), real(), V),
    Case(lambda a: np.atleast_2d(a), V),
    Case(lambda a, b, c: np.atleast_3d(a, b, c), V, M, real()),
    Case(lambda a, b: np.hstack([a, 1.5, b]), V, ints(2), grad=True),
    Case(lambda a, b: np.hstack((a, b)), M, real(4, 2)),
    Case(lambda a, b: np.vstack([a, b, [1, 2, 3]]), M, real(3), grad=True),
    Case(lambda a, b: np.vstack([a, b]), M, V, raises=ValueError),
    Case(lambda a, b: (np.dstack([a, b]), np.dstack([a[0], b[0]])), M, N),
    Case(lambda a, b: np.column_stack([a, b]), real(4), M, grad=True),
    Case(lambda a, b: (np.append(a, b), np.append(a, b, 0), np.append(a, 1)), M, cplx(2, 3)),
    Case(lambda a, b: np.block([[a, b], [a[0], 7]]), M, real(4, 1), grad=True),
    Case(lambda a: np.block([[a], a]), M, raises=ValueError),
    Case(lambda a: np.block([(a, a)]), M, raises=TypeError),
    # Dividing.
    Case(lambda a: np.split(a, 2), M, grad=True),
    Case(lambda a: np.split(a, [1, 4, 2, 9]), V),
    Case(lambda a: np.split(a, 3), M, raises=ValueError),
    Case(lambda a: np.array_split(a, 4, axis=-1), M),
    Case(lambda a: (np.hsplit(a, [1]), np.vsplit(a, 3), np.dsplit(a, 2)), C),
    Case(lambda a: np.vsplit(a, 1), V, raises=ValueError),
    Case(lambda a: np.unstack(a, axis=1), C, grad=True),
    # Repeating.
    Case(lambda a: (np.repeat(a, 2, 0), np.repeat(a, [3], -1), np.repeat(a, 2)), M, grad=True),
    Case(lambda a, n: np.repeat(a, n, axis=0), M, np.array([2, 0, 3, 1]), grad=True),
    Case(lambda a, n: (np.repeat(a, n), np.repeat(a, 0)), V, np.zeros(5, int)),
    Case(lambda a: np.repeat(a, [1, -1, 1, 1, 1]), V, raises=ValueError),
    Case(lambda a: np.repeat(a, [1, 2]), V, raises=ValueError),
    Case(lambda a: (np.tile(a, 2), np.tile(a, (2, 3, 1))), M, grad=True),
    Case(lambda a: (np.tile(a, 30), np.tile(a, (0, 2))), ints(5)),
    Case(lambda a: (np.resize(a, (3, 9)), np.resize(a, 2)), M, grad=True),
    Case(lambda a: np.resize(a, (2, 2)), real(0)),
    # Editing.
    Case(lambda a: (np.delete(a, -1, 0), np.delete(a, slice(1, 3), 1)), M, grad=True),
    Case(lambda a, i: np.delete(a, i, 0), M, np.array([3, 0, -1]), grad=True),
    Case(lambda a, m: (np.delete(a, m), np.delete(a, np.s_[::-2]), np.delete(a, [])), V, bools(5)),
    Case(lambda a: np.delete(a, [1, 5]), V, raises=IndexError),
    Case(lambda a: np.delete(a, 5), V, raises=IndexError),
    Case(lambda a, b: (np.insert(a, 1, b, 1), np.insert(a, [-1], b[1:], 0)), M, real(4), grad=True),
    Case(lambda a, i, b: np.insert(a, i, b, 0), M, np.array([4, 1, -3]), real(3, 3), grad=True),
    Case(lambda a: (np.insert(a, np.s_[::5], 2.7), np.insert(a, [], 1)), ints(4, 3)),
    Case(lambda a: np.insert(a, 6, 0), V, raises=IndexError),
    Case(lambda m, a: (np.compress(m, a, 0), np.compress(m, a)), ints(3, high=2), M, grad=True),
    Case(lambda a: (np.trim_zeros(a), np.trim_zeros(a, "b")), np.array([0, 0, 1, 0, 2.5, 0])),
    Case(lambda a: (np.trim_zeros(a, "f"), np.trim_zeros(a, "b")), np.zeros(3)),
    Case(lambda m, a: np.extract(m, a), bools(4, 3), M),
]
