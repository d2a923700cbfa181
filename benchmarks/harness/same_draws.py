"""NumPy with distkit's random streams, so that a program that draws has one right answer."""

import types

import numpy as np

import distkit.numpy as dnp


class _Draws:
    def __init__(self, seed):
        self.generator = dnp.random.default_rng(seed)

    def __getattr__(self, name):
        return lambda *args, **kwargs: getattr(self.generator, name)(*args, **kwargs).numpy()


class _NumPy:
    random = types.SimpleNamespace(default_rng=_Draws)

    def __getattr__(self, name):
        return getattr(np, name)


numpy_with_our_draws = _NumPy()
