"""`label`: each shard numbers its own objects, and those that meet at a seam are joined."""

from typing import Any

import numpy as np

from distkit.core.devices.arrays import to_host, view_at
from distkit.core.devices.base import Array
from distkit.core.layout.layouts import split_layout
from distkit.core.layout.spans import spans_between
from distkit.engine.storage.exchange import relaid
from distkit.engine.storage.letters import from_all
from distkit.engine.storage.sharded import Sharded, Slot, compute, per_block
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Operand
from distkit.engine.toolkit.movement import rebalanced, relayout
from distkit.engine.toolkit.operands import as_tensor, cast
from distkit.ops.images.binary import generate_binary_structure
from distkit.ops.images.neighbours import delivered, image_op, output_dtype, small_array

# NumPy widens indices before it uses them, which for this many stays in the cache.
_RUN = 1 << 16


def _label_block(slot: Slot, block: Array, structure: np.ndarray, dtype: np.dtype) -> Any:
    if not slot.size:
        return slot.empty(dtype), 0
    labels, count = slot.device.scipy("ndimage").label(block, structure, dtype)
    return slot.xp.ascontiguousarray(labels).reshape(slot.shape), int(count)


def _touching(slot: Slot, own: Array, before: Array, structure: np.ndarray) -> np.ndarray:
    """The distinct pairs of a label in the row before this shard and a neighbour in its first."""
    if not before.size:
        return np.empty((0, 2), np.int64)
    above, below = to_host(before), to_host(own[:1])
    keys, base = [np.empty(0, np.int64)], int(below.max()) + 1
    for shifts in np.argwhere(structure[:1])[:, 1:] - 1:
        a, b = _overlapping(above, shifts), _overlapping(below, -shifts)
        both = (a > 0) & (b > 0)
        keys.append(np.unique(a[both].astype(np.int64) * base + b[both]))
    return np.stack(np.divmod(np.unique(np.concatenate(keys)), base), 1)


def _overlapping(row: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """The part of one row that still meets its neighbour when that is moved by `shifts`."""
    kept = (slice(max(s, 0), n + min(s, 0)) for s, n in zip(shifts, row.shape[1:]))
    return view_at(row, (0, *kept))


def _merged(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The numbers that give way, rising, and for each the lowest number of its object."""
    from scipy.sparse import coo_array, csgraph

    if not pairs.size:
        return pairs[:, 0], pairs[:, 0]
    numbers, ends = np.unique(pairs.ravel(), return_inverse=True)
    links = np.ones(len(pairs), bool), (ends[::2].astype(np.int32), ends[1::2].astype(np.int32))
    _, objects = csgraph.connected_components(coo_array(links, (len(numbers),) * 2), directed=False)
    lowest = numbers[np.unique(objects, return_index=True)[1]][objects]
    return numbers[lowest != numbers], lowest[lowest != numbers]


def _joined(labels: Sharded, counts: list[int], structure: np.ndarray) -> int:
    """Renumber in place, and return the number of objects.

    Counted through all shards, an object's lowest number is that of its first element, so
    closing the gaps gives SciPy's order.
    """
    mesh, layout, spans = labels.mesh, labels.layout, labels.layout.spans
    starts, stops = spans.bounds
    last_rows = spans_between(np.where(stops > starts, np.maximum(starts - 1, 0), starts), starts)
    before = relaid(labels, split_layout(layout.shape, 0, last_rows))
    own = list(zip(counts, per_block(mesh, layout, _touching, labels, before, structure)))
    counts, seams = map(list, zip(*from_all(mesh, layout, own)))
    offsets = np.cumsum([0, *counts])
    neighbours = np.searchsorted(stops, starts - 1, "right")
    gone, kept = _merged(
        np.concatenate([seam + offsets[[neighbours[i], i]] for i, seam in enumerate(seams)])
    )

    def renumber(slot: Slot, block: Array) -> None:
        first, stop = offsets[slot.index : slot.index + 2]
        numbers, here = np.arange(first, stop + 1), (gone > first) & (gone <= stop)
        numbers[gone[here] - first], numbers[0] = kept[here], 0
        table = slot.device.put((numbers - np.searchsorted(gone, numbers)).astype(block.dtype))
        flat, step = block.reshape(-1), _RUN if slot.xp is np else block.size + 1
        for start in range(0, block.size, step):
            flat[start : start + step] = table[flat[start : start + step].astype(np.intp)]

    per_block(mesh, layout, renumber, labels)
    return int(offsets[-1]) - len(gone)


@image_op
def label(input: Operand, structure: Any = None, output: Any = None) -> Any:
    """Number the connected objects as SciPy does. Returns the labels, and how many there are.

    If `output` is a tensor, it gets the labels and the count alone is returned.
    """
    given = Tensor(as_tensor(input)._data)
    x = rebalanced(given, 0) if given.split else given
    structure = generate_binary_structure(x.ndim, 1) if structure is None else structure
    structure = small_array("structure", structure, range(x.ndim), x.ndim) != 0
    if set(structure.shape) - {3} or (structure != np.flip(structure)).any():
        raise ValueError("label: the structure must be symmetric, with length 3 on every axis")
    layout, dtype = x._data.layout, np.dtype(np.int32 if x.size < 2**31 - 2 else np.int64)
    found = per_block(x.mesh, layout, _label_block, x._data, structure, dtype)
    labels = compute(x.mesh, layout, dtype, lambda slot: found[slot.position][0])
    counts = [count for _, count in found]
    count = counts[0] if x.split is None else _joined(labels, counts, structure)
    wanted = output_dtype(output, dtype)
    if np.array(count).astype(wanted) != count:
        raise RuntimeError(f"label: {wanted} has too few bits for {count} objects")
    result = delivered(cast(relayout(Tensor(labels), given._data.layout), wanted), output)
    return count if type(output) is Tensor else (result, count)


@image_op
def find_objects(input: Operand, max_label: int = 0) -> list[Any]:
    """For each label from 1, the slices of its bounding box, or None. Every rank gets the list."""
    from scipy import ndimage

    x = as_tensor(input)
    if x.dtype.kind not in "biu":
        raise TypeError(f"find_objects: the labels must be integers, not {x.dtype}")
    count = max_label if max_label > 0 else max(int(x.max()), 0) if x.size else 0

    def kernel(slot: Slot, block: Array) -> list[tuple[int, Any]]:
        boxes = ndimage.find_objects(to_host(block), count) if block.size and count else []
        shifts = [slot.start * (axis == x.split) for axis in range(x.ndim)]
        return [
            (number, [(s.start + shift, s.stop + shift) for s, shift in zip(box, shifts)])
            for number, box in enumerate(boxes)
            if box is not None
        ]

    own = [box for boxes in per_block(x.mesh, x._data.layout, kernel, x._data) for box in boxes]
    merged: list[Any] = [None] * count
    for number, box in from_all(x.mesh, x._data.layout, own):
        others = zip(box, merged[number] or box)
        merged[number] = [(min(a, c), max(b, d)) for (a, b), (c, d) in others]
    return [None if box is None else tuple(slice(*ends) for ends in box) for box in merged]
