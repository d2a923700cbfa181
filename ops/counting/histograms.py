"""Histograms in one, two and more dimensions. Counts and edges are replicated."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from distkit.ops.core.arguments import Operand
from distkit.ops.core.declaration import op
from distkit.ops.core.operands import as_tensor, as_tensors, cast
from distkit.ops.counting.bins import bins_for, ends_of, on_host
from distkit.ops.counting.tallies import tally
from distkit.ops.order.lines import pooled
from distkit.ops.order.searching import searchsorted
from distkit.tensors import Tensor

_DOUBLE = np.dtype(np.float64)


def _sample(name: str, x: Any, weights: Any) -> tuple[Tensor, Tensor | None]:
    x, weights = (as_tensor(x), None) if weights is None else as_tensors(x, weights)
    if weights is not None and weights.shape != x.shape:
        raise ValueError(f"{name}: weights have shape {weights.shape}, the sample {x.shape}")
    if x.dtype.kind == "c":
        raise TypeError(f"{name}: the sample must be real, not {x.dtype}")
    return cast(x.detach(), np.dtype(np.uint8) if x.dtype == bool else x.dtype), weights


def _flat(x: Tensor) -> Tensor:
    return pooled(x, tuple(range(x.ndim)))


def _binned(columns: Sequence[Tensor], edges: Sequence[np.ndarray], weights: Any) -> Tensor:
    """The count, or the sum of weights, in each bin."""
    shape = tuple(len(own) + 1 for own in edges)  # with a bin on each side for what is outside
    cell: Any = 0
    for x, own, length in zip(columns, edges, shape):
        cell = cell * length + (searchsorted(own, x, "right") - (x == own[-1]))
    return tally(cell, math.prod(shape), weights).reshape(shape)[(slice(1, -1),) * len(shape)]


@op
def histogram_bin_edges(
    x: Operand, bins: Any = 10, range: Any = None, weights: Operand = None
) -> Tensor:
    """The edges that `histogram` would use."""
    x, weights = _sample("histogram_bin_edges", x, weights)
    return as_tensor(bins_for(_flat(x), bins, range, weights is not None).edges, x.mesh)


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
    flat = _flat(x)
    chosen = bins_for(flat, bins, range, weights is not None)
    edges = chosen.edges
    if weights is None:
        counts = chosen.counts(flat)
    else:
        counts = _binned([x], [edges], weights).astype(weights.dtype)
    if density:
        counts = counts / np.diff(edges).astype(float) / counts.sum()
    return counts, as_tensor(edges, x.mesh)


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


def _grid(columns: Sequence[Tensor], bins: Any, limits: Any) -> list[np.ndarray]:
    """The edges along each dimension."""
    count = len(columns)
    bins = bins if isinstance(bins, list) or np.ndim(bins) else [bins] * count
    limits = [None] * count if limits is None else limits
    if len(bins) != count or len(limits) != count:
        raise ValueError(
            f"histogramdd: bins and range need an entry for each of {count} dimensions"
        )
    return [
        np.histogramdd(ends_of(x, own if np.ndim(own) else ends)[:, None], [own], [ends])[1][0]
        for x, own, ends in zip(columns, bins, limits)
    ]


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
    edges = _grid(columns, on_host(bins), on_host(range))
    counts = _binned(columns, edges, weights).astype(_DOUBLE)
    if density:
        counts = counts / math.prod(np.ix_(*map(np.diff, edges))) / counts.sum()
    return counts, [as_tensor(own, counts.mesh) for own in edges]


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
    bins = on_host(bins)
    if np.iterable(bins) and len(bins) > 2:  # type: ignore[arg-type]
        bins = [bins, bins]
    counts, (across, along) = histogramdd([x, y], bins, range, density, weights)
    return counts, across, along
