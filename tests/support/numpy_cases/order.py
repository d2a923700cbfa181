"""Sorting, quantiles and searching."""

import numpy as np

from support.numpy_cases import Case, bools, cplx, gappy, ints, positive, real

GAPS = gappy(6, 5)
HOLLOW = np.where([False, True], np.nan, gappy(6, 2))
WILD = np.array([0, np.nan, np.inf, -1.5, -0.0, -np.inf, -np.nan, 2, np.inf])
WILD_PAIRS = np.array([complex(1, np.nan), 1, complex(np.nan, 0), 1 - 1j, 2j, complex(0, np.nan)])
EXTREMES = np.array([0, 2**63 - 1, -(2**63), -1, 2**63 - 1, 7])
TABLE = np.sort(ints(8))


def in_place(a):
    a = a.copy()
    a.sort(axis=0)
    return a


CASES = [
    Case(lambda a: (np.sort(a, 0), np.sort(a, None)), real(5, 2), grad=True),
    Case(lambda a: (np.sort(a, 0), np.argsort(a, 0, stable=True)), GAPS),
    Case(lambda a: (np.signbit(np.sort(a, kind="stable")), np.argsort(a, stable=True)), WILD),
    Case(lambda a: (np.sort(a), np.argsort(a, kind="stable")), WILD.astype(np.float16)),
    Case(lambda a: (np.sort(a), np.argsort(a, stable=True)), WILD_PAIRS),
    Case(lambda a: (np.sort(a), np.sort(a.astype(np.uint64)), np.sort(a > 0)), EXTREMES),
    Case(lambda a: (np.sort(a, 0), np.argsort(a, 1)), real(0, 2)),
    Case(in_place, ints(5, 2, dtype=np.int8)),
    Case(lambda a: np.sort(a, kind="bubble"), real(3), raises=ValueError),
    Case(lambda a: np.sort_complex(a), ints(4, dtype=np.int16)),
    Case(lambda a, b: np.lexsort((a, b)), ints(9), bools(9)),
    Case(lambda a: (np.partition(a, [1, -2])[[1, -2]], np.argpartition(a, 3)[3]), real(7)),
    Case(lambda a: np.partition(a, 3), real(3), raises=ValueError),
    Case(lambda a: (np.median(a), np.median(a, 0, keepdims=True)), real(5, 2), grad=True),
    Case(lambda a: (np.median(a, (0, 2)), np.median(a > 1)), ints(3, 2, 4)),
    Case(lambda a: (np.median(a, 0), np.nanmedian(a, 0)), GAPS.astype(np.float32)),
    Case(lambda a: np.median(a), cplx(4)),
    Case(lambda a: (np.median(a, 0), np.nanquantile(a, 0.5, 0)), real(0, 2)),
    Case(lambda a: (np.nanmedian(a, 0), np.nanpercentile(a, [10, 75], 0)), HOLLOW),
    Case(lambda a: np.nanquantile(a, 0.3), gappy(7), grad=True),
    Case(
        lambda a, q: np.quantile(a, q, 0, keepdims=True),
        real(6, 2),
        np.array([0.1, 0.7]),
        grad=True,
    ),
    Case(lambda a: np.percentile(a, [[0, 100], [33, 50]], 1), GAPS),
    Case(lambda a: (np.quantile(a, 0.4), np.quantile(a, 0.4, method="lower")), ints(9)),
    Case(
        lambda a, w: np.quantile(a, [0, 0.4, 1], 0, method="inverted_cdf", weights=w),
        real(6, 2),
        ints(6),
    ),
    Case(
        lambda a, w: np.nanquantile(a, 0.6, method="inverted_cdf", weights=w), GAPS, positive(6, 5)
    ),
    Case(lambda a: np.quantile(a, [0, 1]), EXTREMES),
    Case(lambda a: np.quantile(a, [0, 1]), np.array([1, np.inf, -np.inf, 2])),
    Case(lambda a: np.quantile(a, 1.5), real(3), raises=ValueError),
    Case(lambda a: np.quantile(a, 0.5), cplx(3), raises=TypeError),
    Case(
        lambda a, v: (np.searchsorted(a, v), np.searchsorted(a, v, "right")),
        TABLE,
        ints(4, 2, low=-1, high=7),
    ),
    Case(lambda a, v: np.searchsorted(a, v, sorter=np.argsort(a)), WILD, WILD[::-1].copy()),
    Case(lambda a: (np.searchsorted(a, 2.5), np.searchsorted(a[:0], a)), TABLE),
    Case(lambda a, b: (np.digitize(a, b), np.digitize(a, b[::-1], True)), ints(3, 2), TABLE),
    Case(lambda a: np.digitize(a, [0, 2, 1]), real(3), raises=ValueError),
]
