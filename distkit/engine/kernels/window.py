"""Sums over strided NumPy or CuPy arrays, on the kernel that window.h describes."""

import enum
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from distkit.core.devices.base import Array, Device

from . import _window, cuda
from .cpu import cpu_kernel

Shape = tuple[int, ...]

_KERNELS = {"f": ("float32", "f"), "d": ("float64", "d"), "l": ("uint64", "Q")}


class Term(enum.IntEnum):
    VALUE = 0  # a
    PRODUCT = 1  # a * b, for real operands
    SQUARED_GAP = 2  # abs(a - b) ** 2


class Window(NamedTuple):
    axis: int
    size: int
    step: int

    def fitting(self, length: int) -> int:
        return max((length - self.size) // self.step + 1, 0)


class _Axis(NamedTuple):
    """window.h's `window_axis`."""

    length: int
    windows: int
    size: int
    step: int
    out: int
    a_window: int
    a_tap: int
    b_window: int
    b_tap: int

    @classmethod
    def plain(cls, count: int, out: int | None, a: int, b: int) -> "_Axis":
        """An axis that is kept or, if it has no stride in the result, summed away."""
        if out is None:
            return cls(1, count, 1, 0, 0, a, 0, b, 0)
        return cls(count, count, 1, 1, out, a, 0, b, 0)

    def terms(self) -> int:
        """The most terms that it gives to one element."""
        return min(self.windows, -(-self.size // self.step)) if self.step else self.windows


def working_dtype(dtype: np.dtype) -> np.dtype:
    """What the kernel adds `dtype` in. Integers wrap, so the low bits suit any narrower type."""
    return np.dtype(np.int64) if dtype.kind in "biu" else np.promote_types(dtype, np.float32)


def add_terms(
    device: Device,
    term: Term,
    arrays: Sequence[Array],
    shape: Shape,
    windows: Sequence[Window] = (),
) -> Array:
    """A new array of `shape`, each element of which is the sum of its terms.

    `arrays`, the one or two that `term` takes, have one shape and one `working_dtype`. First comes
    an axis for each of `shape`'s, then one for each of `windows`, which are overlap-added. Any
    further axes are summed over.
    """
    a, b = arrays[0], arrays[-1]
    real = a.dtype if a.dtype.kind != "c" else np.finfo(a.dtype).dtype
    dtype = real if term is Term.SQUARED_GAP else a.dtype
    if not a.size:
        return device.zeros(shape, dtype)
    out = device.empty(shape, dtype)
    b_strides = b.strides if len(arrays) > 1 else (0,) * a.ndim
    axes = _axes(shape, out.strides, a.shape, a.strides, b_strides, windows)
    if real != a.dtype:
        part = real.itemsize
        parts = _Axis.plain(2, None if dtype == real else part, part, part * (len(arrays) - 1))
        axes = (*axes[: len(shape)], parts, *axes[len(shape) :])
    _run(device, term, out, a, b, axes, real)
    return out


def _axes(
    shape: Shape, out: Shape, counts: Shape, a: Shape, b: Shape, windows: Sequence[Window]
) -> tuple[_Axis, ...]:
    ndim = len(shape)
    axes = [_Axis.plain(*entry) for entry in zip(shape, out, a, b)]
    for tap, (i, size, step) in enumerate(windows, ndim):
        axes[i] = _Axis(shape[i], counts[i], size, step, out[i], a[i], a[tap], b[i], b[tap])
    summed = sorted(range(ndim + len(windows), len(counts)), key=lambda i: -abs(a[i]))
    return (*axes, *(_Axis.plain(counts[i], None, a[i], b[i]) for i in summed))


def _run(
    device: Device, term: Term, out: Array, a: Array, b: Array, axes: tuple, real: np.dtype
) -> None:
    name, code = _KERNELS[real.char]
    first, second = (x[(slice(1),) * x.ndim + (None,)].reshape(1).view(name) for x in (a, b))
    flat = out.reshape(-1).view(name)
    if device.xp is np:
        plan = _cpu_plan(axes, real.itemsize)
        _window.add_terms(cpu_kernel(), code, term, flat, first, second, *plan)
        return
    table, inner, middle = _gpu_plan(device, axes)
    scalars = (*map(np.int32, (len(table), inner, middle, term)), np.int64(flat.size))
    arguments = (flat, first, second, table, *scalars)
    cuda.launch(device.xp, "window.cu", f"window_{name}", flat.size, *arguments)


def _fewest(axes: tuple[_Axis, ...]) -> list[_Axis]:
    """The same work without axes of one element, and with neighbours merged where they can be."""
    found: list[_Axis] = []
    for axis in axes:
        if axis.length == axis.windows == 1:
            continue
        if found and _continues(found[-1], axis):
            outer = found.pop()
            length, windows = outer.length * axis.length, outer.windows * axis.windows
            axis = axis._replace(length=length, windows=windows)
        found.append(axis)
    return found if any(axis.step for axis in found) else [_Axis.plain(1, 0, 0, 0), *found]


def _continues(outer: _Axis, inner: _Axis) -> bool:
    if not (outer.size == inner.size == 1 and outer.step == inner.step <= 1):
        return False
    ends = (inner.windows * inner.a_window, inner.windows * inner.b_window)
    return ends == (outer.a_window, outer.b_window)


@functools.lru_cache(maxsize=256)
def _gpu_plan(device: Device, axes: tuple[_Axis, ...]) -> tuple[Array, int, int]:
    """Cached, so that a repeated op copies nothing from the host."""
    fewest = _fewest(axes)
    by_terms = sorted(range(len(fewest)), key=lambda i: -fewest[i].terms())
    inner, middle = [*by_terms, -1][:2]
    return device.put(np.array(fewest, np.int64)), inner, middle


@functools.lru_cache(maxsize=256)
def _cpu_plan(axes: tuple[_Axis, ...], itemsize: int) -> tuple[Array, int, bool]:
    fewest = _fewest(axes)
    terms = math.prod(axis.terms() for axis in fewest)
    ways = [(i, along) for i, axis in enumerate(fewest) if axis.step for along in (False, True)]
    best = min(ways, key=lambda way: _cost(fewest[way[0]], way[1], terms, itemsize))
    return np.array(fewest, np.int64), *best


def _cost(axis: _Axis, along: bool, terms: int, itemsize: int) -> float:
    """Rough nanoseconds per term, if `axis` is vectorised along its windows or across them."""
    if along:
        lanes, reads, write = axis.size, (axis.a_tap, axis.b_tap), axis.out
    else:
        lanes, reads, write = axis.windows, (axis.a_window, axis.b_window), axis.step * axis.out

    def access(stride: int) -> float:
        return 0.05 if stride in (0, itemsize) else 0.4 if abs(stride) <= 256 else 1.5

    # Where all taps of a window are one value, neighbouring lanes share their terms.
    shared = not along and axis.a_tap == axis.b_window == axis.b_tap == 0
    reading = max(map(access, reads)) / (min(axis.terms(), 8) if shared else 1)
    return reading + access(write) / terms + (8 if along else 3) / min(lanes, 512)
