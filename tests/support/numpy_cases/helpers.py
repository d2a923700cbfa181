"""Index helpers, polynomials, bits, segments, computed borders and other small functions."""

import numpy as np

from support.numpy_cases import Case, bools, cplx, ints, positive, real

V, M, SQUARE = real(5), real(4, 3), real(3, 3)
BYTES = ints(3, 2, high=256, dtype=np.uint8)

CASES = [
    Case(lambda a, i, m: a[np.ix_(i, m)], M, ints(3, high=4), np.array([True, False, True])),
    Case(lambda a: (np.diag_indices_from(a), np.tril_indices_from(a, -1)), SQUARE),
    Case(lambda a: np.triu_indices_from(a, 1), M),
    Case(lambda a: np.fromfunction(lambda i, j: 3 * i + j, (2, 3), like=a), V),
    Case(lambda a: (np.fromiter(range(3), int, like=a), np.frombuffer(b"ab", "u1", like=a)), V),
    Case(lambda a: np.geomspace(a, 8.0, 3, axis=1), positive(2), grad=True),
    Case(lambda a, b: (np.polyadd(a, b), np.polysub(b, a), np.polymul(a, b)), V, real(2)),
    Case(lambda a, b: np.polydiv(a, b), np.array([2.0, 1, 3, 4]), np.array([1.0, 2])),
    Case(lambda a: (np.polyder(a, 2), np.polyint(a, 2, [1, 2])), real(4), grad=True),
    Case(lambda a: (np.sort(np.roots(a)), np.poly(a)), np.array([0, 1.0, -3, 2, 0])),
    Case(lambda a: (np.packbits(a), np.packbits(a, 0, bitorder="little")), bools(11, 2)),
    Case(lambda a: (np.unpackbits(a, 0, -3), np.unpackbits(a, count=50)), BYTES),
    Case(lambda a: np.unique(a, True), np.array([2, complex(np.nan, 0), complex(0, np.nan)])),
    Case(lambda a: np.unique(a, axis=0), np.arange(10, dtype="u1").reshape(5, 2).view(bool)),
    Case(lambda a, t: np.isclose(a, 1, t, [0, 1, 0, 0, 1], True), V, positive(5)),
    Case(lambda a: np.isclose(a, 0, atol=np.float64(1 - 1e-12)), np.ones(2, "f4")),
    Case(lambda a: np.interp([0.5, 1], [0, 1], a), np.array([1j, complex(-np.inf, 2)])),
    Case(lambda a: np.i0(a), np.array([0, -1.5, 3])),
    Case(lambda a: (np.angle(a, deg=True), np.real_if_close(a)), cplx(3), grad=True),
    Case(lambda a: np.real_if_close(a + 1e-18j), V),
    Case(
        lambda a: (np.array_equiv(a, a[:1]), np.array_equiv(a, a[None]), np.array_equiv(a, a.T)), M
    ),
    Case(lambda a: np.apply_over_axes(np.sum, a, [0, -1]), real(3, 2, 2), grad=True),
    Case(lambda a: np.trim_zeros(a), np.array([0, 0, 1.0, 0, 2, 0])),
    Case(lambda a: np.add.reduceat(a, [0, 3, 1, 1]), real(5, 2), grad=True),
    Case(lambda a, i: np.maximum.reduceat(a, i, 1), M, np.array([0, 2])),
    Case(lambda a: np.subtract.reduceat(a, [0, 3]), ints(5)),
    Case(lambda a: np.add.reduceat(a, [5]), V, raises=IndexError),
    Case(lambda a: np.pad(a, (1, 2), "mean", stat_length=((2, 3), (1, 9))), ints(4, 3)),
    Case(lambda a: (np.pad(a, 1, "maximum"), np.pad(a, (0, 2), "median")), real(3, 2), grad=True),
    Case(lambda a: np.pad(a, (2, 3), "linear_ramp", end_values=(1, 5)), real(3, 2), grad=True),
    Case(lambda a: np.pad(a, (7, 1), "reflect", reflect_type="odd"), real(3)),
    Case(lambda a: np.pad(a, (1, 8), "symmetric", reflect_type="odd"), real(3)),
    Case(lambda a: np.pad(a, 1, "empty")[1:-1], V),
    Case(lambda a: np.pad(a, 1, lambda line, widths, axis, _: line.put(0, axis + 1)), M),
    Case(lambda a: np.pad(a, 1, "mean", end_values=1), V, raises=ValueError),
    Case(lambda a: (np.asfortranarray(a, like=a), np.require(a, requirements="F", like=a)), M),
    Case(lambda a: (np.shares_memory(a[1:], a[:2]), np.may_share_memory(a[:1], a[1:])), V),
    Case(lambda a: (np.min_scalar_type(a), np.einsum_path("ij,kj", a, a)[0][1]), M),
    Case(lambda a: (np.array_str(a), np.array_repr(a), np.array2string(a, 9)), ints(3), splits=()),
]
