"""The edges of a histogram's bins, on the host, from a few numbers that describe the data."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from distkit.errors import warn
from distkit.ops.core.operands import cast
from distkit.ops.order.merging import sorted_block
from distkit.ops.order.quantiles import quantile
from distkit.ops.order.searching import searchsorted
from distkit.ops.order.selecting import count_before
from distkit.ops.shape.joining import concat
from distkit.storage.sharded import compute
from distkit.tensors import Tensor


def on_host(value: Any) -> Any:
    """Bins and ranges are small, and may be tensors or hold them."""
    if isinstance(value, list | tuple):
        return [on_host(entry) for entry in value]
    return value.numpy()[()] if type(value) is Tensor else value


def counter(values: Tensor, dtype: np.dtype) -> Callable[[np.ndarray], Tensor]:
    """A function from edges to the counts of the vector `values` between them.

    Sorting each shard and finding the edges in it is quicker than finding each element's bin.
    """
    data = cast(values, np.promote_types(values.dtype, dtype))._data
    runs = compute(data.mesh, data.layout, data.dtype, sorted_block, data)

    def before(edges: np.ndarray, side: Any) -> Tensor:
        if values.split is None:
            return searchsorted(Tensor(runs), edges.astype(data.dtype), side)
        return Tensor(count_before(runs, edges.astype(data.dtype), side))

    def counts(edges: np.ndarray) -> Tensor:
        # The last bin includes its right edge.
        marks = concat([before(edges[:-1], "left"), before(edges[-1:], "right")])
        return marks[1:] - marks[:-1]

    return counts


def _doane(x: Tensor, span: float) -> float:
    n, spread = x.size, float(x.std())
    if n <= 2 or not spread:
        return 0
    skew = float((((x - x.mean()) / spread) ** 3).mean())
    usual = math.sqrt(6 * (n - 2) / ((n + 1) * (n + 3)))
    return span / (1 + math.log2(n) + math.log2(1 + abs(skew) / usual))


def _stone(x: Tensor, span: float, ends: np.ndarray) -> float:
    """The width that does best in leave-one-out cross-validation."""
    n, counts = x.size, counter(x, np.result_type(ends, 1.0))
    if n <= 1 or not span:
        return 0

    def risk(bins: int) -> float:
        shares = counts(np.histogram_bin_edges(ends, bins)).numpy() / n
        return float((2 - (n + 1) * shares.dot(shares)) / (span / bins))

    most = max(100, math.isqrt(n))
    best = min(range(1, most + 1), key=risk)
    if best == most:
        warn("The number of bins estimated may be suboptimal.", RuntimeWarning)
    return span / best


def _width(rule: str, x: Tensor, ends: np.ndarray) -> float:
    """The width of a bin by one of NumPy's rules, for the elements `x` that are in range."""
    n, span = x.size, x.max().item() - x.min().item()
    widths: dict[str, Callable[[], float]] = {
        "sqrt": lambda: span / math.sqrt(n),
        "sturges": lambda: span / (math.log2(n) + 1),
        "rice": lambda: span / (2 * n ** (1 / 3)),
        "scott": lambda: (24 * math.sqrt(math.pi) / n) ** (1 / 3) * float(x.std()),
        "fd": lambda: 2 * float(np.ptp(quantile(x, [0.25, 0.75]).numpy())) * n ** (-1 / 3),
        "doane": lambda: _doane(x, span),
        "stone": lambda: _stone(x, span, ends),
        "auto": lambda: min(max(widths["fd"](), widths["sqrt"]() / 2), widths["sturges"]()),
    }
    return widths[rule]()


def _by_rule(rule: str, x: Tensor, ends: np.ndarray, limits: Any) -> int:
    np.histogram_bin_edges([], rule)  # for NumPy's error
    low, high = np.histogram_bin_edges(ends, 1, limits) if limits is None else limits
    inside = x if limits is None else x[(x >= low) & (x <= high)]
    width = _width(rule, inside, np.array([low, high])) if inside.size else 0
    if not width:
        return 1
    return math.ceil((high - low) / (max(width, 1) if x.dtype.kind in "iu" else width))


def ends_of(x: Tensor, limits: Any) -> np.ndarray:
    """What stands for the data when NumPy is asked for edges."""
    ends = [x.min().item(), x.max().item()] if x.size and limits is None else []
    return np.array(ends, x.dtype)


def edges_for(x: Tensor, bins: Any, limits: Any, is_weighted: bool) -> np.ndarray:
    """`np.histogram_bin_edges` of the vector `x`."""
    bins, limits = on_host(bins), on_host(limits)
    ends = np.empty(0, x.dtype) if np.ndim(bins) else ends_of(x, limits)
    if isinstance(bins, str):
        if is_weighted:
            raise TypeError("the number of bins cannot be estimated for weighted data")
        bins = _by_rule(bins, x, ends, limits)
    return np.histogram_bin_edges(ends, bins, limits)
