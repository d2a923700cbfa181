import scipy.special as _special
from cupy._array import launch as _launch
from cupy._array import require_array as _require_array


def erf(x):
    _require_array(x)
    return _launch(_special.erf, x)


def expit(x):
    _require_array(x)
    return _launch(_special.expit, x)
