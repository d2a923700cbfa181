"""Sums of squared gaps over one device's windows, in a time logarithmic in the windows' size."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from distkit.core.devices.base import Array, Device
from distkit.engine.kernels.window import Term
from distkit.ops.windows.reducing import State, by_strides
from distkit.ops.windows.strided import recast
from distkit.ops.windows.sums import sum_terms

# Up to this many terms, the window kernel adds all squares sooner than halving joins them.
DIRECT_TERMS = 256


class Spread:
    """A halving rule. The state is one of the terms, and how far their mean lies beyond that.

    A mean of its own would be rounded at the terms' magnitude, which may be far above their spread.
    """

    may_repeat = False

    def __init__(self, xp: Any, dtype: np.dtype) -> None:
        self.dtype = dtype

    def start(self, *terms: Array) -> State:
        return terms[0].astype(self.dtype, copy=False), None

    def join(self, left: State, right: State, counts: tuple[int, int]) -> State:
        return _pooled(left, _gap(right, left), counts)

    def finish(self, state: State) -> State:
        return state

    def seed(self, state: State, *given: Array) -> State:
        """What flows are sums over windows: of scale * (this mean - theirs), and of scale."""
        middle, scale = given
        return scale * _gap(state, (middle, None)), scale

    def back(self, flow: State, whole: State, half: State) -> State:
        slope = _gap(half, whole)
        slope *= flow[1]
        slope += flow[0]
        return slope, flow[1]


class _Squares(Spread):
    """The state also has the sum of squares about the mean."""

    def start(self, *terms: Array) -> State:
        return *super().start(*terms), None

    def join(self, left: State, right: State, counts: tuple[int, int]) -> State:
        gap = _gap(right, left)
        squares = _squared(gap)
        squares *= math.prod(counts) / sum(counts)
        for half in (left, right):
            if half[2] is not None:
                squares += half[2]
        return *_pooled(left, gap, counts), squares


def _gap(first: State, second: State) -> Array:
    """The first mean less the second."""
    gap = first[0] - second[0]
    if first[1] is not None:
        gap += first[1]
    if second[1] is not None:
        gap -= second[1]
    return gap


def _pooled(left: State, gap: Array, counts: tuple[int, int]) -> State:
    """`gap`, from the left mean to the right one, is used up."""
    gap *= counts[1] / sum(counts)
    if left[1] is not None:
        gap += left[1]
    return left[0], gap


def _squared(x: Array) -> Array:
    return x * x if x.dtype.kind != "c" else x.real**2 + x.imag**2


def window_squares(device: Device, x: Array, axes: Sequence[int], middle: Array) -> Array:
    """The sum over `axes` of `abs(x - middle) ** 2`, in `middle`'s precision."""
    count, dtype = math.prod(x.shape[axis] for axis in axes), middle.dtype
    if not (found := count > DIRECT_TERMS and by_strides(device, x, axes)):
        pair = recast(device, x, dtype), device.xp.broadcast_to(middle, x.shape)
        return sum_terms(device, Term.SQUARED_GAP, pair, axes)
    halving, flips = found
    with np.errstate(all="ignore"):
        state = halving.reduce(_Squares(device.xp, dtype), [dtype, dtype, np.finfo(dtype).dtype])
        first, offset, squares = (halving.view(part)[flips] for part in state)
        total = _squared(_gap((first, offset), (middle, None)))
        total *= count
        total += squares
    return total
