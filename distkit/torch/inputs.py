"""A call's arguments, cut into shards of PyTorch tensors."""

from collections.abc import Callable
from typing import Any

import torch

from distkit.core.devices.arrays import is_array
from distkit.core.devices.foreign import to_torch
from distkit.core.layout.layouts import balanced
from distkit.core.nests import Path, leaves, map_leaves
from distkit.engine.storage.sharded import Slot
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.calls import note
from distkit.torch.comparing import require_equal
from distkit.training.shards import Arguments, PerShard

Piece = dict[Path, Any]  # the values that a shard has for itself, by their place in the arguments


class Inputs:
    """`values`, nested in any way. Making one is collective.

    Args:
        axis_of: the axis along which to cut the plain tensor at a path; None passes it whole.
        name_of: how an error spells a path.
    """

    def __init__(
        self,
        op: str,
        values: Any,
        axis_of: Callable[[Path], int | None],
        name_of: Callable[[Path], str],
        **noted: Any,
    ) -> None:
        self._arguments = arguments = Arguments(op, values)
        self.op, self.values, self.name_of = op, arguments.values, name_of
        self.leaves = leaves(self.values, sequences=True)
        self.mesh = mesh = arguments.mesh
        note(mesh, op, batch=arguments.tensors, generator=mesh.generator, **noted)
        arguments.refuse_gradients()
        self.plain: dict[Path, torch.Tensor] = {}
        self.axes: dict[Path, int | None] = {}  # of what is cut; None for a PerShard
        for path, x in self.leaves.items():
            self._sort(path, x, axis_of(path))
        self.layout = arguments.layout or self._own_layout()
        self._check_lengths()
        if arguments.layout:
            arguments.align()
            self.axes |= {path: arguments.axis_of(path) for path in self.axes.keys() - self.plain}

    def _sort(self, path: Path, x: Any, axis: int | None) -> None:
        if type(x) is PerShard or (type(x) is Tensor and x.split is not None):
            self.axes[path] = None
        elif axis is not None and _is_numbers(x) and x.ndim:
            if not isinstance(x, torch.Tensor):
                x = to_torch(x.numpy() if type(x) is Tensor else x, "cpu")
            self.plain[path], self.axes[path] = x, axis if axis < x.ndim else 0
        elif isinstance(x, torch.Tensor):
            self.plain[path] = x

    def _own_layout(self) -> Any:
        for path, axis in self.axes.items():
            return balanced((self.plain[path].shape[axis],), 0, self.mesh.num_shards)
        return None

    def _check_lengths(self) -> None:
        for path, x in self.plain.items():
            if path in self.axes and x.shape[self.axes[path]] != sum(self.layout.spans.counts):
                raise ValueError(
                    f"{self.op}: the batch has {sum(self.layout.spans.counts)} rows, but "
                    f"{self.name_of(path)} has {x.shape[self.axes[path]]} along axis "
                    f"{self.axes[path]}. If every shard needs all of it, name it in "
                    "DataParallel(model, unsplit=[...]); else see batch_axis."
                )

    def compare(self) -> None:
        if self.plain:
            require_equal(
                self.op,
                self.mesh,
                {self.name_of(path): x for path, x in self.plain.items()},
                "A plain tensor must be the same on every rank: give torch.manual_seed one seed "
                "everywhere, and take batches from dk.torch.batches.",
            )

    def of_shard(self, slot: Slot, device: torch.device) -> Piece:
        """Copies, so that the model may write to them, and their alignment is the same anywhere."""
        piece: Piece = {}
        for path, axis in self.axes.items():
            if path in self.plain:
                rows = self.plain[path].detach().narrow(axis, slot.start, self.rows_of(slot))
                piece[path] = rows.to(device, copy=True)
            else:
                piece[path] = self._arguments.part(path, slot, lambda x: to_torch(x, device, True))
        return piece

    def rows_of(self, slot: Slot) -> int:
        return int(self.layout.spans.count(slot.index))

    def filled(self, piece: Piece, device: torch.device) -> Any:
        """The arguments, with `piece` in place of what it stands for."""

        def fill(path: Path, x: Any) -> Any:
            if path in piece:
                return piece[path]
            if type(x) is Tensor:
                return to_torch(x._data.blocks[0], device, copy=True)
            if isinstance(x, torch.Tensor):
                return x.to(device) if x.is_cuda else x
            return to_torch(x, device, copy=True) if _is_numbers(x) else x

        return map_leaves(fill, self.values, sequences=True)


def _is_numbers(x: Any) -> bool:
    if is_array(x):
        return x.dtype.kind not in "OSUmM"
    return isinstance(x, torch.Tensor | Tensor)
