"""Rows of a small replicated table, repeated into a large array that is made only if it is read."""

from typing import Any

from distkit.core.devices.base import Array
from distkit.core.layout.layouts import Layout, replicated, with_length
from distkit.engine.storage.sharded import Sharded, Slot, compute


class Lookup(Sharded):
    """`table` at the checked indices `rows` along `axis`. Replicated, as both of those are.

    In `x - means[labels]` each shard of a split `x` needs only its own part, which `cut` makes.
    To code that reads its `blocks` it is a `Sharded` like any other.
    """

    __slots__ = ("axis", "is_made", "rows", "table")

    def __init__(self, table: Sharded, rows: Sharded, axis: int) -> None:
        self.mesh, self.dtype = table.mesh, table.dtype
        self.layout = replicated(with_length(table.layout.shape, axis, rows.layout.size))
        self.copies, self.is_lent, self.summary = None, False, None
        self.table, self.rows, self.axis, self.is_made = table, rows, axis, False

    def __getattr__(self, name: str) -> Any:
        if name != "blocks":
            raise AttributeError(name)
        self.finish()
        return self.blocks

    def finish(self) -> None:
        if not self.is_made:
            self.blocks, self.is_made = self.cut(self.layout).blocks, True

    def cut(self, layout: Layout) -> Sharded:
        """The array in `layout`, straight from the table."""

        def kernel(slot: Slot, table: Array, rows: Array) -> Array:
            if layout.split is not None:
                own = slice(slot.start, slot.start + slot.shape[layout.split])
                if layout.split == self.axis:
                    rows = rows[own]
                else:
                    table = table[(slice(None),) * layout.split + (own,)]
            return slot.xp.ascontiguousarray(table[(slice(None),) * self.axis + (rows,)])

        return compute(self.mesh, layout, self.dtype, kernel, self.table, self.rows)
