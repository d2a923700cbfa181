"""The evaluator: the pending maps and moves under an array, as a recipe for any box of it."""

from typing import Any

from distkit.core.layout.plans import Box
from distkit.engine.fusion.recipes import Recipe
from distkit.engine.fusion.tracing import BUFFER, GHOSTS, NUMBER, stretches
from distkit.engine.storage.sharded import Sharded, Slot
from distkit.engine.storage.streams import Part

_NUMBER = (NUMBER,)


class Expression:
    """An array's structure, which is the same at each pass of a loop, and its present values.

    `values` has the node or the number behind each of the `entries`, which tracing.py describes.
    `maps` are the pending maps, each after those that it reads.
    """

    __slots__ = ("entries", "maps", "root", "values")

    def __init__(self, root: Sharded) -> None:
        self.root = root
        self.values: list[Any] = []
        self.maps: list[Sharded] = []
        entries: list[tuple[Any, ...]] = []
        self._add(root, entries, {})
        self.entries = tuple(entries)

    def _add(self, data: Sharded, entries: list[tuple[Any, ...]], seen: dict[Sharded, int]) -> int:
        # Read once, since another thread may finish it.
        operands, rule, values = data.operands, data.rule, self.values
        if operands and rule.is_traced:
            entry = [rule]
            for x in operands:
                if type(x) is Sharded:
                    entry.append(seen[x] if x in seen else self._add(x, entries, seen))
                else:
                    entry.append(len(values))
                    entries.append(_NUMBER)
                    values.append(x)
            entries.append(tuple(entry))
            if rule.step:
                self.maps.append(data)
        else:
            entries.append((BUFFER, data.layout, data.dtype))
        values.append(data)
        if data.ghosts is not None:
            entries.append((GHOSTS, len(values) - 1, data.held))
            values.append(data)
        number = seen[data] = len(values) - 1
        return number

    def recipe(self, slot: Slot, box: Box | None = None) -> Recipe:
        """For `box` of the whole array, all of whose rows the shard must reach; or its block."""
        entries, values, parts, streams = self.entries, self.values, [], False
        for stretch in stretches(entries, slot.index, box):
            inputs = []
            for number, index in stretch.inputs:
                x, kind = values[number], entries[number][0]
                if kind is BUFFER and x.stored is None:
                    x, streams = Part(x, slot.position), True
                elif kind is BUFFER:
                    x = x.stored[slot.position] if x.layout.num_shards else x.whole_on(slot.device)
                elif kind is GHOSTS:
                    x = x.ghosts[slot.position]
                inputs.append(x if index is None else x[index])
            parts.append((stretch, inputs))
        shape = slot.shape if box is None else tuple(map(len, box))
        return Recipe(slot.device, shape, self.root.dtype, parts, values, streams)
