"""A tensor's HTML form for notebooks: its shards and where they lie. It never communicates."""

import html
import itertools
from typing import NamedTuple

from distkit.engine.tensors import Tensor
from distkit.ops.interop.export import show

MOST_PIECES = 32  # with more shards than this, neighbours are drawn together
_COLOURS = ("#9ecae9", "#ffbf79", "#88d27a", "#ff9d98", "#d6a5c9", "#f2cf5b", "#83bcb6", "#d8b5a5")


class _Piece(NamedTuple):
    shards: range
    rows: range
    ranks: range


def as_html(x: Tensor) -> str:
    text = f"<pre>{html.escape(show(x))}</pre>"
    mesh = x.mesh
    if x.split is None:
        return f"{text}<small>Replicated: whole on {_named('rank', range(mesh.num_ranks))}.</small>"
    boxes = "".join(_box(piece, mesh.rank) for piece in _pieces(x))
    devices = html.escape(", ".join(map(str, mesh.devices)))
    return (
        f'{text}<div style="display:flex;flex-wrap:wrap;gap:2px;max-width:60em">{boxes}</div>'
        f"<small>Split along axis {x.split}. Outlined shards are here, on rank {mesh.rank} "
        f"({devices}).</small>"
    )


def _pieces(x: Tensor) -> list[_Piece]:
    layout, holder = x._data.layout, x.mesh.placement.holder
    each = -(-layout.num_shards // MOST_PIECES)
    edges = [*range(0, layout.num_shards, each), layout.num_shards]
    return [
        _Piece(
            range(first, stop),
            range(layout.spans.starts[first], layout.spans.stops[stop - 1]),
            range(holder(layout, first), holder(layout, stop - 1) + 1),
        )
        for first, stop in itertools.pairwise(edges)
    ]


def _named(noun: str, numbers: range) -> str:
    return f"{noun} {numbers[0]}" if len(numbers) == 1 else f"{noun}s {numbers[0]}-{numbers[-1]}"


def _box(piece: _Piece, own_rank: int) -> str:
    """As wide as its share of the rows, and in its rank's colour."""
    shards, rows, ranks = piece
    style = (
        f"flex:{len(rows)} 1 0;padding:4px;text-align:center;white-space:nowrap;color:#000;"
        f"font-size:smaller;background:{_COLOURS[ranks[0] % len(_COLOURS)]};"
        f"border:2px solid {'#333' if own_rank in ranks else 'transparent'}"
    )
    held = f"{rows.start}:{rows.stop}" if rows else "empty"
    return (
        f'<div style="{style}">{_named("shard", shards)}<br>{held}<br>{_named("rank", ranks)}</div>'
    )
