"""A tall matrix as `Q @ R`, by a tree of Householder QRs.

Each shard reduces its rows to a triangle, and a few triangles, stacked, are reduced again. Every
step is orthogonal, so the whole is as accurate as one QR. The tree follows the shard numbers alone.
`Q` is never formed: a `Lift` multiplies a small matrix by it, on the way back down the tree.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from distkit.core.devices import blas
from distkit.core.devices.base import Array
from distkit.core.layout.layouts import Layout, replicated, split_layout, with_length
from distkit.core.layout.spans import spans_of
from distkit.engine.storage.exchange import relaid
from distkit.engine.storage.sharded import Sharded, Slot, compute, per_block

FAN_IN = 4  # triangles that meet in one QR
# On a CPU, a shard is reduced in runs of about this many elements, which stay in the cache.
RUN_SIZE = 1 << 16

Lift = Callable[[Any], Any]  # from `W` to `Q @ W`


def reduced(a: Sharded, lifts: bool) -> tuple[Sharded, Lift]:
    """`R` and the lift, for tall matrices. If those are split by rows, `R` is replicated."""
    layout, rows = a.layout, a.layout.ndim - 2
    if layout.split != rows:
        shape = with_length(layout.shape, rows, layout.shape[-1])
        return _level(a, layout.reshaped(shape, layout.split), lifts)
    heights = [min(count, layout.shape[-1]) for count in layout.spans.counts]
    stacked = _in_rows(layout, heights)
    triangles, lift = _level(a, stacked, lifts)
    r, lift_above = reduced(relaid(triangles, _merged(stacked, heights)), lifts)

    def through_both(w: Sharded) -> Sharded:
        above = lift_above(w)
        return lift(relaid(above, stacked.reshaped(above.layout.shape, rows)))

    return r, through_both


def _in_rows(layout: Layout, counts: list[int]) -> Layout:
    rows = layout.ndim - 2
    return split_layout(with_length(layout.shape, rows, sum(counts)), rows, spans_of(counts))


def _merged(stacked: Layout, heights: list[int]) -> Layout:
    """Each few triangles in the shard of the first of them; the last few on every rank."""
    holders = [shard for shard, height in enumerate(heights) if height]
    if len(holders) <= FAN_IN:
        return replicated(stacked.shape)
    counts = [0] * len(heights)
    for place, shard in enumerate(holders):
        counts[holders[place - place % FAN_IN]] += heights[shard]
    return _in_rows(stacked, counts)


def _level(a: Sharded, triangles: Layout, lifts: bool) -> tuple[Sharded, Lift]:
    """The QR of each block on its own."""
    mesh, layout, dtype = a.mesh, a.layout, a.dtype
    # By the whole matrix's size, so that every rank loads SciPy before BLAS's threads are limited.
    in_runs = layout.ndim == 2 and layout.size > RUN_SIZE and mesh.devices[0].kind == "cpu"
    geqrt = blas.lapack("geqrt", dtype) if in_runs else None

    def reduce(slot: Slot, block: Array) -> tuple[Array, Lift]:
        return _in_runs(geqrt, block, lifts) if geqrt and block.size else _whole(slot, block, lifts)

    found = per_block(mesh, layout, reduce, a, uses_blas=True)
    own_lifts = [lift for _, lift in found]

    def lift(w: Sharded) -> Sharded:
        target = layout.reshaped((*layout.shape[:-1], w.layout.shape[-1]), layout.split)
        return compute(mesh, target, dtype, _lifted, own_lifts, w, uses_blas=True)

    return Sharded(mesh, triangles, dtype, [r for r, _ in found]), lift


def _lifted(slot: Slot, lifts: list[Lift], w: Array) -> Array:
    return lifts[slot.position](w)


def _whole(slot: Slot, block: Array, lifts: bool) -> tuple[Array, Lift]:
    xp = slot.xp
    q, r = xp.linalg.qr(block) if lifts else (None, xp.linalg.qr(block, "r"))
    return slot.device.clone(r), lambda w: xp.matmul(q, w)


def _in_runs(geqrt: Any, block: Array, lifts: bool) -> tuple[Array, Lift]:
    """The same tree within one block, over runs of its rows."""
    height, width = block.shape
    count = height // max(RUN_SIZE // width, 8 * width)
    if count < 2:
        return _reflected(geqrt, block, lifts)
    parts = [_reflected(geqrt, run, lifts) for run in np.array_split(block, count)]
    r, lift_above = _in_runs(geqrt, np.concatenate([r for r, _ in parts]), lifts)
    own_lifts = [lift for _, lift in parts]

    def lift(w: Array) -> Array:
        out = np.empty((height, w.shape[1]), w.dtype)
        pieces = zip(own_lifts, np.split(lift_above(w), count), np.array_split(out, count))
        for own, piece, rows in pieces:
            own(piece, rows)
        return out

    return r, lift


def _reflected(geqrt: Any, rows: Array, lifts: bool) -> tuple[Array, Any]:
    """One QR, whose `Q` is kept as the reflectors in `I - V @ T @ V.T.conj()`."""
    k = min(rows.shape)
    v, t, _ = geqrt(k, np.array(rows, order="F"), overwrite_a=True)
    r, v = np.triu(v[:k]), v[:, :k]
    if not lifts:
        return r, None
    v[:k] = np.tril(v[:k], -1) + np.eye(k)
    t = -np.triu(t)

    def lift(w: Array, out: Any = None) -> Array:
        out = np.matmul(v, t @ (v[:k].conj().T @ w), out=out)
        out[:k] += w
        return out

    return r, lift
