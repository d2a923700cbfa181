import scipy.signal as _signal
from cupy._array import launch as _launch
from cupy._array import require_array as _require_array


def convolve(in1, in2, mode="full", method="auto"):
    _require_array(in1, in2)
    return _launch(_signal.convolve, in1, in2, mode, method)
