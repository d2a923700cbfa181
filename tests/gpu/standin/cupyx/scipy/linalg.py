import scipy.linalg as _linalg
from cupy._array import launch as _launch
from cupy._array import require_array as _require_array


def solve_triangular(a, b, *, lower=False, unit_diagonal=False, check_finite=False):
    _require_array(a, b)
    options = {"lower": lower, "unit_diagonal": unit_diagonal, "check_finite": check_finite}
    return _launch(_linalg.solve_triangular, a, b, **options)


def lu_factor(a, *, check_finite=True):
    _require_array(a)
    return _launch(lambda x: _linalg.get_lapack_funcs("getrf", [x])(x)[:2], a)
