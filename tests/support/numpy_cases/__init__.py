"""The table of cases on which distkit must do as NumPy does.

Each file here is a family, with a list `CASES`. A case is one line:

    Case(lambda a: np.sum(a, axis=0), real(5, 3), grad=True)

tests/suite/test_numpy_functions.py makes the call on the arrays, and then on tensors in several
layouts. Values, shapes and dtypes must agree, and where NumPy raises, distkit must raise the same.
"""

import importlib
import pkgutil

import numpy as np


class Case:
    """A call through NumPy's dispatch, and its inputs. Those that are arrays become tensors.

    Args:
        grad: check the gradients of all float64 and complex128 inputs against finite differences.
        splits: the axes along which inputs may be split; all of them unless given.
        raises: NumPy must raise this, so that a mistyped case cannot pass as an error.
    """

    def __init__(self, call, *inputs, grad=False, splits=None, raises=None):
        self.call, self.inputs = call, inputs
        self.grad, self.splits, self.raises = grad, splits, raises

    @property
    def name(self):
        """The file and line, and the names that the call uses."""
        code = self.call.__code__
        used = "-".join(name for name in code.co_names if name != "np")
        return f"{self.call.__module__.rpartition('.')[2]}:{code.co_firstlineno}-{used}"


def all_cases():
    families = sorted(module.name for module in pkgutil.iter_modules(__path__))
    return [c for name in families for c in importlib.import_module(f"{__name__}.{name}").CASES]


def real(*shape, seed=0, dtype=np.float64):
    """Normal draws. Two inputs of one shape need different seeds to differ."""
    return np.asarray(np.random.default_rng([seed, *shape]).normal(size=shape), dtype)


def positive(*shape, seed=0):
    return np.asarray(np.abs(real(*shape, seed=seed)) + 0.5)


def cplx(*shape, seed=0):
    return np.asarray(real(*shape, seed=seed) + 1j * real(*shape, seed=seed + 100))


def ints(*shape, low=0, high=5, seed=0, dtype=np.int64):
    return np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(dtype)


def bools(*shape, seed=0):
    return np.asarray(real(*shape, seed=seed + 200) > 0)


def gappy(*shape, seed=0):
    """Normal draws, of which about a quarter are NaN."""
    return np.where(real(*shape, seed=seed + 300) > 0.67, np.nan, real(*shape, seed=seed))
