"""Making and inspecting tensors, and the elementwise functions that are not ufuncs."""

import numpy as np

from support.numpy_cases import Case, cplx, gappy, ints, real

V, M, Z = real(5), real(4, 3), cplx(5)
ODD = np.array([0, -np.inf, 1.5, np.nan, np.inf, -2.5])

CASES = [
    Case(lambda a: (np.zeros_like(a, int), np.ones_like(a, shape=(2, 3))), M),
    Case(lambda a: (np.full_like(a, 2.5), np.empty_like(a, shape=7).shape), ints(4, 3)),
    Case(lambda a: (np.zeros(3, like=a), np.ones((2, 1), int, like=a)), V),
    Case(lambda a: (np.full(2, 7, like=a), np.empty(3, like=a).shape, np.arange(4, like=a)), V),
    Case(lambda a: (np.linspace(a[0], 2, 4), np.logspace(a[0], 2, 3, base=2)), V),
    Case(lambda a: (np.array(a, ndmin=3, like=a), np.asarray([a, a], like=a)), V, grad=True),
    Case(lambda a: (np.asanyarray(a, int, like=a), np.ascontiguousarray(a.T, like=a)), M),
    Case(lambda a: (np.copy(a, order="C"), np.astype(a, np.float32)), M),
    Case(lambda a: (np.shape(a), np.ndim(a), np.size(a), np.size(a, 1)), M),
    Case(lambda a, b: (np.iscomplexobj(a), np.isrealobj(a), np.common_type(a, b)), Z, V),
    Case(lambda a: (np.result_type(a, 1j), np.can_cast(a, np.int8)), real(5, dtype=np.float32)),
    Case(lambda a: (np.real(a), np.imag(a), np.angle(a)), Z, grad=True),
    Case(lambda a: (np.round(a, 1), np.around(a), np.clip(a, -0.5, 0.5)), M),
    Case(
        lambda a, b: (np.isclose(a, b, 0.5), np.allclose(a, b), np.array_equal(a, a)), V, gappy(5)
    ),
    Case(lambda a: (np.fix(a), np.isposinf(a), np.isneginf(a)), ODD),
    Case(lambda a: np.isposinf(a), Z, raises=TypeError),
    Case(lambda a: (np.isreal(a), np.iscomplex(a)), np.array([1, 2j, 0, 3 + 1j])),
    Case(lambda a: np.sinc(a), np.array([0, 0.3, -2.5, 1]), grad=True),
    Case(lambda a: np.sinc(a), real(5, dtype=np.float32)),
    Case(lambda a: np.apply_along_axis(np.outer, 1, a, [1, 2]), real(2, 3, 4)),
    Case(lambda a: np.apply_along_axis(lambda line: line[0] * line[-1], 0, a), M),
    Case(lambda a: (np.amax(a, 0), np.amin(a), np.argmax(a, 1), np.argmin(a)), M),
    Case(lambda a, b: (np.dot(a, b), np.tensordot(a, a, (0, 0))), M, real(3), grad=True),
    Case(lambda a, x: np.gradient(a, x), np.array([1, 2, np.nan, 5, 9], "f4"), np.arange(5) / 2),
    Case(lambda a: [np.shape(part) for part in np.linalg.svd(a)], real(2, 4, 3)),
    Case(lambda a: (np.identity(3, like=a), np.eye(2, 3, 1, like=a), np.tri(3, like=a)), V),
    Case(lambda a: (np.cumsum(a, 0), np.cumsum(a)), M, grad=True),
]
