import numpy as _np

from cupy._array import launch as _launch


class Generator:
    def __init__(self, bit_generator):
        self._host = _np.random.Generator(bit_generator)

    def standard_normal(self, size=None, dtype=_np.float64, out=None):
        return _launch(self._host.standard_normal, size, dtype, out, into=out)


def default_rng(seed=None):
    return Generator(_np.random.PCG64(seed))
