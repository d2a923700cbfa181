"""A block that may be too large to make, as a function from any box of it to its values."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from distkit.core.devices.base import Array
from distkit.core.layout.layouts import Shape
from distkit.core.layout.plans import Tile


class Formula(NamedTuple):
    """`part(tile)` computes any tile. The other functions are quicker ways, where there are any.

    If `factors()` gives arrays, one or two, it is also their product, summed over any further axes.
    `added(order, shape, windows)` overlap-adds it, transposed by `order`, or gives None.
    `add_to(block)` adds it to `block` in place.
    """

    shape: Shape
    dtype: np.dtype
    part: Callable[[Tile], Array]
    factors: Callable[[], tuple[Array, ...]] = tuple
    added: Callable[[Shape, Shape, Sequence[Any]], Array | None] = lambda *_: None
    add_to: Callable[[Array], Any] | None = None

    @classmethod
    def of(cls, x: Any) -> "Formula":
        """A formula as it is, or an array as one."""
        if type(x) is Formula:
            return x
        return cls(x.shape, x.dtype, lambda tile: x[(*tile, ...)], lambda: (x,))

    def expanded(self) -> Array:
        return self.part(tuple(slice(0, length) for length in self.shape))

    def transpose(self, order: Sequence[int]) -> "Formula":
        def part(tile: Tile) -> Array:
            return self.part(tuple(tile[order.index(i)] for i in range(len(tile)))).transpose(order)

        def factors() -> tuple[Array, ...]:
            return tuple(x.transpose([*order, *range(len(order), x.ndim)]) for x in self.factors())

        def added(then: Shape, shape: Shape, windows: Sequence[Any]) -> Array | None:
            return self.added(tuple(order[axis] for axis in then), shape, windows)

        return Formula(tuple(self.shape[axis] for axis in order), self.dtype, part, factors, added)
