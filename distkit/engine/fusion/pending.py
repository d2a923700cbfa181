"""Arrays whose blocks are computed when they are first read."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distkit.core.devices.base import Array
from distkit.core.layout.layouts import Layout
from distkit.core.mesh import Mesh
from distkit.engine.fusion.origins import Origin
from distkit.engine.fusion.steps import Step
from distkit.engine.storage.sharded import Sharded

# Rows of the split axis, from a start to a stop, and their values; None for those of the source.
Segment = tuple[int, int, Array | None]
# The bytes under each finished array that is read, by the id of its memory, so each counts once.
Held = dict[int, float]


class Pending(Sharded):
    """A `Sharded` like any other to code that reads its `blocks`. That never communicates.

    It refers to its operands, so a write to one of them goes to a copy. Once it is finished,
    `operands` is empty.
    """

    __slots__ = ("__weakref__", "held", "operands", "runs", "steps")

    def __init__(
        self, mesh: Mesh, layout: Layout, dtype: np.dtype, operands: Sequence[Any], held: Held
    ) -> None:
        self.mesh, self.layout, self.dtype, self.operands = mesh, layout, dtype, operands
        self.copies, self.is_lent, self.summary = None, False, None
        self.held = held
        self.runs = 0  # how often it was computed without being kept
        self.steps = 1  # at most: a step that is used twice may count twice

    def __getattr__(self, name: str) -> Any:
        if name != "blocks":
            raise AttributeError(name)
        self.finish()
        return object.__getattribute__(self, name)

    @property
    def expands(self) -> bool:
        """Whether it takes much more memory finished than pending, as an op on windows does."""
        return self.layout.size * self.dtype.itemsize > 2 * sum(self.held.values())


class Link(Pending):
    """One step of a chain. Its operands are aligned arrays, and numbers as 0-d arrays."""

    __slots__ = ("origin", "step", "watched")
    origin: Origin
    step: Step
    watched: int  # the floating-point errors of which it has yet to warn


class Segmented(Pending):
    """Its one operand, with other shard boundaries. `segments` has those of each local block."""

    __slots__ = ("segments",)
    segments: list[list[Segment]]


def is_pending(data: Any) -> bool:
    return isinstance(data, Pending) and bool(data.operands)


def unfinished(*roots: Sharded) -> list[Pending]:
    """The pending arrays that `roots` need, each after its operands, and so a root last."""
    found: dict[int, Pending] = {}
    for root in roots:
        if is_pending(root):
            _collect(root, found)
    return list(found.values())


def _collect(data: Any, found: dict[int, Pending]) -> None:
    for operand in data.operands:
        if isinstance(operand, Pending) and operand.operands and id(operand) not in found:
            _collect(operand, found)
    found[id(data)] = data
