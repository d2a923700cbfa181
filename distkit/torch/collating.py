"""Joining the collated shards of a batch into split tensors."""

from typing import Any

import numpy as np
import torch

from distkit.core.devices.foreign import imported, is_torch, tracked_by_torch
from distkit.core.layout.layouts import Layout, split_layout
from distkit.core.mesh import Mesh
from distkit.core.nests import Path, hollow, leaves, map_leaves, spelled
from distkit.engine.storage.sharded import Slot, compute, slots
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import is_supported
from distkit.torch.stores import Store
from distkit.torch.tensors import SplitTensor
from distkit.training.shards import PerShard

_OP = "torch.batches"


class Batch:
    """Joins collated shards. A list or tuple at the top holds fields; further down, samples."""

    def __init__(self, mesh: Mesh, rows: Layout) -> None:
        self.mesh, self.rows = mesh, rows
        self.shards: dict[int, Any] = {}
        self.parts: dict[int, dict[Path, Any]] = {}

    def take(self, collated: dict[int, Any]) -> list[tuple[Any, dict[Path, Any]]]:
        """Keep this rank's shards, and describe each: its containers, and the form of each part."""
        described = []
        for number, value in collated.items():
            self.shards[number] = shard = map_leaves(_checked, value, sequences=True)
            fields = _fields(shard)
            self.parts[number] = parts = leaves(fields)
            rows = self.rows.spans.count(number)
            forms = {path: _form(part, rows) for path, part in parts.items()}
            described.append(((_top(shard), hollow(fields)), forms))
        return described

    def joined(self, offers: list[list[tuple[Any, dict[Path, Any]]]]) -> Any:
        ((top, fields), forms), *others = (shard for offer in offers for shard in offer)
        if any(other.keys() != forms.keys() for _, other in others):
            return self._per_shard(self.shards)

        def join(path: Path, _: Any) -> Any:
            own = {number: parts[path] for number, parts in self.parts.items()}
            is_array = forms[path] and all(other[path] == forms[path] for _, other in others)
            return self._tensor(own, *forms[path]) if is_array else self._per_shard(own)

        joined = map_leaves(join, fields)
        return joined if top is None else getattr(top, "_make", tuple)(joined.values())

    def _per_shard(self, own: dict[int, Any]) -> PerShard:
        held = slots(self.mesh, self.rows)
        values = [map_leaves(_as_array, own.get(slot.index), sequences=True) for slot in held]
        return PerShard(self.mesh, self.rows, values)

    def _tensor(self, own: dict[int, Any], row_shape: tuple[int, ...], dtype: Any) -> Any:
        """PyTorch's tensors keep PyTorch's ways, and NumPy's arrays NumPy's."""
        if isinstance(dtype, torch.dtype):
            like = torch.empty((0, *row_shape), dtype=dtype, device="cpu")
            copies = {number: x.to("cpu", copy=True) for number, x in own.items()}
            return SplitTensor(Store(self.mesh, self.rows, like).hold(copies))

        def kernel(slot: Slot) -> Any:
            return slot.device.clone(own[slot.index]) if slot.index in own else slot.empty(dtype)

        layout = split_layout(self.rows.shape + row_shape, 0, self.rows.spans)
        return Tensor(compute(self.mesh, layout, dtype, kernel))


def _checked(path: Path, value: Any) -> Any:
    if tracked_by_torch(value):
        raise RuntimeError(
            f"{_OP}: {spelled('batch', path)} needs a gradient, but none would reach the dataset. "
            "Put its detach() in the dataset, or compute it in the model."
        )
    return value.detach() if is_torch(value) else value


def _is_dense(value: Any) -> bool:
    return is_torch(value) and value.layout == torch.strided


def _as_array(_: Path, value: Any) -> Any:
    return imported(value) if _is_dense(value) else value


def _top(shard: Any) -> type | None:
    return type(shard) if isinstance(shard, list | tuple) else None


def _fields(shard: Any) -> Any:
    return dict(enumerate(shard)) if _top(shard) else shard


def _form(part: Any, rows: int) -> tuple[tuple[int, ...], Any] | None:
    """The shape of a row and the dtype, if `part` can be a shard of a tensor."""
    is_numbers = _is_dense(part) or (type(part) is np.ndarray and is_supported(part.dtype))
    return (tuple(part.shape[1:]), part.dtype) if is_numbers and part.shape[:1] == (rows,) else None
