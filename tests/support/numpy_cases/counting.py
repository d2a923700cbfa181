"""Histograms, distinct values, sets and the places of true elements."""

import numpy as np

from support.numpy_cases import Case, gappy, ints, positive, real

LABELS = np.round(gappy(5, 3))
ROWS = ints(8, 2, high=2)

CASES = [
    Case(lambda a: (np.nonzero(a), np.where(a), np.argwhere(a), np.flatnonzero(a)), LABELS),
    Case(lambda a: (np.argwhere(a.sum()), np.nonzero(a * 0)), ints(3)),
    Case(lambda a: (np.bincount(a), np.bincount(a[:0], minlength=2)), ints(9, dtype=np.uint8)),
    Case(lambda a, w: np.bincount(a, w, minlength=7), ints(6), real(6), grad=True),
    Case(lambda a: np.bincount(a - 9), ints(3), raises=ValueError),
    Case(lambda a: np.bincount(a), real(3), raises=TypeError),
    Case(lambda a: (np.histogram(a, 4), np.histogram(a, 2, density=True)), ints(5, 3)),
    Case(lambda a: np.histogram(a, 3, (-1, 1)), LABELS.astype(np.float32)),
    Case(lambda a, w: np.histogram(a, [0, 1, 3], weights=w), ints(4, 2), real(4, 2), grad=True),
    Case(lambda a: (np.histogram(a[:0]), np.histogram_bin_edges(a, "fd")), real(20)),
    Case(lambda a: np.histogram(a), LABELS, raises=ValueError),
    Case(lambda x, y: np.histogram2d(x, y, (2, 3), density=True), real(9), ints(9)),
    Case(lambda x, y: np.histogram2d(x, y, [-1, 0, 2]), real(9), ints(9)),
    Case(lambda a, w: np.histogramdd(a, (2, [-1, 0, 1], 1), weights=w), real(9, 3), positive(9)),
    Case(lambda a: np.unique(a, True, True, True), LABELS),
    Case(lambda a: np.unique(a, return_counts=True), LABELS + 1j * ints(5, 3, high=2)),
    Case(lambda a: (np.unique(a > 2), np.unique(a[:0], True, True, True)), ints(6)),
    Case(lambda a: (np.unique(a, True, axis=0, return_counts=True), np.unique(a.T, axis=1)), ROWS),
    Case(lambda a: np.unique_all(a), LABELS),
    Case(
        lambda a: (np.unique_counts(a), np.unique_inverse(a), np.sort(np.unique_values(a))), ints(7)
    ),
    Case(lambda a, b: (np.isin(a, b), np.isin(a, [], invert=True)), LABELS, LABELS[:2] + 1),
    Case(
        lambda a, b: (np.union1d(a, b), np.setxor1d(a, b), np.setdiff1d(a, b)),
        ints(6),
        ints(5, low=2, high=8),
    ),
    Case(lambda a, b: np.intersect1d(a, b, return_indices=True), ints(6), ints(5, low=2, high=8)),
]
