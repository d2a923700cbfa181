"""The least or greatest of one device's windows, its place, and how often it occurs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distkit.core.devices.base import Array, Device
from distkit.core.devices.dtypes import INEXACT
from distkit.core.layout.layouts import with_length
from distkit.ops.windows.pooling import pooled
from distkit.ops.windows.reducing import Halving, State, by_strides, has_short_rows
from distkit.ops.windows.strided import overlaps, parts


def hits(x: Array, best: Array) -> Array:
    """NaN wins any comparison, yet is not equal to itself."""
    equal = x == best
    return equal | (x != x) if x.dtype.kind in INEXACT else equal


class _Greatest:
    """A halving rule. The state is the best term, and perhaps a tag that only winners pass on."""

    choice = "maximum"

    def __init__(self, xp: Any, dtype: np.dtype, merge: str = "", tags: Any = None) -> None:
        """The ufunc named `merge` joins tags, of the dtype `tags`. Adding them counts the ties."""
        self.xp, self.dtype, self.choose = xp, dtype, getattr(xp, self.choice)
        self.merge, self.tags = merge and getattr(xp, merge), tags
        self.may_repeat = merge != "add"

    def start(self, *terms: Array) -> State:
        self.terms = terms[0]
        self.has_nans: bool | None = None
        return terms

    def join(self, left: State, right: State, counts: tuple[int, int]) -> State:
        best = self.choose(left[0], right[0])
        if not self.merge:
            return (best,)
        return best, self.merge(self._tag(left, best), self._tag(right, best), dtype=self.tags)

    def finish(self, state: State) -> State:
        return state

    def seed(self, state: State, *given: Array) -> State:
        best, share = given
        if self.merge:
            share = self.xp.divide(share, state[1], dtype=self.dtype)
        # A product is quicker than `where`, but would pass an infinite gradient to losers as NaN.
        self.is_finite = self.xp is np and bool(np.isfinite(share).all())
        return self.back((share,), (best,), state)

    def back(self, flow: State, whole: State, half: State) -> State:
        wins = self._hits(half[0], whole[0])
        return (flow[0] * wins if self.is_finite else self.xp.where(wins, flow[0], 0),)

    def _tag(self, half: State, best: Array) -> Array:
        """A term without a tag has the tag 1."""
        wins = self._hits(half[0], best)
        return wins if len(half) == 1 else half[1] * wins

    def _hits(self, x: Array, best: Array) -> Array:
        if self.has_nans is None:
            # Looking would make the host wait for a GPU.
            self.has_nans = self.xp is not np or bool(np.isnan(self.terms.max()))
        return hits(x, best) if self.has_nans else x == best


class _Least(_Greatest):
    choice = "minimum"


RULES = {"max": _Greatest, "min": _Least}


def _halving(device: Device, x: Array, axes: Sequence[int]) -> tuple[Halving, Any] | None:
    return by_strides(device, x, axes) if overlaps(x) or has_short_rows(x, axes) else None


def counter(limit: int) -> np.dtype:
    """The narrowest signed dtype that counts to `limit`."""
    return np.min_scalar_type(-limit - 1)


def extreme_of(device: Device, name: str, x: Array, axes: Sequence[int]) -> Array:
    """`x.min(axes)` or `x.max(axes)`, by `name`; with or without the reduced axes."""
    if (best := pooled(name, x, axes)) is not None:
        return best
    if not (found := _halving(device, x, axes)):
        return getattr(x, name)(axis=axes)
    halving, flips = found
    (best,) = halving.reduce(RULES[name](device.xp, x.dtype), [x.dtype])
    return halving.view(best)[flips]


def ties_of(device: Device, name: str, x: Array, axes: Sequence[int], best: Array) -> Array:
    """How many terms equal `best`, which none beats. It and the result keep the reduced axes."""
    if found := _halving(device, x, axes):
        (halving, flips), dtype = found, counter(x.size // best.size)
        own, ties = halving.reduce(RULES[name](device.xp, x.dtype, "add", dtype), [x.dtype, dtype])
        return halving.view(ties)[flips] * hits(halving.view(own)[flips], best)
    winners, ties = device.xp.broadcast_to(best, x.shape), device.zeros(best.shape, np.dtype(int))
    for tile in parts(device, x.shape):
        place = tuple(slice(None) if i in axes else rows for i, rows in enumerate(tile))
        ties[place] += hits(x[tile], winners[tile]).sum(axis=axes, keepdims=True)
    return ties


def place_of(device: Device, name: str, x: Array, axis: int | None) -> Array:
    """`x.argmin(axis)` or `x.argmax(axis)`, by `name`; with or without the reduced axis."""
    if overlaps(x):
        if axis is None:
            return _flat_place(device, name, x)
        if found := by_strides(device, x, [axis]):
            return _by_tags(device, name, *found, is_reversed=x.strides[axis] < 0)
    return getattr(device.xp, f"arg{name}")(x, axis)


def _flat_place(device: Device, name: str, x: Array) -> Array:
    """The first row that holds the extreme, and then its place in that row."""
    row = int(place_of(device, name, extreme_of(device, name, x, tuple(range(1, x.ndim))), None))
    return place_of(device, name, x[row], None) + row * x[row].size


def _by_tags(device: Device, name: str, halving: Halving, flips: Any, is_reversed: bool) -> Array:
    """Terms are tagged by their place in memory, so that the first of a window has the highest."""
    xp, base, ((axis, step, size, pace),) = device.xp, halving.base, halving.stages
    length, dtype = base.shape[axis], counter(base.shape[axis])

    def line(x: Array) -> Array:
        return x.reshape(with_length((1,) * base.ndim, axis, -1))

    tags = xp.arange(*((1, length + 1) if is_reversed else (length, 0, -1)), dtype=dtype)
    rule = RULES[name](xp, base.dtype, "maximum", dtype)
    _, won = halving.reduce(rule, [base.dtype, dtype], xp.broadcast_to(line(tags), base.shape))
    firsts = tags[(size - 1) * pace * is_reversed :: step][: won.shape[axis]]
    gaps = line(firsts) - won
    return halving.view(gaps if pace == 1 else gaps // pace)[flips]
