from cupy._array import ndarray


def as_strided(x, shape=None, strides=None):
    """The result has no base, as in CuPy."""
    return ndarray(shape, x.dtype, x.data, strides)
