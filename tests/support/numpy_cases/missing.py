"""Missing data, masks, products and the ufuncs' methods."""

import numpy as np

from support.numpy_cases import Case, bools, cplx, gappy, ints, positive, real

GAPS = gappy(5, 3)
HOLLOW = np.where([False, True, False], np.nan, GAPS)  # a column of nothing but NaN
ZEROS = real(4, 3) * [[1, 0, 0], [1, 1, 1], [1, 1, 0], [1, 1, 1]]
WILD = np.array([1.5, np.nan, np.inf, -np.inf, 0])
PLACES = np.array([3, 0, 3, -1, 0, 3])


def after_at(ufunc, a, *arguments):
    a = a.copy()
    ufunc.at(a, *arguments)
    return a


CASES = [
    Case(lambda a, m: np.sum(a, 0, where=m, initial=2), real(5, 3), bools(5, 3), grad=True),
    Case(lambda a, m: np.sum(a, where=m), bools(5, 3, seed=1), bools(3)),
    Case(lambda a, m: np.sum(a, where=m), real(3), ints(3), raises=TypeError),
    Case(lambda a, m: np.mean(a, 1, where=m), real(5, 3), bools(5, 3), grad=True),
    Case(lambda a, m: (np.var(a, 0, where=m), np.std(a, where=m)), ints(5, 3), bools(5, 1)),
    Case(lambda a: np.std(a, 0, correction=1, mean=a[:1]), real(4, 2), grad=True),
    Case(lambda a, m: np.max(a, 0, where=m, initial=0.1), real(5, 3), bools(5, 3), grad=True),
    Case(lambda a: np.min(a, 0, initial=7), ints(0, 2, dtype=np.int8)),
    Case(lambda a, m: np.max(a, where=m), real(3), bools(3), raises=ValueError),
    Case(lambda a, m: (np.any(a, 0, where=m), np.all(a, 1, where=m)), ints(5, 3), bools(5, 3)),
    Case(lambda a: (np.nansum(a, 0), np.nanprod(a, 0), np.nanmean(a, 0)), HOLLOW, grad=True),
    Case(lambda a: (np.nanvar(a, 0, ddof=1), np.nanstd(a, keepdims=True)), HOLLOW, grad=True),
    Case(lambda a: (np.nanmean(a), np.nanstd(a, 0)), HOLLOW.astype(np.float32)),
    Case(lambda a: (np.nanmean(a, 0), np.nanvar(a, 0)), GAPS + 1j * real(5, 3, seed=1)),
    Case(lambda a: (np.nanmin(a, 0), np.nanmax(a, 1)), HOLLOW, grad=True),
    Case(lambda a, m: np.nanmax(a, 0, where=m, initial=-9), HOLLOW, bools(5, 3)),
    Case(lambda a: (np.nanmin(a), np.nanmean(a, 0), np.nanargmax(a)), ints(5, 3)),
    Case(lambda a: (np.nanargmin(a, 0), np.nanargmax(a, keepdims=True)), GAPS),
    Case(lambda a: np.nanargmin(a, 0), HOLLOW, raises=ValueError),
    Case(lambda a: (np.nancumsum(a, 0), np.nancumprod(a)), GAPS, grad=True),
    Case(lambda a: np.nan_to_num(a), WILD.astype(np.float32)),
    Case(lambda a: np.nan_to_num(a, nan=2, posinf=3, neginf=-4), WILD, grad=True),
    Case(lambda a: np.nan_to_num(a), np.array([complex(np.nan, np.inf), 1j])),
    Case(lambda a: (np.prod(a, 0), np.prod(a[:2]), np.cumprod(a, 0)), ZEROS, grad=True),
    Case(lambda a: (np.prod(a), np.cumprod(a, 1)), cplx(3, 2), grad=True),
    Case(lambda a: (np.prod(a, 0, initial=3), np.cumprod(a)), ints(4, 2, low=1, dtype=np.int8)),
    Case(lambda a: (np.prod(a, 0), np.cumprod(a, 0)), real(0, 2)),
    Case(lambda a, w: np.average(a, 0, w, True), real(4, 3), positive(4), grad=True),
    Case(lambda a, w: np.average(a, (1, 0), w, keepdims=True), ints(4, 3), ints(3, 4)),
    Case(lambda a: np.average(a, 1, returned=True), real(4, 3)),
    Case(lambda a: np.average(a, weights=[1, -1]), real(2), raises=ZeroDivisionError),
    Case(lambda a: np.ptp(a, 0), real(4, 3), grad=True),
    Case(lambda a: (np.count_nonzero(a, 0), np.count_nonzero(a, keepdims=True)), ZEROS),
    Case(lambda a: (np.add.reduce(a), np.multiply.reduce(a, None)), real(4, 2), grad=True),
    Case(lambda a: (np.fmax.reduce(a), np.minimum.reduce(a, 1)), HOLLOW),
    Case(lambda a: (np.logaddexp.reduce(a), np.hypot.reduce(a, None)), real(4, 2), grad=True),
    Case(lambda a: (np.bitwise_and.reduce(a | 8), np.logical_xor.reduce(a, 1)), ints(5, 3)),
    Case(lambda a: (np.subtract.reduce(a, initial=4), np.divide.accumulate(a)), positive(5, 2)),
    Case(lambda a: np.subtract.reduce(a, None), real(2, 2), raises=ValueError),
    Case(lambda a: (np.maximum.accumulate(a), np.logaddexp.accumulate(a)), real(5, 2), grad=True),
    Case(lambda a: (np.fmin.accumulate(a), np.maximum.accumulate(a, 1)), GAPS),
    Case(lambda a: (np.logical_or.accumulate(a > 3), np.gcd.accumulate(6 * a)), ints(7)),
    Case(lambda a, b: np.subtract.outer(a, b), real(3, 2), real(4), grad=True),
    Case(lambda a, i, v: after_at(np.add, a, i, v), real(4, 2), PLACES, real(6, 2), grad=True),
    Case(lambda a, i, v: after_at(np.maximum, a, i, v), real(4), PLACES, real(6), grad=True),
    Case(
        lambda a, i, v: after_at(np.multiply, a, i, v),
        real(4),
        PLACES,
        ZEROS[:2].ravel(),
        grad=True,
    ),
    Case(lambda a, i: after_at(np.subtract, a, (slice(2, 0, -1), i), 1), ints(3, 4), PLACES),
    Case(lambda a, i, v: after_at(np.bitwise_xor, a, (i, 1), v), ints(4, 2), PLACES, ints(6)),
    Case(lambda a, i, v: after_at(np.power, a, i, v), positive(4), PLACES, real(6)),
    Case(lambda a, i: after_at(np.negative, a, i), real(4), PLACES),
    Case(lambda a, i: after_at(np.add, a, i, 1), real(3), PLACES, raises=IndexError),
]

if hasattr(np, "cumulative_sum"):
    CASES += [
        Case(lambda a: np.cumulative_sum(a, axis=0, include_initial=True), real(4, 2), grad=True),
        Case(lambda a: np.cumulative_prod(a, include_initial=True), ints(4, low=1)),
        Case(lambda a: np.cumulative_sum(a), real(2, 2), raises=ValueError),
    ]
