"""Picking from an array, and shuffling one."""

import math
import operator
from collections.abc import MutableSequence
from typing import Any

import numpy as np

import distkit as dk
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.operands import as_tensor
from distkit.numpy.arrays import asarray
from distkit.numpy.random.calling import Drawer, drawing, leading_shape
from distkit.ops.random import samplers
from distkit.ops.random.drawing import Draw

_WHOLE = 2.0**62  # a chance of 1, as an integer: sums of those are the same in any order


def _taken(x: Any, places: Tensor, axis: int) -> Any:
    """`x` is a tensor, or NumPy's array of what no tensor can hold."""
    return dk.take(x, places, axis) if type(x) is Tensor else x.take(places.numpy(), axis)


def _chances(p: Any, count: int) -> Tensor:
    p = as_tensor(p).detach()
    if p.shape != (count,):
        raise ValueError(f"choice: p must have one chance for each of {count}, not shape {p.shape}")
    precision = np.finfo(p.dtype if p.dtype.kind == "f" else float).eps
    p = p.astype(float)
    if not (p >= 0).all():
        raise ValueError("choice: p must not be negative or NaN")
    if abs((total := p.sum().item()) - 1) > math.sqrt(precision):
        raise ValueError(f"choice: p must sum to 1, not {total}")
    return p


class Picking(Drawer):
    def _first_shuffled(self, count: int, wanted: int) -> Tensor:
        """The start of a permutation of range(count), whose rest is never made."""
        draw = Draw("choice", (), wanted, None, None, None, self._state)
        first: Tensor = draw.run(np.dtype(np.int64), samplers.permutation, (count,))
        return first

    def _places(self, count: int, shape: tuple[int, ...], replace: bool, p: Any) -> Tensor:
        wanted, p = math.prod(shape), None if p is None else _chances(p, count)
        most = count if p is None else dk.count_nonzero(p).item()
        if wanted > most and not (replace and most):
            raise ValueError(f"choice: cannot take {wanted} of {most} items with {replace=}")
        if replace and p is None:
            return dk.integers(max(count, 1), size=shape, generator=self._state)
        if replace:
            ends = (p * _WHOLE).astype(np.int64).cumsum()
            points = dk.integers(ends[-1].item(), size=shape, generator=self._state)
            return dk.searchsorted(ends, points, side="right")
        if p is None:
            return self._first_shuffled(count, wanted).reshape(shape)
        # Each item waits for an exponential time at its own rate, and they come in that order.
        waits = self._variate("choice", count).draw("exponential")
        return dk.argsort(-p / waits)[:wanted].reshape(shape).copy()

    @drawing
    def choice(
        self,
        a: Any,
        size: Any = None,
        replace: bool = True,
        p: Any = None,
        axis: int = 0,
        shuffle: bool = True,
    ) -> Any:
        a, shape = a if isinstance(a, int) else asarray(a), leading_shape(size)
        if np.ndim(a):
            return _taken(a, self._places(a.shape[axis], shape, replace, p), axis)
        return self._places(operator.index(a), shape, replace, p)

    @drawing
    def permutation(self, x: Any, axis: int = 0) -> Any:
        x = x if isinstance(x, int) else asarray(x)
        if not np.ndim(x):
            return dk.permutation(x, generator=self._state)
        return _taken(x, dk.permutation(x.shape[axis], generator=self._state), axis)

    @drawing
    def shuffle(self, x: Any, axis: int = 0) -> None:
        if type(x) is Tensor:
            x[...] = _taken(x, dk.permutation(x.shape[axis], generator=self._state), axis)
        elif isinstance(x, np.ndarray):
            x[...] = x.take(dk.permutation(x.shape[axis], generator=self._state).numpy(), axis)
        elif isinstance(x, MutableSequence) and axis == 0:
            items = list(x)
            for place, source in enumerate(dk.permutation(len(x), generator=self._state).tolist()):
                x[place] = items[source]
        else:
            raise TypeError(f"shuffle: cannot shuffle a {type(x).__name__} along axis {axis}")

    @drawing
    def permuted(self, x: Any, *, axis: int | None = None, out: Any = None) -> Any:
        x = asarray(x)
        if axis is None:
            result = self.permutation(x.ravel()).reshape(x.shape)
        else:
            keys = dk.integers(2**63, size=x.shape, generator=self._state)
            order: Any = dk.argsort(keys, axis)
            result = np.take_along_axis(x, order if type(x) is Tensor else order.numpy(), axis)
        if out is None:
            return result
        out[...] = result
        return out
