"""`bincount`: each shard counts its own elements, and the counts are summed over shards."""

import operator

import numpy as np

from distkit.core.devices.base import Array
from distkit.core.devices.dtypes import INEXACT
from distkit.core.layout.layouts import replicated
from distkit.engine.storage.blockwise import blockwise
from distkit.engine.storage.sharded import Slot
from distkit.engine.storage.terms import settle
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Indices, Operand
from distkit.engine.toolkit.broadcasting import broadcast_layout, spread
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.operands import as_tensor, as_tensors, cast
from distkit.engine.toolkit.recording import gradient_form
from distkit.ops.indexing.points import INDEX
from distkit.ops.reductions.scattering import added_at


def _count(slot: Slot, labels: Array) -> Array:
    counts = slot.zeros(INDEX)
    if labels.size:
        found = slot.xp.bincount(labels.reshape(-1))
        counts[: len(found)] = found
    return counts


def tally(labels: Tensor, length: int, weights: Tensor | None = None) -> Tensor:
    """How often each number below `length` is among `labels`, or its sum of weights; replicated."""
    bins, labels = replicated((length,)), cast(labels, INDEX)
    if weights is None:
        form = gradient_form(bins, INDEX, labels._data.layout)
        return Tensor(settle(blockwise(labels.mesh, *form, _count, labels._data)))
    layout = broadcast_layout([labels._data.layout, weights._data.layout])
    wide = np.promote_types(weights.dtype, np.float64) if weights.dtype.kind in INEXACT else INDEX
    return added_at(bins, [spread(labels, layout)], cast(weights, wide))


@op
def bincount(x: Indices, weights: Operand = None, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, 2, ... is in the vector `x`, or the sum of its `weights`."""
    labels, weights = (as_tensor(x), None) if weights is None else as_tensors(x, weights)
    if labels.ndim != 1:
        raise ValueError(f"bincount: x must have one axis, not shape {labels.shape}")
    if labels.dtype.kind not in "biu" and (labels.size or hasattr(x, "dtype")):
        raise TypeError(f"bincount: x must hold integers, not {labels.dtype}")
    labels._data.finish()  # it is read three times
    if operator.index(minlength) < 0 or int(labels.min(initial=0)) < 0:
        raise ValueError("bincount: neither minlength nor an element of x may be negative")
    if weights is not None:
        if weights.shape != labels.shape:
            raise ValueError(f"bincount: weights have shape {weights.shape}, x {labels.shape}")
        if weights.dtype.kind == "c":
            raise TypeError(f"bincount: weights must be real, not {weights.dtype}")
        weights = cast(weights, np.dtype(np.float64))
    return tally(labels, max(int(labels.max()) + 1 if labels.size else 0, minlength), weights)
