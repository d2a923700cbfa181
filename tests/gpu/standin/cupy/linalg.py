"""cuSOLVER's factorisations. The signs of their vectors are not LAPACK's."""

import cupyx as _cupyx
import numpy as _np

from cupy._array import adopt as _adopt
from cupy._array import require_array as _require_array
from cupy._machine import Violation as _Violation


def _solved(fn, *arrays):
    _require_array(*arrays)
    if not all(a.size for a in arrays):
        raise _Violation("CuPy's answers for empty matrices are not all NumPy's")
    try:
        found = fn(*(a.get() for a in arrays))
    except _np.linalg.LinAlgError as error:
        if _cupyx._linalg_errors.get() == "raise":
            raise
        raise _Violation("outside errstate(linalg='raise'), the result is undefined") from error
    if isinstance(found, tuple):
        return tuple(_adopt(_np.array(part)) for part in found)
    return _adopt(_np.array(found))


def inv(a):
    return _solved(_np.linalg.inv, a)


def solve(a, b):
    if a.shape[:-1] != b.shape[:-1]:
        raise ValueError("the stacks must be equal")
    return _solved(_np.linalg.solve, a, b)


def det(a):
    return _solved(_np.linalg.det, a)


def slogdet(a):
    return _solved(_np.linalg.slogdet, a)


def cholesky(a):
    return _solved(_np.linalg.cholesky, a)


def eigh(a, UPLO="L"):
    return _solved(lambda x: _np.linalg.eigh(x, UPLO), a)


def eigvalsh(a, UPLO="L"):
    return _solved(lambda x: _np.linalg.eigvalsh(x, UPLO), a)


def qr(a, mode="reduced"):
    return _solved(lambda x: _np.linalg.qr(x, mode), a)


def svd(a, full_matrices=True, compute_uv=True):
    def with_other_signs(x):
        found = _np.linalg.svd(x, full_matrices, compute_uv)
        return (-found.U, found.S, -found.Vh) if compute_uv else found

    return _solved(with_other_signs, a)
