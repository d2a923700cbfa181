"""The memory behind a `SplitTensor` and its views: a rank's own rows, until a call needs all."""

from collections.abc import Mapping
from typing import Any

import torch

from distkit.core.errors import warn
from distkit.core.layout.layouts import Layout
from distkit.core.mesh import Mesh
from distkit.engine.toolkit.calls import note
from distkit.torch.gathering import joined

_LARGE = 1 << 26  # bytes


class Store:
    """Rows that lie one after another, each in the order of axes that `like` has in memory.

    A view is a shape, strides and an offset in the whole, whether or not that has been gathered. So
    views and writes behave as on one process.

    Attributes:
        form: a tensor without data that has the whole's shape and strides.
        row: the number of elements in a row.
        whole: all elements, or None while this rank has only its own.
    """

    def __init__(self, mesh: Mesh, rows: Layout, like: torch.Tensor) -> None:
        self.mesh, self.rows, self.device = mesh, rows, like.device
        self.counts = tuple(rows.spans.counts)
        self._order = 0, *sorted(range(1, like.ndim), key=like.stride, reverse=True)
        shape = *rows.shape, *like.shape[1:]
        self.form = torch.empty_permuted(shape, self._order, dtype=like.dtype, device="meta")
        self.row = like.shape[1:].numel()
        self.whole: torch.Tensor | None = None
        self._own: dict[int, torch.Tensor] = {}

    @property
    def shards(self) -> list[int]:
        """Those of this rank that have rows."""
        held = self.mesh.placement.shards_of(self.mesh.rank, len(self.counts))
        return [shard for shard in held if self.counts[shard]]

    def hold(self, own: Mapping[int, torch.Tensor]) -> "Store":
        self._own = {shard: self._flat(x) for shard, x in own.items()}
        return self

    def hold_whole(self, whole: torch.Tensor) -> "Store":
        self.whole = self._flat(whole)
        return self

    def _flat(self, x: torch.Tensor) -> torch.Tensor:
        return x.resolve_conj().resolve_neg().permute(self._order).contiguous().view(-1)

    def axis_of(self, form: torch.Tensor) -> int | None:
        """The axis of a view along which it has each of the rows in turn, if there is one."""
        length, steps = sum(self.counts), list(zip(form.shape, form.stride()))
        last = form.storage_offset() + sum((size - 1) * stride for size, stride in steps)
        if not form.numel() or last >= length * self.row:
            return None
        if (length, self.row) in steps:
            return steps.index((length, self.row))
        # The stride of an axis of one element can be any.
        return 0 if length == 1 and form.shape[:1] == (1,) else None

    def part(self, form: torch.Tensor, shard: int, axis: int = 0) -> torch.Tensor:
        """What a view has of one shard, given the result of `axis_of`."""
        count = self.counts[shard]
        if self.whole is not None:
            return self.gathered(form).narrow(axis, sum(self.counts[:shard]), count)
        return _viewed(self._own[shard], (*form.shape[:axis], count, *form.shape[axis + 1 :]), form)

    def gathered(self, form: torch.Tensor, op: str = "") -> torch.Tensor:
        """All of a view. The first call is collective."""
        if self.whole is None:
            note(self.mesh, f"PyTorch's {op}", shape=tuple(self.form.shape), counts=self.counts)
            self._warn_if_large(op)
            lengths = [count * self.row for count in self.counts]
            like: Any = (1,), self.form.dtype, self.device
            with torch.inference_mode(False):  # it may outlive an evaluation
                self.whole, self._own = joined(self.mesh, self._own, lengths, 0, like), {}
        return _viewed(self.whole, form.shape, form)

    def _warn_if_large(self, op: str) -> None:
        if self.mesh.num_ranks > 1 and self.form.nbytes > _LARGE:
            warn(
                f"PyTorch's {op} gives every rank a whole batch of {self.form.nbytes >> 20} MiB. "
                "Move that step to the dataset or the model, or apply it to dk.torch.gather(x)."
            )


def _viewed(flat: torch.Tensor, shape: Any, form: torch.Tensor) -> torch.Tensor:
    return flat.as_strided(shape, form.stride(), flat.storage_offset() + form.storage_offset())
