"""From the forms in which a sparse matrix is given to a pattern and its values."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

import distkit as dk
from distkit.core.devices.arrays import to_host
from distkit.core.layout.layouts import split_layout
from distkit.core.layout.spans import Spans, even_spans, spans_between, spans_of
from distkit.core.mesh import Mesh
from distkit.engine.storage.sharded import Slot, compute, slots
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import checked_dtype
from distkit.engine.toolkit.calls import note
from distkit.engine.toolkit.movement import relayout
from distkit.engine.toolkit.operands import as_tensors, cast
from distkit.engine.toolkit.recording import snapshot
from distkit.ops.reductions.scattering import added_at
from distkit.ops.sparse.pattern import Pattern, Rows, compact

Parts = tuple[Pattern, Tensor]


def checked_shape(shape: Any) -> tuple[int, int]:
    lengths = tuple(map(operator.index, shape))
    if len(lengths) != 2 or min(lengths) < 0:
        raise ValueError(f"csr_array: the shape must be two lengths, not {lengths}")
    return lengths[0], lengths[1]


def _row_spans(mesh: Mesh, length: int, counts: Sequence[int] | None) -> Spans:
    if counts is None:
        return even_spans(length, mesh.num_shards)
    if min(counts, default=-1) < 0 or sum(counts) != length:
        raise ValueError(
            f"csr_array: counts={list(counts)} must not be negative, and must add up to {length}, "
            "the number of rows"
        )
    return spans_of(counts)


def _cut(x: Tensor, spans: Spans) -> Tensor:
    return relayout(x, split_layout(x.shape, 0, spans))


def _extent(name: str, index: Tensor, length: int | None) -> int:
    """The length of the axis, which `index` must lie within."""
    if index.size and index.dtype.kind not in "iu":
        raise TypeError(f"csr_array: the {name} indices must be integers, not {index.dtype}")
    low, high = (int(index.min()), int(index.max())) if index.size else (0, -1)
    if low < 0 or (length is not None and high >= length):
        raise ValueError(f"csr_array: {name} index {low if low < 0 else high} is out of range")
    return high + 1 if length is None else length


def from_scipy(mesh: Mesh, matrix: Any, counts: Sequence[int] | None) -> Parts:
    """Every rank has the same `matrix`, and copies its own rows."""
    shape, whole = checked_shape(matrix.shape), matrix.tocsr()
    whole.check_format()
    note(mesh, "csr_array", shape=shape, arg1=[whole.data, whole.indices, whole.indptr])
    rows = _row_spans(mesh, shape[0], counts)
    entries = spans_between(*whole.indptr[rows.bounds])
    held = mesh.placement.shards_of(mesh.rank, len(rows))
    return from_blocks(
        mesh,
        shape,
        rows,
        entries,
        [whole[rows.starts[i] : rows.stops[i]] for i in held],
        whole.dtype,
    )


def from_blocks(
    mesh: Mesh, shape: tuple[int, int], rows: Spans, entries: Spans, blocks: list[Any], dtype: Any
) -> Parts:
    """`blocks` has a SciPy CSR matrix for each local shard."""
    layout, dtype = split_layout((entries.stops[-1],), 0, entries), checked_dtype(dtype)

    def values(slot: Slot) -> Any:
        return slot.device.clone(blocks[slot.position].data[: slot.size], dtype)

    own = [Rows(block.indptr.copy(), block.indices[: block.nnz].copy()) for block in blocks]
    return Pattern(mesh, shape, rows, layout, own), Tensor(compute(mesh, layout, dtype, values))


def from_compressed(arrays: Any, shape: Any, counts: Sequence[int] | None) -> Parts:
    """From `(data, indices, indptr)`, in any layouts. The entries keep their order."""
    data, indices, indptr = as_tensors(*arrays)
    if (data.ndim, indptr.ndim) != (1, 1) or indices.shape != data.shape or not indptr.size:
        raise ValueError(
            "csr_array: data, indices and indptr must be vectors, the first two of one length; "
            f"got shapes {data.shape}, {indices.shape} and {indptr.shape}"
        )
    height, width = checked_shape(shape) if shape is not None else (len(indptr) - 1, None)
    is_sorted = indptr.dtype.kind in "iu" and dk.all(indptr[1:] >= indptr[:-1])
    if len(indptr) != height + 1 or not is_sorted or indptr[0] != 0 or indptr[-1] != len(data):
        raise ValueError(
            f"csr_array: indptr must be {height + 1} integers from 0 up to {len(data)}"
        )
    shape = height, _extent("column", indices, width)
    rows = _row_spans(data.mesh, height, counts)
    edges = indptr[np.array([*rows.starts, height])].numpy()
    entries = spans_between(edges[:-1], edges[1:])
    data, ends = snapshot(_cut(data, entries)), _cut(indptr[1:], rows)._data
    own = [
        Rows(np.r_[0, to_host(stops) - edges[slot.index]], compact(to_host(columns), shape[1]))
        for slot, stops, columns in zip(
            slots(data.mesh, ends.layout), ends.blocks, _cut(indices, entries)._data.blocks
        )
    ]
    return Pattern(data.mesh, shape, rows, data._data.layout, own), data


def from_triplets(arrays: Any, shape: Any, counts: Sequence[int] | None) -> Parts:
    """From values, rows and columns, in any layouts. Values at one place are added."""
    data, row, column = as_tensors(*arrays)
    if data.ndim != 1 or not data.shape == row.shape == column.shape:
        raise ValueError(
            "csr_array: data, rows and columns must be vectors of one length, not of shapes "
            f"{data.shape}, {row.shape} and {column.shape}"
        )
    given = (None, None) if shape is None else checked_shape(shape)
    height, width = map(_extent, ("row", "column"), (row, column), given)
    if height * width >= 2**63:
        raise ValueError(f"csr_array: shape {height, width} has more than 2**63 places")
    mesh, long = data.mesh, np.dtype(np.int64)
    rows = _row_spans(mesh, height, counts)
    spread = data._data.layout.spans or even_spans(len(data), len(rows))
    row, column = (cast(_cut(index, spread), long) for index in (row, column))
    keys, places = dk.unique(row * width + column, return_inverse=True)
    edges = dk.searchsorted(keys, np.array([*rows.starts, height]) * width).numpy()
    held = _cut(keys, spans_between(edges[:-1], edges[1:]))._data
    own = []
    for slot, block in zip(slots(mesh, held.layout), map(to_host, held.blocks)):
        firsts = np.arange(rows.starts[slot.index], rows.stops[slot.index] + 1) * width
        own.append(Rows(np.searchsorted(block, firsts), compact(block % max(width, 1), width)))
    values = added_at(held.layout, [places], _cut(data, spread))
    return Pattern(mesh, (height, width), rows, held.layout, own), values
