"""One parameter's optimizer state: from the ranks' parts to split tensors, and back."""

from typing import Any

import numpy as np
import torch

from distkit.core.devices.foreign import exported, imported, to_torch
from distkit.core.layout.layouts import Layout, split_layout
from distkit.core.layout.spans import spans_of
from distkit.core.mesh import Mesh
from distkit.core.nests import Path, leaves, map_leaves
from distkit.engine.storage.sharded import Slot, compute
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.movement import relayout


class _Held:
    """Stands for a tensor that stays on its rank."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.shape, self.dtype = tuple(tensor.shape), imported(tensor[:0]).dtype


def outline(state: Any) -> Any:
    """What other ranks learn of this rank's `state`: all but the values of its arrays."""

    def leaf(path: Path, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        return _Held(value) if value.ndim else value.cpu().clone()

    return map_leaves(leaf, state, sequences=True)


def joined(mesh: Mesh, own: Any, outlines: dict[int, Any]) -> Any:
    """The state with a split tensor for each array. `outlines` are those of the ranks with one."""
    values = leaves(own, sequences=True)
    described = {rank: leaves(state, sequences=True) for rank, state in outlines.items()}

    def leaf(path: Path, value: Any) -> Any:
        if type(value) is not _Held:
            return value
        rows = {rank: state[path].shape[0] for rank, state in described.items()}
        layout, dtype = _layout(mesh, rows, value.shape[1:]), value.dtype

        def kernel(slot: Slot) -> Any:
            if not slot.shape[0]:
                return slot.empty(dtype)
            return slot.device.clone(imported(values[path], slot.device))

        return Tensor(compute(mesh, layout, dtype, kernel))

    return map_leaves(leaf, next(iter(outlines.values())), sequences=True)


def _layout(mesh: Mesh, rows: dict[int, int], row_shape: tuple[int, ...]) -> Layout:
    """Each rank's rows are its first shard.

    Every device has a spare shard. The empty ones tell `load_checkpoint` that this tensor was never
    meant to keep devices busy.
    """
    counts = [0] * (2 * mesh.num_devices)
    for rank, count in rows.items():
        counts[mesh.placement.shards_of(rank, len(counts))[0]] = count
    return split_layout((sum(counts), *row_shape), 0, spans_of(counts))


def whole(state: Any) -> Any:
    """Collective: with PyTorch's tensors in place of split ones."""

    def leaf(path: Path, value: Any) -> Any:
        return exported(np.array(value.numpy()), "torch") if type(value) is Tensor else value

    return map_leaves(leaf, state, sequences=True)


def own_part(mesh: Mesh, state: Any, param: Any, counts: list[int]) -> Any:
    """Collective: copies of what this rank keeps of `state`, if ranks have `counts` of the rows."""
    holders = [rank for rank, count in enumerate(counts) if count]
    start, count = sum(counts[: mesh.rank]), counts[mesh.rank]

    def leaf(path: Path, value: Any) -> Any:
        if type(value) is Tensor:
            is_like_param = value.shape == tuple(param.shape)
            rows = {holders[0]: len(value)} if len(holders) == 1 else dict(enumerate(counts))
            moved = relayout(value, _layout(mesh, rows, value.shape[1:]))
            value = to_torch(moved.local_shards[0], param.device)
        elif isinstance(value, torch.Tensor):
            is_like_param = value.shape == param.shape
            if is_like_param and len(holders) > 1:
                value = value[start : start + count]
        else:
            return value
        if not count:
            return None
        if not (is_like_param and value.ndim):
            return value.clone()
        # Rounding follows memory order, and an optimizer gives its state the parameter's.
        return torch.empty_like(param[start : start + count], dtype=value.dtype).copy_(value)

    with torch.no_grad():
        return map_leaves(leaf, state, sequences=True)


def misfit(state: Any, param: Any) -> tuple[int, ...] | None:
    """The shape of an array in `state` that does not have an element for each of `param`'s."""
    arrays = [x for x in leaves(state, sequences=True).values() if getattr(x, "shape", ())]
    return next((tuple(x.shape) for x in arrays if tuple(x.shape) != tuple(param.shape)), None)
