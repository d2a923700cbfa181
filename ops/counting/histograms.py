"""Histograms in one, two and more dimensions. Counts and edges are replicated."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import distkit as dk
from distkit.core.devices.dtypes import known_to_numpy
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Operand
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.movement import gathered
from distkit.engine.toolkit.operands import as_tensor, as_tensors, cast
from distkit.engine.toolkit.recording import needs_grad, record, unchanged
from distkit.ops.counting.bins import bins_for, ends_of, on_host
from distkit.ops.counting.tallies import tally
from distkit.ops.creation import linspace
from distkit.ops.order.lines import pooled
from distkit.ops.order.searching import searchsorted

_DOUBLE = np.dtype(np.float64)


def _sample(name: str, x: Any, weights: Any) -> tuple[Tensor, Tensor | None]:
    x, weights = (as_tensor(x), None) if weights is None else as_tensors(x, weights)
    if weights is not None and weights.shape != x.shape:
        raise ValueError(f"{name}: weights have shape {weights.shape}, the sample {x.shape}")
    if x.dtype.kind == "c":
        raise TypeError(f"{name}: the sample must be real, not {x.dtype}")
    return cast(x, np.dtype(np.uint8) if x.dtype == bool else known_to_numpy(x.dtype)), weights


def _flat(x: Tensor) -> Tensor:
    return pooled(x, tuple(range(x.ndim)))


def _binned(columns: Sequence[Tensor], edges: Sequence[np.ndarray], weights: Any) -> Tensor:
    """The count, or the sum of weights, in each bin."""
    shape = tuple(len(own) + 1 for own in edges)  # with a bin on each side for what is outside
    cell: Any = 0
    for x, own, length in zip(columns, edges, shape):
        place = searchsorted(own, x, "right")
        # The last bin includes its edge.
        cell = cell * length + (place - ((x == own[-1]) & (place == len(own))))
    return tally(cell, math.prod(shape), weights).reshape(shape)[(slice(1, -1),) * len(shape)]


def _is_tracked(value: Any) -> bool:
    return any(map(_is_tracked, value)) if isinstance(value, list | tuple) else needs_grad(value)


def _edges(found: np.ndarray, x: Tensor, bins: Any, limits: Any) -> Tensor:
    """The edges `found` as a tensor, with a gradient for whatever placed them."""
    edges = source = as_tensor(found, x.mesh)
    if _is_tracked(bins):
        source = as_tensor(bins)
    elif not np.ndim(on_host(bins)):
        if _is_tracked(limits):
            source = linspace(limits[0], limits[1], len(found))
        elif limits is None and x.size and needs_grad(x):
            source = linspace(x.min(), x.max(), len(found))
    return record(edges._data, (gathered(source), unchanged))


def _widths(edges: Tensor) -> Tensor:
    return cast(dk.diff(edges), _DOUBLE)


@op
def histogram_bin_edges(
    x: Operand, bins: Any = 10, range: Any = None, weights: Operand = None
) -> Tensor:
    """The edges that `histogram` would use."""
    x, weights = _sample("histogram_bin_edges", x, weights)
    chosen = bins_for(_flat(x.detach()), bins, range, weights is not None)
    return _edges(chosen.edges, x, bins, range)


@op
def histogram(
    x: Operand,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: Operand = None,
) -> tuple[Tensor, Tensor]:
    """The counts in each bin, and the edges. `bins` is a number, edges, or a rule such as "fd"."""
    x, weights = _sample("histogram", x, weights)
    flat = _flat(x.detach())
    chosen = bins_for(flat, bins, range, weights is not None)
    edges = _edges(chosen.edges, x, bins, range)
    if weights is None:
        counts = chosen.counts(flat)
    else:
        counts = _binned([x], [chosen.edges], weights).astype(weights.dtype)
    if density:
        counts = counts / _widths(edges) / counts.sum()
    return counts, edges


def _columns(sample: Any) -> Sequence[Tensor]:
    if isinstance(sample, list | tuple) and sample and np.ndim(sample[0]):
        columns = as_tensors(*sample)
    else:
        points = as_tensor(sample)
        columns = [points[:, i] for i in range(points.shape[1])] if points.ndim == 2 else [points]
    if len(shapes := {x.shape for x in columns}) != 1 or columns[0].ndim != 1:
        raise ValueError(f"histogramdd: coordinates must be vectors of one length, not {shapes}")
    dtype = np.result_type(*(x.dtype for x in columns))
    return [cast(x, dtype) for x in columns]


def _edges_along(x: Tensor, bins: Any, limits: Any) -> Tensor:
    own, ends = on_host(bins), on_host(limits)
    sample = ends_of(x.detach(), own if np.ndim(own) else ends)[:, None]
    return _edges(np.histogramdd(sample, [own], [ends])[1][0], x, bins, limits)


def _grid(columns: Sequence[Tensor], bins: Any, limits: Any) -> list[Tensor]:
    """The edges along each dimension."""
    count = len(columns)
    bins = bins if isinstance(bins, list | tuple) or np.ndim(bins) else [bins] * count
    limits = [None] * count if limits is None else limits
    if len(bins) != count or len(limits) != count:
        raise ValueError(
            f"histogramdd: bins and range need an entry for each of {count} dimensions"
        )
    return [_edges_along(x, bins[i], limits[i]) for i, x in enumerate(columns)]


@op(step=False)
def histogramdd(
    sample: Any,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: Operand = None,
) -> tuple[Tensor, list[Tensor]]:
    """The histogram of points, given as rows or as a list of coordinates; and a list of edges."""
    checked = [_sample("histogramdd", x, weights) for x in _columns(sample)]
    columns, weights = [x for x, _ in checked], checked[0][1]
    if weights is not None and weights.dtype.kind == "c":
        raise TypeError(f"histogramdd: weights must be real, not {weights.dtype}")
    edges = _grid(columns, bins, range)
    # Integer weights too are added as floats, so that their sum cannot wrap around.
    weights = None if weights is None else cast(weights, _DOUBLE)
    counts = _binned(columns, on_host(edges), weights).astype(_DOUBLE)
    if density:
        volumes = functools.reduce(lambda a, b: a[..., None] * b, map(_widths, edges))
        counts = counts / volumes / counts.sum()
    return counts, edges


@op
def histogram2d(
    x: Operand,
    y: Operand,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: Operand = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The histogram of the points `(x, y)`, and the edges along `x` and along `y`."""
    if np.iterable(on_host(bins)) and len(bins) > 2:
        bins = [bins, bins]
    counts, (across, along) = histogramdd([x, y], bins, range, density, weights)
    return counts, across, along
