"""The evaluator: the pending maps and moves under an array, as a recipe for any box of it."""

import itertools

from distkit.core.layout.plans import Box
from distkit.engine import native
from distkit.engine.fusion.recipes import Recipe
from distkit.engine.fusion.tracing import tracer
from distkit.engine.storage.sharded import Sharded, Slot
from distkit.engine.storage.streams import Part


class Expression:
    """An array's structure, which is the same at each pass of a loop, and its present values.

    `values` has the node or the number behind each of the entries, which tracing.py describes.
    `maps` are the pending maps, each after those that it reads. Those that something else refers
    to as well are `named`. `watched` has the floating-point errors that any of them warns of.
    """

    __slots__ = ("maps", "named", "root", "traced", "values", "watched")

    def __init__(self, root: Sharded) -> None:
        self.root = root
        entries, self.values, self.maps, self.named, self.watched, _ = native.walk(root)
        self.traced = tracer(entries)

    def recipe(self, slot: Slot, box: Box | None = None) -> Recipe:
        """For `box` of the whole array, all of whose rows the shard must reach; or its block."""
        stretches, buffers, ghosts = self.traced(slot.index, box)
        arrays, position, streams = self.values.copy(), slot.position, False
        for number in buffers:
            x = arrays[number]
            if x.stored is None:
                arrays[number], streams = Part(x, position), True
            else:
                arrays[number] = (
                    x.stored[position] if x.layout.num_shards else x.whole_on(slot.device)
                )
        for number in ghosts:
            arrays[number] = arrays[number].ghosts[position]
        shape = slot.shape if box is None else tuple(map(len, box))
        parts = list(zip(stretches, itertools.repeat(arrays)))
        return Recipe(slot.device, shape, self.root.dtype, parts, self, streams)
