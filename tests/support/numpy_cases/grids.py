"""Differences, integrals, interpolation and convolution."""

import numpy as np

from support.numpy_cases import Case, bools, cplx, ints, positive, real

RISING = np.cumsum(positive(5)) - 3
MODES = ("full", "same", "valid")
GAPS = np.array([1, np.nan, 2, np.inf, np.inf])
HALVES = np.array([np.nan, -np.inf, *np.arange(-1, 5, 0.5)])

CASES = [
    Case(lambda a: [np.diff(a, n, 0) for n in (0, 1, 2, 6)], real(5, 2), grad=True),
    Case(lambda a, b: np.diff(a, prepend=0.5, append=b), ints(2, 3), ints(2, 2)),
    Case(lambda a: np.diff(a), bools(6)),
    Case(lambda a: np.diff(a, -1), real(3), raises=ValueError),
    Case(lambda a: (np.ediff1d(a), np.ediff1d(a, [1, 2], 7)), ints(2, 3)),
    Case(lambda a: np.gradient(a), ints(4, 2, dtype="u1")),
    Case(lambda a: np.gradient(a, 0.5, axis=0, edge_order=2), real(5, 2, dtype="f4")),
    Case(lambda a, x: np.gradient(a, x, 2.0, edge_order=2), real(5, 3), RISING, grad=True),
    Case(lambda v, x: np.gradient(v, x), cplx(5), RISING),
    Case(lambda a: np.gradient(a), real(3, 1), raises=ValueError),
    Case(lambda a, x: np.trapezoid(a, x, axis=0), real(5, 2), RISING, grad=True),
    Case(lambda a, x: (np.trapezoid(a, dx=2), np.trapezoid(a, x)), ints(2, 4), real(2, 4)),
    Case(lambda a: np.unwrap(a, axis=0), 5 * real(5, 2), grad=True),
    Case(lambda v: np.unwrap(v, period=4), ints(9, high=9)),
    Case(lambda x, y: np.meshgrid(x, y), real(3), real(2), grad=True),
    Case(lambda x, y: np.meshgrid(x, y, x, indexing="ij", sparse=True), ints(3), real(2)),
    Case(lambda a, v: [np.convolve(a, v, mode) for mode in MODES], real(6), real(4), grad=True),
    Case(lambda a, v: [np.convolve(a, v, mode) for mode in MODES], ints(2), ints(7)),
    Case(lambda a, v: [np.correlate(a, v, mode) for mode in MODES], real(5), cplx(4)),
    Case(lambda a, v: [np.correlate(a, v, mode) for mode in MODES], cplx(2), cplx(5), grad=True),
    Case(lambda a: [np.correlate(a, a, mode) for mode in MODES], np.array([1, 2, np.nan, 3, 4])),
    Case(lambda a, v: [np.convolve(a, v, mode) for mode in MODES], real(6), GAPS[2:4]),
    Case(lambda a, v: np.convolve(a, v), real(2, 2), real(2), raises=ValueError),
    Case(lambda x, xp, fp: np.interp(x, xp, fp), 3 * real(3, 2), RISING, real(5), grad=True),
    Case(lambda x, xp, fp: np.interp(x, xp, fp, -1, 9), HALVES, np.arange(5), GAPS),
    Case(lambda x, xp, fp: np.interp(x, xp, fp, period=2), real(6), real(4), cplx(4)),
    Case(lambda x, xp: np.interp(x, xp, xp, right=5), ints(5), np.array([2])),
    Case(lambda x, xp: np.interp(x, xp, x), real(5), real(4), raises=ValueError),
]
