"""Rare arguments and awkward values, where a plausible formula gives another result."""

import numpy as np

from support.numpy_cases import Case, bools, cplx, ints, positive, real

INF, NAN = np.inf, np.nan
MODES = ("full", "same", "valid")
METHODS = ("lower", "higher", "nearest", "midpoint", "inverted_cdf", "averaged_inverted_cdf")
TENTHS = np.arange(11, dtype="f4") / 10


def convolutions(a, v):
    return [slide(a, v, mode) for mode in MODES for slide in (np.convolve, np.correlate)]


def unique_slices(a, axis):
    return np.unique(a, True, True, True, axis)


CASES = [
    Case(lambda a: np.piecewise(a, [True, False], [2, 3]), np.array([1, 2])),
    Case(lambda a: np.piecewise(a, a > 0, [np.multiply, 1], 3), real(5), grad=True),
    Case(lambda a: np.piecewise(a, [a > 99], [lambda none: none.max(), 1]), real(5)),
    Case(lambda a: np.piecewise(a[0], [False, True], [2, 3]), real(2)),
    Case(lambda a, w: np.histogram2d(a, a, 1, weights=w), real(3), np.full(3, 2**62)),
    Case(lambda a, w: np.histogram2d(a, a, weights=w), real(3), cplx(3), raises=TypeError),
    Case(lambda a: np.histogram(a, 3, density=True), real(7), grad=True),
    Case(lambda a, e: np.histogram(a, e, density=True), real(7), np.arange(-2.0, 3), grad=True),
    Case(lambda a, r: np.histogram_bin_edges(a, 3, (-r[0], r[1])), ints(4), positive(2), grad=True),
    Case(lambda x, y: np.histogram2d(x, y, 2, density=True), real(6), positive(6), grad=True),
    Case(lambda a: (np.linspace(a, 3, 3), np.linspace(a[0], a[1], 4, False)), real(4), grad=True),
    Case(lambda a, b: np.linspace(a, b, 4, retstep=True, axis=-1), real(3, 1), real(2), grad=True),
    Case(lambda a: (np.linspace(a, 9, 5, dtype=int), np.linspace(a, a, 1)), real(3, dtype="f4")),
    Case(lambda a, b: np.logspace(a, 2, 3, base=b, axis=1), real(2), positive(2), grad=True),
    Case(convolutions, np.array([1.0, 2, 3]), np.array([INF, INF])),
    Case(convolutions, np.array([1, -2, 0, 3, 4, INF, 5]), np.array([INF, 2, -INF])),
    Case(convolutions, real(6), np.array([-INF, 1, 2, NAN])),
    Case(lambda a: (np.fft.irfft(a), np.fft.irfft(a, 7)), np.array([complex(1, NAN), 2, 3, 4])),
    Case(lambda a: (np.fft.irfft(a), np.fft.hfft(a)), np.array([1, 2j, 3, complex(4, INF)])),
    Case(lambda a: [np.quantile(a, TENTHS, method=m) for m in METHODS], real(11)),
    Case(lambda a: [np.nanquantile(a, TENTHS, method=m) for m in METHODS], real(10)),
    Case(lambda a: (np.var(a, dtype=int), np.var(a, 0, int, ddof=1)), 3 * real(6, 4)),
    Case(lambda a: (np.var(a, 1, int), np.std(a, dtype=int)), ints(6, 3, high=9)),
    Case(lambda a: np.std(a, 0, int), ints(4, 3), raises=TypeError),
    Case(lambda a, m: np.mean(a, 0, int, where=m | (a > -99)), 3 * real(4, 6), bools(4, 6)),
    Case(lambda a, m: (np.var(a, ddof=9, where=m), np.nanvar(a, ddof=9)), real(6), bools(6)),
    Case(lambda a: np.pad(a, 1, "edge", constant_values=0), real(3), raises=ValueError),
    Case(lambda a: np.sort(a, order="x"), real(3), raises=ValueError),
    Case(lambda a: np.argsort(a, order="x"), real(3), raises=ValueError),
    Case(lambda a: np.partition(a, 1, order="x"), real(3), raises=ValueError),
    Case(lambda a: np.argpartition(a, 1, order="x"), real(3), raises=ValueError),
    Case(lambda a: (np.unique(a), np.unique(a, True, axis=1)), real(3, 2), grad=True),
    Case(lambda a, b: (np.union1d(a, b), np.setdiff1d(a, b, True)), real(3), real(2), grad=True),
    Case(lambda a: unique_slices(a, 0), ints(3, 80)[[2, 0, 2, 1, 0]]),
    Case(lambda a: unique_slices(a, 1), np.pad(ints(3, 6, high=2), ((70, 0), (0, 0)))),
]
