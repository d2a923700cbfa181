"""How a GPU's arithmetic differs from NumPy's, so that no test can pass by sharing its code."""

import numpy as np

APPROXIMATE = {
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "logaddexp", "logaddexp2"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "cbrt", "hypot"),
    *("arcsin", "arccos", "arctan", "arctan2", "arcsinh", "arccosh", "arctanh"),
}


def nudged(values):
    """Another maths library rounds the other way, except where the answer is a whole number."""
    if values.dtype.char not in "fd":
        return values
    return np.where(values == np.rint(values), values, np.nextafter(values, 0))


def flushed(values):
    """CuPy compiles with -ftz=true."""
    if getattr(values, "dtype", None) != np.float32:
        return values
    return np.where(abs(values) < np.finfo(np.float32).tiny, values * 0, values)


def cast(values, dtype):
    """Floats that an integer type cannot hold saturate, and NaN is zero."""
    values, dtype = np.asarray(values), np.dtype(dtype)
    if values.dtype.kind != "f" or dtype.kind not in "iu":
        return values.astype(dtype)
    low, high = (dtype.type(end) for end in (np.iinfo(dtype).min, np.iinfo(dtype).max))
    inside = np.where(np.isnan(values), 0, values).astype(dtype)
    return np.where(values <= low, low, np.where(values >= high, high, inside))


def position(name, values, axis):
    """Of several NaNs, `argmin` and `argmax` may find any. Here it is the last."""
    nans = np.isnan(values)
    last = (
        (values.size if axis is None else values.shape[axis]) - 1 - np.flip(nans, axis).argmax(axis)
    )
    return np.where(nans.any(axis), last, getattr(values, name)(axis))


def order(values, axis):
    """A float vector is sorted by its bits, so NaNs with the sign bit come first."""
    if values.dtype.kind == "V":
        raise RuntimeError(f"Sorting arrays with dtype '{values.dtype}' is not supported")
    if values.ndim != 1 or values.dtype.char not in "fd":
        return np.argsort(flushed(values), axis, "stable")
    bits = np.where(values == 0, 0, values).view(f"i{values.itemsize}")
    return np.argsort(np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits), kind="stable")


def sort(values, axis):
    values[...] = np.take_along_axis(values, order(values, axis), axis)


def total(values, axis, dtype, keepdims):
    """A sum in another order than NumPy's."""
    if values.dtype.kind == "c" and dtype is not None and np.dtype(dtype).kind in "biu":
        raise TypeError(f"CuPy's kernel for a sum of complex numbers as {dtype} does not compile")
    backwards = np.flip(values, axis) if values.ndim else values
    return np.sum(backwards.copy(), axis, dtype, keepdims=keepdims)
