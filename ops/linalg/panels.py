"""A square matrix in panels of a fixed number of rows, dealt to the shards in turn.

A factorisation finishes its panels in order, so consecutive rows would leave the first shards
idle. Every BLAS call works on one panel, so the bits do not depend on who holds it.
"""

from collections.abc import Callable, Sequence
from typing import Any

from distkit.core.devices.base import Array
from distkit.core.layout.layouts import Shape, split_layout
from distkit.core.layout.plans import Piece, Plan
from distkit.core.layout.spans import spans_of
from distkit.engine.storage.exchange import exchange
from distkit.engine.storage.sharded import Sharded, Slot, compute, per_block, ragged

WIDTH = 256

_SPREAD = 5  # the signature of `Panels.spread`
Columns = Callable[[range], range]


def _own_copy(slot: Slot, block: Array) -> Array:
    """A kernel for a result of `exchange`, which is either new or a view of its source."""
    return block if block.base is None else slot.device.clone(block)


class Panels:
    """A copy of `data` to work on. Of the panel with some rows, only their `columns` are kept."""

    def __init__(self, data: Sharded, columns: Columns | None = None) -> None:
        self.mesh, self.dtype = data.mesh, data.dtype
        self.order, self.count = data.layout.shape[0], data.layout.num_shards
        self.rows = [range(i, min(i + WIDTH, self.order)) for i in range(0, self.order, WIDTH)]
        self.layout, self._source = ragged(self.count), data.layout
        # An array for each round of dealing, so that a lower triangle takes half of the memory.
        self._plans = [
            self._dealing(self.rows[first : first + self.count], columns)
            for first in range(0, len(self.rows), self.count)
        ]
        self._rounds = [
            compute(self.mesh, plan.target, self.dtype, _own_copy, exchange(plan, [data]))
            for plan in self._plans
        ]

    def _dealing(self, panels: list[range], columns: Columns | None) -> Plan:
        """One panel to each shard."""
        first, pieces = panels[0].start, []
        for rows in panels:
            kept = columns(rows) if columns else range(self.order)
            pieces.append(
                Piece(0, (rows, kept), (range(rows.start - first, rows.stop - first), kept))
            )
        shape = panels[-1].stop - first, max(piece.given[1].stop for piece in pieces)
        spans = spans_of([*map(len, panels), *[0] * (self.count - len(panels))])
        return Plan((self._source,), split_layout(shape, 0, spans), tuple(pieces))

    def collected(self) -> Sharded:
        """The matrix in the layout that it came in."""
        pieces = tuple(
            Piece(number, piece.given, piece.taken)
            for number, plan in enumerate(self._plans)
            for piece in plan.pieces
        )
        sources = tuple(plan.target for plan in self._plans)
        return exchange(Plan(sources, self._source, pieces), self._rounds)

    def each(self, numbers: Sequence[int], kernel: Callable[..., Any], *common: Array) -> Any:
        """`kernel(slot, rows, panel, *common)` for those of these panels that this rank holds.

        Returns the results by the panels' numbers.
        """

        def on_shard(slot: Slot) -> dict[int, Any]:
            own, found = [i for i in numbers if i % self.count == slot.index], {}
            here = [slot.device.put(array) for array in common] if own else []
            for number in own:
                panel = self._rounds[number // self.count].blocks[slot.position]
                found[number] = kernel(slot, self.rows[number], panel, *here)
            return found

        heavy = len(numbers) > 1
        found = per_block(self.mesh, self.layout, on_shard, heavy=heavy, uses_blas=True)
        return {number: value for own in found for number, value in own.items()}

    def told(self, found: dict[int, Any]) -> dict[int, Any]:
        """All ranks' small results of `each`."""
        return {k: value for own in self.mesh.transport.share(found) for k, value in own.items()}

    def spread(self, found: dict[int, Array], heights: dict[int, int], width: int) -> Array:
        """The arrays that `each` gave for the panels `heights`, stacked up on every rank."""
        mesh, start = self.mesh, 0
        joined = self._new((sum(heights.values()), width))
        own: list[Array] = []
        receives: dict[int, list[Array]] = {}
        for number, height in heights.items():
            place, start = joined[start : start + height], start + height
            holder = mesh.placement.holder(self.layout, number % self.count)
            if holder == mesh.rank:
                mesh.devices[0].copy(place, found[number])
                own.append(place)
            else:
                receives.setdefault(holder, []).append(place)
        others = [rank for rank in range(mesh.num_ranks) if rank != mesh.rank and own]
        mesh.transport.swap(_SPREAD, dict.fromkeys(others, own), receives)
        return joined

    def _new(self, shape: Shape) -> Array:
        try:
            return self.mesh.devices[0].empty(shape, self.dtype)
        except Exception as error:
            self.mesh.transport.fail(error)
            raise
