"""SciPy's filters, on device arrays alone."""

import numpy as _np
import scipy.ndimage as _ndimage
from cupy._array import launch as _launch
from cupy._array import require_array as _require_array
from cupy._array import wait as _wait


def label(input, structure=None, output=None):
    """The structure alone is a host array, and the count comes back to the host."""
    _require_array(input)
    labels, count = _launch(lambda x: _ndimage.label(x, _np.asarray(structure), output), input)
    _wait()
    return labels, int(count)


def __getattr__(name):
    kernel = getattr(_ndimage, name)

    def function(input, *args, **options):
        _require_array(input, *(a for a in (*args, *options.values()) if type(a) is _np.ndarray))
        if "radius" in options:
            raise TypeError(f"{name}() got an unexpected keyword argument 'radius'")
        if options.get("brute_force") is False:
            raise NotImplementedError("only brute_force iteration has been implemented")
        return _launch(kernel, input, *args, **options)

    return function
