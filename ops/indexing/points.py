"""Reading and writing at the points that index arrays and masks name."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from distkit.core.devices.base import Array
from distkit.core.devices.cpu import HOST
from distkit.core.layout.layouts import Layout, Shape, balanced, replicated
from distkit.core.mesh import Mesh
from distkit.engine.fusion.call_sites import raise_in_sum
from distkit.engine.kernels import picking
from distkit.engine.storage.blockwise import blockwise
from distkit.engine.storage.letters import from_all, layout_of_finds
from distkit.engine.storage.route import LEG_BYTES, Leg, Route, known_leg
from distkit.engine.storage.sharded import (
    Sharded,
    Slot,
    accumulator,
    compute,
    copied,
    per_block,
    ragged,
)
from distkit.engine.storage.summing import add_at
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.broadcasting import broadcast_layout, spread
from distkit.engine.toolkit.calls import note
from distkit.engine.toolkit.movement import gathered, relayout
from distkit.engine.toolkit.recording import gradient_form, linear, needs_grad
from distkit.ops.indexing.parsing import out_of_bounds
from distkit.ops.shape.reshaping import ravel

INDEX = np.dtype(np.intp)
_KNOWN_POINTS = 1024  # every shard looks through all of them


def true_positions(mask: Tensor) -> list[Tensor]:
    """`np.nonzero`: an index tensor per axis, with the points in C order across shards."""
    shape = mask.shape
    if mask.split:
        # The axes before the split one may be too short to deal out, so all are strung together.
        mask = ravel(mask)
    mesh, source = mask.mesh, mask._data.layout

    def kernel(slot: Slot, block: Array) -> Sequence[Array]:
        # NumPy finds flat places and divides them several times as fast as it counts on each axis.
        (places,) = slot.xp.nonzero(block.reshape(-1))
        axes: list[Array] = []
        if slot.start:
            places += slot.start * math.prod(block.shape[1:])
        for length in shape[:0:-1]:
            rows = places // (length or 1)
            places -= rows * length
            places, axes = rows, [places, *axes]
        return [places, *axes]

    found = per_block(mesh, source, kernel, mask._data)
    layout = layout_of_finds(mesh, source, [len(axes[0]) for axes in found])
    return [
        Tensor(Sharded(mesh, layout, INDEX, [axes[i] for axes in found])) for i in range(len(shape))
    ]


def check_bounds(index: Tensor, axis: int | None, length: int) -> None:
    """Raise on every rank if any index is out of range."""

    def offenders(slot: Slot, block: Array) -> list[int]:
        # As unsigned numbers negative ones are large, so one pass settles the usual case.
        if block.size and block.dtype == INDEX and block.view(np.uintp).max() < length:
            return []
        ends = (int(block.min()), int(block.max())) if block.size else ()
        return [end for end in ends if not -length <= end < length]

    found = per_block(index.mesh, index._data.layout, offenders, index._data)
    for bad in filter(None, from_all(index.mesh, index._data.layout, found)):
        raise out_of_bounds(bad[0], axis, length)


def points_shape(indices: Sequence[Tensor]) -> Shape:
    return common_shape([index.shape for index in indices])


def common_shape(shapes: Sequence[Shape]) -> Shape:
    if len(set(shapes)) == 1:
        return shapes[0]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " ".join(map(str, shapes))
        raise IndexError(f"index arrays of shapes {listed} cannot be broadcast together") from None


class Points:
    """The points that `indices` name on the leading axes of an array of layout `source`.

    `layout` is that of the values at the points, as the indexing shards see them. If the split axis
    is among the indexed ones, a route leads from those to the shards of `source`. `in_order` is
    for writing: it keeps the points in C order across shards, and may leave out those that a later
    one overwrites. With the values' `itemsize`, the route may take several legs, and only `read`
    and `scatter_add` can be used.
    """

    def __init__(
        self, source: Layout, indices: Sequence[Tensor], in_order: bool = False, itemsize: int = 0
    ) -> None:
        self.source, self.mesh = source, indices[0].mesh
        self.legs: list[Leg] = []
        grid, self.layout = _layouts(source, indices, in_order)
        # As the shards of `source` see them; but as the askers do if there are several legs.
        self.coordinates = _stacked([spread(index, grid) for index in indices], source.shape)
        self.held_in = self.layout
        if source.split is not None and source.split < len(indices):
            row = itemsize * math.prod(source.shape[len(indices) :])
            point_bytes = row + len(indices) * INDEX.itemsize if itemsize else None
            needed = self._last_writes if in_order else None
            route = Route(self.coordinates, source.split, source.spans, point_bytes, needed)
            self.legs, self.held_in = route.legs, ragged(source.num_shards)
            if len(self.legs) == 1:
                self.coordinates = self.to_owners(self.coordinates)

    def _last_writes(self, xp: Any, coordinates: Array) -> Array:
        columns = tuple(coordinates[..., axis] for axis in range(coordinates.shape[-1]))
        return _survivors(xp, columns, self.source.shape)

    def to_owners(self, values: Sharded) -> Sharded:
        if not self.legs:
            return values
        (leg,) = self.legs
        return leg.to_owners(values)

    def _legs(self) -> Iterator[tuple[Leg, Sharded]]:
        """Each leg, with its points as their owners see them."""
        for leg in self.legs:
            yield leg, leg.to_owners(self.coordinates) if len(self.legs) > 1 else self.coordinates

    def _origin(self, slot: Slot) -> picking.Origin:
        if not self.legs or self.source.split is None:
            return 0, 0
        return self.source.split, self.source.spans.starts[slot.index]

    def index(self, slot: Slot, coordinates: Array) -> tuple[Array, ...]:
        """The points as an index into a block of the source."""
        columns = [coordinates[..., axis] for axis in range(coordinates.shape[-1])]
        axis, start = self._origin(slot)
        if start:
            columns[axis] = columns[axis] - start
        return tuple(columns)

    def read(self, data: Sharded, survivors_only: bool = False) -> Sharded:
        """The values at the points. `survivors_only` zeroes those that a later point overwrites."""

        def kernel(slot: Slot, block: Array, coordinates: Array) -> Array:
            if picking.has_rows(block, coordinates.shape[-1]):
                values = picking.rows_at(block, coordinates, self._origin(slot))
            else:
                values = slot.xp.ascontiguousarray(block[self.index(slot, coordinates)])
            if survivors_only:
                values[~_survivors(slot.xp, self.index(slot, coordinates), block.shape)] = 0
            return values

        def found(coordinates: Sharded) -> Sharded:
            heavy = self.layout.size > 1 << 15
            return compute(
                self.mesh, self.held_in, data.dtype, kernel, data, coordinates, heavy=heavy
            )

        if not self.legs:
            return found(self.coordinates)
        blank = Slot.zeros if survivors_only else Slot.empty
        result = compute(self.mesh, self.layout, data.dtype, blank, data.dtype)
        for leg, coordinates in self._legs():
            leg.to_askers(found(coordinates), result)
        return result

    def write(self, slot: Slot, block: Array, coordinates: Array, values: Any) -> None:
        """A kernel. Of several values for one point, the last stays."""
        if picking.has_rows(block, coordinates.shape[-1]):
            picking.put_rows(block, coordinates, values, self._origin(slot))
            return
        index = self.index(slot, coordinates)
        if slot.device.kind != "cpu" and np.ndim(values):
            # GPU threads race, so only the values that would stay may be written.
            last = _survivors(slot.xp, index, block.shape)
            index, values = tuple(column[last] for column in index), values[last]
        block[index] = values

    def written(self, values: Sharded) -> Sharded:
        """Zeros, with `values` written at the points: the adjoint of reading the survivors."""

        def kernel(slot: Slot, coordinates: Array, new: Array) -> Array:
            block = slot.zeros(values.dtype)
            self.write(slot, block, coordinates, new)
            return block

        owned = self.to_owners(values)
        return compute(self.mesh, self.source, values.dtype, kernel, self.coordinates, owned)

    def scatter_add(self, values: Sharded) -> Sharded:
        """The adjoint of `read`."""

        def kernel(slot: Slot, total: Array, coordinates: Array, block: Array) -> None:
            if block.dtype == total.dtype and picking.can_add(total, coordinates.shape[-1]):
                raise_in_sum(picking.add_rows(total, coordinates, block, self._origin(slot)))
            else:
                add_at(slot.device, total, self.index(slot, coordinates), block)

        def from_zeros(slot: Slot, coordinates: Array, block: Array) -> Array:
            total = slot.zeros(wide)
            kernel(slot, total, coordinates, block)
            return total

        layout, dtype = gradient_form(self.source, values.dtype, self.layout)
        wide = accumulator(dtype)
        if not self.legs:
            return blockwise(self.mesh, layout, dtype, from_zeros, self.coordinates, values)
        total = compute(self.mesh, layout, wide, Slot.zeros, wide)
        for leg, coordinates in self._legs():
            per_block(self.mesh, layout, kernel, total, coordinates, leg.to_owners(values))
        return total if wide == dtype else copied(total, dtype)


class _KnownPoints(Points):
    """A few points that every rank knows, such as sensors, on the split axis. For reading only.

    Each rank finds their route alone, so it can keep that for the next turn of a loop.
    """

    def __init__(self, mesh: Mesh, source: Layout, shape: Shape, columns: bytes) -> None:
        assert source.split is not None
        points = np.frombuffer(columns, INDEX).reshape(-1, math.prod(shape)).T
        points = points % source.shape[: points.shape[1]]
        grid = balanced(shape, 0, source.num_shards)
        leg, self.coordinates = known_leg(mesh, points, grid, source.split, source.spans)
        self.source, self.mesh, self.legs, self.held_in = source, mesh, [leg], leg.layout
        self.layout = grid.reshaped(shape + source.shape[points.shape[1] :], 0)


_known_points = functools.lru_cache(maxsize=32)(_KnownPoints)


def _points_to_read(x: Sharded, indices: Sequence[Tensor]) -> Points:
    source, shape = x.layout, points_shape(indices)
    is_routed = source.split is not None and source.split < len(indices)
    is_known = all(index._data.layout.is_replicated for index in indices)
    values = math.prod(shape + source.shape[len(indices) :])
    is_few = 0 < math.prod(shape) <= _KNOWN_POINTS and values * x.dtype.itemsize <= LEG_BYTES
    if not (is_routed and is_known and is_few):
        return Points(source, indices, itemsize=x.dtype.itemsize)
    columns = np.empty((len(indices), *shape), INDEX)
    for column, index in zip(columns, indices):
        column[...] = HOST.put(index._data.blocks[0])
    # The check only samples an index, and ranks that differ would wait for each other's rows.
    note(x.mesh, "index", checksum=xxh3_64_intdigest(columns.data))
    return _known_points(x.mesh, source, shape, columns.tobytes())


def _layouts(source: Layout, indices: Sequence[Tensor], in_order: bool) -> tuple[Layout, Layout]:
    """The layouts of the broadcast indices and of the values at them."""
    shape, picked = points_shape(indices), len(indices)
    values = shape + source.shape[picked:]
    if source.split is not None and source.split >= picked:
        return replicated(shape), source.reshaped(values, source.split - picked + len(shape))
    grid = broadcast_layout([index._data.layout for index in indices], shape)
    if source.split is None:
        grid = replicated(shape) if in_order else grid
    elif grid.num_shards != source.num_shards or (in_order and grid.split):
        grid = balanced(shape, 0 if in_order else grid.split or 0, source.num_shards)
    elif math.prod(source.shape[picked:]) > 1 and _is_lopsided(grid):
        # Each index stands for a row of values, so it is the indices that move.
        grid = balanced(shape, grid.split, source.num_shards)
    return grid, grid.reshaped(values, grid.split)


def _is_lopsided(layout: Layout) -> bool:
    counts = layout.spans.counts
    return max(counts) > 2 * math.ceil(sum(counts) / len(counts))


def _stacked(indices: Sequence[Tensor], lengths: Shape) -> Sharded:
    """Indices of one layout as points along a new last axis, none of them negative."""
    grid = indices[0]._data.layout

    def kernel(slot: Slot, *blocks: Array) -> Array:
        # On a CPU, looking takes a fraction of the time that mending does.
        wraps = [slot.xp is not np or (block.size and block.min() < 0) for block in blocks]
        if wraps == [False] and blocks[0].dtype == INDEX and blocks[0].flags.c_contiguous:
            return blocks[0][..., None]
        points = slot.empty(INDEX)
        for axis, block in enumerate(blocks):
            column = points[..., axis]
            column[...] = block
            if wraps[axis]:
                column += (column < 0) * lengths[axis]
        return points

    layout = grid.reshaped((*grid.shape, len(indices)), grid.split)
    return compute(indices[0].mesh, layout, INDEX, kernel, *(index._data for index in indices))


def _survivors(xp: Any, index: tuple[Array, ...], shape: Shape) -> Array:
    """Which points are not named again later."""
    flat = sum(column * math.prod(shape[i + 1 : len(index)]) for i, column in enumerate(index))
    flat = xp.asarray(flat).reshape(-1)
    if xp is np and flat.size and np.ptp(flat) < 2 * flat.size:
        # On a CPU the last write to a table stays, which spares the sort.
        flat, turns = flat - flat.min(), np.arange(flat.size)
        latest = np.empty(flat.max() + 1, INDEX)
        latest[flat] = turns
        return (latest[flat] == turns).reshape(index[0].shape)
    order = xp.argsort(flat, kind="stable")
    ordered, last = flat[order], xp.ones(flat.shape, bool)
    last[order[:-1]] = ordered[:-1] != ordered[1:]
    return last.reshape(index[0].shape)


def is_cheaper_whole(table: Layout, dtype: np.dtype, points: int, point_bytes: int) -> bool:
    """Whether a split `table` has no more bytes than one shard's share of the points would move.

    Every shard then works on a copy of it, which takes no more memory than their route.
    """
    is_small = table.size * dtype.itemsize * table.num_shards <= points * point_bytes
    return is_small and points > _KNOWN_POINTS


def unrouted(source: Layout, dtype: np.dtype, indices: Sequence[Tensor]) -> list[Tensor] | None:
    """`indices`, laid out as for a route, if a whole copy of `source` is cheaper than one."""
    count, points = len(indices), math.prod(points_shape(indices))
    if source.split is None or source.split >= count:
        return None
    point_bytes = dtype.itemsize * math.prod(source.shape[count:]) + count * INDEX.itemsize
    if not is_cheaper_whole(source, dtype, points, point_bytes):
        return None
    grid, _ = _layouts(source, indices, in_order=False)
    return [spread(index, grid) for index in indices]


def pick(x: Tensor, indices: Sequence[Tensor]) -> Tensor:
    """`x[*indices]` for checked indices. Picking from the split axis gives a balanced result."""
    source = x._data.layout
    is_routed = source.split is not None and source.split < len(indices)
    # A gradient would be as large as the whole table for each shard.
    if not needs_grad(x) and (own := unrouted(source, x.dtype, indices)):
        x, indices = gathered(x), own
    points = _points_to_read(x._data, indices)
    result = linear(x, points.read, points.scatter_add)
    if not is_routed:
        return result
    return relayout(result, balanced(result.shape, result.split, source.num_shards))
