"""Cutting data into shards, and putting it back together."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distkit.core.devices.arrays import read_only
from distkit.core.devices.base import Array
from distkit.core.devices.choose import choose_devices
from distkit.core.layout.layouts import Layout, Shape, rooted, split_layout, with_length
from distkit.core.layout.spans import even_spans, spans_of
from distkit.core.mesh import Mesh, get_mesh
from distkit.core.nests import is_constant, is_record, leaves, map_arrays, map_leaves
from distkit.core.settings import shard_count
from distkit.core.transports.agreement.reports import by_rank
from distkit.engine.storage.exchange import relaid
from distkit.engine.storage.sharded import Sharded, Slot, compute
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Operand, checked_dtype, checked_root
from distkit.engine.toolkit.calls import note, stood_for
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.intake import plain_array
from distkit.engine.toolkit.movement import gathered, relayout
from distkit.engine.toolkit.on_disk import OnDisk, for_the_check, is_on_disk
from distkit.engine.toolkit.operands import as_tensor, holds_tensors, mesh_of
from distkit.engine.toolkit.recording import fresh, snapshot
from distkit.engine.toolkit.views import as_array, is_scalar


@op(check=False)
def split_data(
    data: Operand,
    num_slice: int | None = None,
    batch_axis: int = 0,
    even_split: bool = False,
    *,
    root: int | None = None,
    counts: Sequence[int] | None = None,
    copy: bool = True,
) -> Tensor:
    """Cut `data` along `batch_axis` into the `num_slice` shards that `np.array_split` gives.

    Every rank passes the same data and copies only its own rows, so a memory map, or an array
    of h5py, Zarr, netCDF4, Dask or xarray, loads in parallel. A tensor is rebalanced or moved to
    another axis, with a gradient. Of a mapping or a dataclass each array is cut, at any depth, and
    the result has the same structure.

    Args:
        num_slice: the number of shards; the mesh's unless given.
        even_split: refuse a length that leaves a remainder.
        root: read `data` on this rank alone (the others pass None), and scatter it.
        counts: the shards' lengths, in place of the rule.
        copy: False borrows the rows where they are contiguous; do not change them afterwards.

    >>> split_data(np.arange(31), 8).counts
    (4, 4, 4, 4, 4, 4, 4, 3)
    """
    if root is None:
        data = as_tensor(data) if holds_tensors(data) else stood_for(data)
    options: Any = {"num_slice": num_slice, "batch_axis": batch_axis, "even_split": even_split}

    def split(_: Any, leaf: Any) -> Any:
        return split_data(leaf, root=root, counts=counts, copy=copy, **options)

    if root is None and is_record(data):
        note(mesh_of(leaves(data).values()), "split_data", keys=list(leaves(data)))
        return map_arrays("data", split, data)
    mesh = mesh_of([data])
    compared = for_the_check(data) if root is None else None
    note(mesh, "split_data", data=compared, root=root, counts=counts, **options)

    def layout_for(shape: Shape) -> Layout:
        return _layout("split_data", shape, mesh.num_shards, counts=counts, **options)

    if root is not None:
        return _scatter(mesh, data, checked_root("split_data", root, mesh), layout_for, split)
    if type(data) is Tensor:
        return snapshot(relayout(data, layout_for(data.shape)))
    if data is None:
        raise TypeError("split_data: data is None; if one rank holds the data, pass it as root=")
    if is_on_disk(data):
        stored = OnDisk(mesh, data)
        return Tensor(stored.cut(layout_for(stored.shape)))
    array = plain_array(data)
    return Tensor(cut(mesh, array, layout_for(array.shape), array.dtype, copy))


def _layout(
    op: str,
    shape: Shape,
    default: int,
    num_slice: Any,
    batch_axis: Any,
    even_split: Any,
    counts: Any = None,
) -> Layout:
    axis = normalize_axis_index(batch_axis, len(shape), op)
    length = shape[axis]
    if counts is None:
        spans = even_spans(
            length, shard_count(default if num_slice is None else num_slice, "num_slice")
        )
    else:
        counts = [operator.index(count) for count in counts]
        if num_slice not in (None, shard_count(len(counts), "the number of counts")):
            raise ValueError(f"{op}: num_slice={num_slice}, but there are {len(counts)} counts")
        if min(counts) < 0 or sum(counts) != length:
            raise ValueError(
                f"{op}: counts={counts} must not be negative, and must add up to {length}, the "
                f"length of axis {axis}"
            )
        spans = spans_of(counts)
    if even_split and min(spans.counts) != max(spans.counts):
        raise ValueError(
            f"{op}: shape {shape} cannot be split evenly into {len(spans)} slices along axis "
            f"{axis}; use a length that is a multiple of {len(spans)}, or even_split=False"
        )
    return split_layout(shape, axis, spans)


def cut(mesh: Mesh, array: Array, layout: Layout, dtype: Any, copy: bool = True) -> Sharded:
    """This rank's blocks of an array that every rank can read, each straight to its device."""
    dtype = checked_dtype(dtype)

    def kernel(slot: Slot) -> Array:
        rows = array if layout.split is None else _rows(array, layout, slot.index)
        if copy or rows.dtype != dtype or not rows.flags.c_contiguous:
            return slot.device.clone(rows, dtype)
        return slot.device.put(read_only(rows))

    return compute(mesh, layout, dtype, kernel)


def _rows(array: Array, layout: Layout, shard: int) -> Array:
    assert layout.split is not None
    rows = slice(layout.spans.starts[shard], layout.spans.stops[shard])
    return array[(slice(None),) * layout.split + (rows,)]


def _scatter(mesh: Mesh, data: Any, root: int, layout_for: Any, split: Any) -> Any:
    blocks = []

    def read() -> Any:
        if mesh.rank != root:
            return None
        if data is None:
            raise TypeError(f"split_data: data is None on rank {root}, the root")
        if is_record(data):
            # Its containers and constants, with `...` for each array.
            return map_leaves(lambda _, leaf: leaf if is_constant(leaf) else ..., data)
        if type(data) is Tensor and (data.split is not None or data.requires_grad):
            raise TypeError("split_data: a tensor that is split or needs a gradient takes no root")
        array = data._data.blocks[0] if type(data) is Tensor else plain_array(data)
        dtype = checked_dtype(array.dtype)
        blocks.append(array if array.dtype == dtype else array.astype(dtype))
        return array.shape, dtype.name

    found = mesh.transport.together(read)[root]
    if is_record(found):
        own = leaves(data) if mesh.rank == root else {}
        return map_arrays("data", lambda path, _: split(path, own.get(path)), found)
    shape, name = found
    source = Sharded(mesh, rooted(shape, root), checked_dtype(name), blocks)
    return Tensor(relaid(source, layout_for(shape)))


@op(check=False)
def split_and_load(
    data: Operand, devices: Any, batch_axis: int = 0, even_split: bool = False
) -> list[Array]:
    """Cut `data` as `split_data` does, and return a plain list with piece `i` on `devices[i]`.

    Local to this rank, and without a gradient.
    """
    chosen = choose_devices(devices)
    array = plain_array(data)
    layout = _layout("split_and_load", array.shape, len(chosen), None, batch_axis, even_split)
    dtype = checked_dtype(array.dtype)
    return [device.clone(_rows(array, layout, i), dtype) for i, device in enumerate(chosen)]


@op(check=False)
def from_shards(arrays: Any, axis: int = 0) -> Tensor:
    """The tensor whose shards are copies of every rank's `arrays`, in order, of any lengths.

    A bare array is one shard. Ranks must pass as many as the placement rule deals them: 8 shards
    on 3 devices lie 3, 3, 2.
    """
    mesh = get_mesh()
    note(mesh, "from_shards", axis=axis)
    own: list[Array] = []

    def read() -> list[tuple[Shape, str]]:
        shards = arrays if isinstance(arrays, list | tuple) else [arrays]
        own.extend(map(plain_array, shards))
        return [(array.shape, checked_dtype(array.dtype).name) for array in own]

    layout, dtype = _joined_layout(mesh, mesh.transport.together(read), axis)
    return Tensor(
        compute(mesh, layout, dtype, lambda slot: slot.device.clone(own[slot.position], dtype))
    )


def _joined_layout(
    mesh: Mesh, offers: list[list[tuple[Shape, str]]], axis: int
) -> tuple[Layout, np.dtype]:
    shards = [shard for offer in offers for shard in offer]
    count = shard_count(len(shards), "from_shards: the number of shards")
    have = [len(offer) for offer in offers]
    want = [len(mesh.placement.shards_of(rank, count)) for rank in range(mesh.num_ranks)]
    if have != want:
        raise ValueError(
            f"from_shards: ranks passed {have} shards, but {count} shards are dealt to this "
            f"mesh's ranks as {want}; join or cut the local arrays to match"
        )
    shape, dtype = shards[0]
    axis = normalize_axis_index(axis, len(shape), "from_shards")
    others = {(len(s), with_length(s, axis, 0), name) for s, name in shards}
    if len(others) > 1:
        forms = (", ".join(f"{d} {s}" for s, d in offer) for offer in offers)
        raise ValueError(
            f"from_shards: shards must have one dtype, and one shape apart from axis {axis}:\n"
            + by_rank(dict(zip(mesh.transport.members, forms)))
        )
    counts = [s[axis] for s, _ in shards]
    layout = split_layout(with_length(shape, axis, sum(counts)), axis, spans_of(counts))
    return layout, checked_dtype(dtype)


@op(method=True)
def gather(x: Operand) -> Tensor:
    """`x` as a replicated tensor: whole on every rank. Its gradient is reduce-scattered.

    Of a mapping or a dataclass each tensor is gathered, and the result has the same structure.
    """
    if type(x) is not Tensor and is_record(x):
        return map_arrays("x", lambda _, leaf: gather(leaf), x)
    x = as_tensor(x)
    return snapshot(x) if is_scalar(x) else as_array(fresh(gathered(x), x))
