"""Correlation over the places where the weights fit: the linear filters' one gradient rule."""

from typing import Any

import numpy as np

import distkit as dk
from distkit.core.devices.base import Array
from distkit.core.layout.layouts import Layout, balanced, replicated, split_layout, terms
from distkit.core.layout.spans import window_spans
from distkit.engine.storage.blockwise import blockwise
from distkit.engine.storage.exchange import relaid
from distkit.engine.storage.sharded import Sharded, Slot, compute
from distkit.engine.storage.terms import settle
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.movement import gathered, relayout
from distkit.engine.toolkit.recording import frozen, record
from distkit.ops.linalg.vectors import conjugated


def _kernel(slot: Slot, method: str, x: Array, weights: Array) -> Array:
    """`method` is one of `scipy.signal`'s, or "ndimage"."""
    if not (slot.size and weights.size):
        return slot.zeros(x.dtype)
    if method != "ndimage":
        flipped = weights[(slice(None, None, -1),) * weights.ndim]
        return slot.device.scipy("signal").convolve(x, flipped, "valid", method)
    ndimage, weights = slot.device.scipy("ndimage"), weights.conj()  # SciPy conjugates them again
    if weights.size == max(weights.shape):
        whole = ndimage.correlate1d(x, weights.reshape(-1), weights.shape.index(weights.size))
    else:
        whole = ndimage.correlate(x, weights)
    return whole[tuple(slice(k // 2, k // 2 + n) for k, n in zip(weights.shape, slot.shape))]


def _under(x: Tensor, places: Layout) -> Sharded:
    """For each shard of `places`, the rows of `x` that its windows cover."""
    if places.split is None:
        return relaid(x._data, replicated(x.shape))
    size = x.shape[places.split] - places.shape[places.split] + 1
    return relaid(x._data, split_layout(x.shape, places.split, window_spans(places.spans, size, 1)))


def _spread_back(x: Tensor, values: Tensor, weights: Tensor, method: str) -> Tensor:
    """The full convolution of a value for each place with `weights`, laid out like `x`."""
    padded = dk.pad(values, [(k - 1, k - 1) for k in weights.shape])
    return slid(padded, dk.flip(weights), method, x._data.layout)


def slid(x: Tensor, weights: Tensor, method: str, layout: Any = None) -> Tensor:
    """The sums of `x[i + k] * weights[k]` over `k`, for two tensors of one dtype."""
    x, weights = frozen(x), frozen(gathered(weights))
    shape = tuple(n - k + 1 for n, k in zip(x.shape, weights.shape))
    layout = layout or balanced(shape, x.split, x._data.layout.num_shards)
    operands = method, _under(x, layout), weights._data
    return record(
        compute(x.mesh, layout, x.dtype, _kernel, *operands, uses_blas=True),
        (x, lambda grad: _spread_back(x, grad, conjugated(weights), method)),
        (weights, lambda grad: _matched(conjugated(x), grad, method)),
    )


def _matched(x: Tensor, values: Tensor, method: str) -> Tensor:
    """`slid` for weights that are split and nearly as large as `x`: a sum over shards."""
    x, values, places = frozen(x), frozen(values), values._data.layout
    shape = tuple(np.subtract(x.shape, values.shape, dtype=object) + 1)
    layout = replicated(shape) if places.split is None else terms(shape, places.num_shards)
    operands = "auto" if method == "ndimage" else method, _under(x, places), values._data
    return record(
        settle(blockwise(x.mesh, layout, x.dtype, _kernel, *operands, uses_blas=True)),
        (x, lambda grad: _spread_back(x, conjugated(values), grad, method)),
        (values, lambda grad: relayout(slid(conjugated(x), grad, method), places)),
    )
