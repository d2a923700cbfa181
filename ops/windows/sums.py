"""Sums over one device's windows, and their adjoint, overlap-add. Nothing here expands them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from distkit.core.devices.base import Array, Device
from distkit.core.layout.layouts import Shape, with_length
from distkit.core.layout.plans import Tile
from distkit.engine.kernels.window import Term, Window, add_terms, working_dtype
from distkit.engine.storage.formulas import Formula
from distkit.ops.windows.strided import Footprint, overlaps, parts, recast, restrided, under_windows

# The kernel works on many sums at once. This many fill a CPU's vectors from its cache, or a GPU.
SUMS_AT_ONCE = {"cpu": 1 << 15, "cuda": 1 << 20}
# Each of several long sums reads the same memory, so they go through it in pieces of this length.
CACHED_TERMS = 1 << 16
# From this many terms in a sum, it pays to compute first what neighbouring windows share.
SHARING_TERMS = 256
SHARED_RUN = 32


def window_sum(device: Device, x: Array, axes: Sequence[int], dtype: np.dtype) -> Array:
    """`x.sum(axes, dtype)`."""
    x = recast(device, recast(device, x, dtype), working_dtype(dtype))
    return recast(device, sum_terms(device, Term.VALUE, [x], axes), dtype)


def sum_terms(device: Device, term: Term, arrays: Sequence[Array], axes: Sequence[int]) -> Array:
    """The sum over `axes` of the terms of `arrays`, which have one shape and a `working_dtype`."""
    kept = [axis for axis in range(arrays[0].ndim) if axis not in axes]
    return _sum_last(device, term, [x.transpose([*kept, *axes]) for x in arrays], len(kept))


def _sum_last(device: Device, term: Term, arrays: Sequence[Array], kept: int) -> Array:
    """The sum over all axes but the first `kept`."""
    x = arrays[0]
    sums, terms = math.prod(x.shape[:kept]), math.prod(x.shape[kept:])
    room = SUMS_AT_ONCE[device.kind] // max(sums, 1)
    if term is Term.VALUE and terms >= SHARING_TERMS and x.size > SUMS_AT_ONCE[device.kind]:
        shared = _by_shared_runs(device, x, kept)
        if shared is not None:
            return shared
    if sums and room >= 32 and terms > room:
        return _in_lanes(device, term, arrays, kept, room)
    return add_terms(device, term, arrays, x.shape[:kept])


def _in_runs(device: Device, x: Array, axis: int, run: int) -> tuple[Array, Array]:
    """`x` with `axis` counting runs, which lie along a new last axis; and the rest of `axis`."""
    count, stride = x.shape[axis] // run, x.strides[axis]
    shape, strides = with_length(x.shape, axis, count), with_length(x.strides, axis, stride * run)
    rest = x[(slice(None),) * axis + (slice(count * run, None),)]
    return restrided(device.xp, x, (*shape, run), (*strides, stride)), rest


def _in_lanes(device: Device, term: Term, arrays: Sequence[Array], kept: int, room: int) -> Array:
    """Make up to `room` partial sums of each of a few long sums, and then add those."""
    x = arrays[0]

    def suitability(axis: int) -> tuple[bool, int]:
        return x.strides[axis] == x.itemsize and x.shape[axis] >= 32, x.shape[axis]

    def added(laned: list[Array]) -> Array:
        return device.xp.asarray(_sum_last(device, term, laned, kept + 1).sum(axis=-1))

    axis = max(range(kept, x.ndim), key=suitability)
    if device.kind == "cpu" and x.shape[axis] > CACHED_TERMS and math.prod(x.shape[:kept]) > 8:
        half = x.shape[axis] // 2
        first, second = (
            _sum_last(device, term, [a[(slice(None),) * axis + (rows,)] for a in arrays], kept)
            for rows in (slice(half), slice(half, None))
        )
        return device.xp.add(first, second, out=first)
    runs, rests = zip(*(_in_runs(device, a, axis, min(room, x.shape[axis])) for a in arrays))
    total = added([device.xp.moveaxis(a, -1, kept) for a in runs])
    if rests[0].size:
        total += added([device.xp.moveaxis(a, axis, kept) for a in rests])
    return total


def _by_shared_runs(device: Device, x: Array, kept: int) -> Array | None:
    """Add up each short run of terms once for all the windows that hold it; None if few do.

    So a sum costs the logarithm of the window's size, and still touches only its own terms.
    """
    axis = min(range(kept, x.ndim), key=lambda i: (x.shape[i] == 1, x.shape[i]))
    runs, rest = _in_runs(device, x, axis, min(SHARED_RUN, x.shape[axis]))
    starts = Footprint(device.xp, runs[..., 0])
    base = starts.base
    if 4 * base.size > math.prod(starts.shape):
        return None
    shape, strides = (*base.shape, runs.shape[-1]), (*base.strides, runs.strides[-1])
    run_sums = add_terms(
        device, Term.VALUE, [restrided(device.xp, base, shape, strides)], base.shape
    )
    total = _sum_last(device, Term.VALUE, [starts.view(run_sums)], kept)
    if rest.size:
        total += _sum_last(device, Term.VALUE, [rest], kept)
    return total


def overlap_add(device: Device, values: Formula, shape: Shape, windows: Sequence[Window]) -> Array:
    """Add `values`, whose last axes run along `windows`, into an array of `shape`."""
    total = values.added(tuple(range(len(values.shape))), shape, windows)
    if total is not None:
        return total
    working, factors = working_dtype(values.dtype), values.factors()
    # A conversion is small if it skips what a factor repeats; otherwise it goes part by part.
    if not factors or not all(x.dtype == working or 0 in x.strides or overlaps(x) for x in factors):
        return _add_in_parts(device, values, shape, windows)
    arrays = [recast(device, x, working) for x in factors]
    if len(arrays) > 1:
        return add_terms(device, Term.PRODUCT, arrays, shape, windows)
    x, taps = arrays[0], math.prod(window.size for window in windows)
    if len(windows) > 1 and taps >= SHARING_TERMS and not any(x.strides[len(shape) :]):
        first: Any = (..., *(0 for _ in windows))
        return _add_by_axis(device, x[first], shape, windows)
    return add_terms(device, Term.VALUE, arrays, shape, windows)


def _add_by_axis(device: Device, x: Array, shape: Shape, windows: Sequence[Window]) -> Array:
    """Windows that each hold one value of `x` throughout can be added one axis after another."""
    for window in windows:
        values = device.xp.broadcast_to(x[..., None], (*x.shape, window.size))
        grown = with_length(x.shape, window.axis, shape[window.axis])
        x = add_terms(device, Term.VALUE, [values], grown, [window])
    return x


def _add_in_parts(
    device: Device, values: Formula, shape: Shape, windows: Sequence[Window]
) -> Array:
    total = device.zeros(shape, working_dtype(values.dtype))
    for tile in parts(device, values.shape):
        add_tile(device, total, values.part(tile), tile, windows)
    return total


def add_tile(
    device: Device, total: Array, values: Array, tile: Tile, windows: Sequence[Window]
) -> None:
    """Overlap-add `values`, which are one tile of all the `windows` of `total`."""
    cut = [w._replace(size=size) for w, size in zip(windows, values.shape[total.ndim :])]
    under = total[under_windows(tile, windows)]
    under += add_terms(device, Term.VALUE, [recast(device, values, total.dtype)], under.shape, cut)
