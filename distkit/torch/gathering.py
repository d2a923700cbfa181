"""The whole of what the shards hold, as PyTorch tensors on every rank."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from distkit.core.devices.arrays import is_array
from distkit.core.devices.foreign import exported, imported, to_torch
from distkit.core.mesh import Mesh
from distkit.core.nests import Path, children, map_leaves, refilled
from distkit.core.profiling.recorder import timed
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.calls import note
from distkit.ops.splitting import gather as gather_tensor
from distkit.torch.comparing import as_bytes
from distkit.training.shards import Arguments, PerShard

_OP = "torch.gather"


@timed
def gather(x: Any, device: Any = None) -> Any:
    """The whole of a split tensor as PyTorch's, and of a `PerShard` as a list of its samples.

    `x` may hold several, nested in any way; other values stay as they are. Every rank gets the
    result, on `device` or else on the mesh's first.
    """
    arguments = Arguments(_OP, [x])
    arguments.refuse_gradients()
    device = str(arguments.mesh.devices[0]) if device is None else device

    def whole(_: Path, leaf: Any) -> Any:
        if type(leaf) is Tensor:
            return to_torch(gather_tensor(leaf.detach())._data.blocks[0], device, copy=True)
        return moved(_all_samples(leaf), device) if type(leaf) is PerShard else leaf

    return map_leaves(whole, arguments.values[0], sequences=True)


def _all_samples(x: PerShard) -> list[Any]:
    mesh = x.mesh
    note(mesh, _OP, counts=x.counts)
    held = zip(mesh.placement.shards_of(mesh.rank, len(x.counts)), x.local_shards)

    def own() -> list[Any]:
        filled = [(value, x.counts[shard]) for shard, value in held if x.counts[shard]]
        return [sample for value, rows in filled for sample in _samples(value, rows)]

    return [sample for some in mesh.transport.together(own) for sample in some]


def _samples(value: Any, rows: int) -> list[Any]:
    if isinstance(value, list | tuple) and len(value) == rows:
        return list(moved(list(value), "cpu"))
    if (is_array(value) or isinstance(value, torch.Tensor)) and value.shape[:1] == (rows,):
        return list(moved([value[row, ...] for row in range(rows)], "cpu"))
    if fields := children(value, sequences=True):
        columns = [_samples(field, rows) for field in fields.values()]
        return [refilled(value, dict(zip(fields, row))) for row in zip(*columns)]
    raise ValueError(
        f"{_OP}: a shard of {rows} samples holds a {type(value).__name__} that has no entry for "
        "each. Read it with parallel.collect."
    )


def moved(nest: Any, device: Any) -> Any:
    """`nest` with copies of its arrays of numbers as PyTorch's on `device`."""

    def move(_: Path, x: Any) -> Any:
        if isinstance(x, torch.Tensor):
            return x.detach().to(device, copy=True)
        is_numbers = is_array(x) and x.dtype.kind not in "OSUmM"
        return to_torch(x, device, copy=True) if is_numbers else x

    return map_leaves(move, nest, sequences=True)


def joined(
    mesh: Mesh,
    own: Mapping[int, torch.Tensor],
    lengths: Sequence[int],
    axis: int,
    like: tuple[tuple[int, ...], torch.dtype, torch.device],
) -> torch.Tensor:
    """Collective: the shards' tensors, `lengths` long on `axis`, in one new tensor.

    `own` has this rank's by shard. `like` is the shape of any one, the dtype and the device.
    """
    shape, dtype, device = like
    row_shape = shape[:axis] + shape[axis + 1 :]
    row, first = math.prod(row_shape) * dtype.itemsize, mesh.devices[0]
    if not (row and sum(lengths)):
        empty = torch.empty((sum(lengths), *row_shape), dtype=dtype, device=device)
        return empty.movedim(0, axis).clone()
    flat = first.empty((sum(lengths) * row,), np.dtype(np.uint8))
    for shard, x in own.items():
        start = sum(lengths[:shard]) * row
        place = flat[start : start + lengths[shard] * row]
        first.copy(place, imported(as_bytes(x.movedim(axis, 0)), first))
    held = [mesh.placement.shards_of(rank, len(lengths)) for rank in range(mesh.num_ranks)]
    mesh.transport.all_gather(len(flat), flat, [sum(lengths[r.start : r.stop]) * row for r in held])
    whole = exported(flat, "torch", device).view(dtype).view(-1, *row_shape)
    return whole.movedim(0, axis).contiguous().detach()
