"""A function's arguments, cut into the same shards."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from distkit.core.devices.arrays import is_array
from distkit.core.devices.base import Array
from distkit.core.devices.foreign import is_torch
from distkit.core.layout.layouts import Layout, split_layout
from distkit.core.mesh import Mesh
from distkit.core.nests import Path, leaves, map_leaves
from distkit.engine.storage.sharded import Slot
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.calls import inside_shard, stood_for
from distkit.engine.toolkit.movement import relayout
from distkit.engine.toolkit.operands import mesh_of
from distkit.engine.toolkit.recording import needs_grad

_REMEDY = "dk.torch.gather(x) gives every rank the list of its samples."


class PerShard:
    """A part of a batch that is no one array, such as text, or rows padded shard by shard.

    `reduce_shards` and `DataParallel` take it like a split tensor.

    Attributes:
        counts: the number of samples in each shard.
        local_shards: the value of each of this rank's shards; None for an empty one.
    """

    def __init__(self, mesh: Mesh, rows: Layout, local_shards: list[Any]) -> None:
        self.mesh, self._rows, self.local_shards = mesh, rows, local_shards
        self.counts = tuple(rows.spans.counts)

    def __len__(self) -> int:
        return sum(self.counts)

    def __repr__(self) -> str:
        return f"PerShard(counts={self.counts})"

    def to(self, *args: Any, **kwargs: Any) -> "PerShard":
        """For a loop that moves every part of a batch. Each shard goes to the model's device."""
        if any(is_torch(x) or type(x).__name__ == "dtype" for x in (*args, *kwargs.values())):
            raise TypeError(f"a PerShard has no dtype: convert in the dataset. {_REMEDY}")
        return self

    @classmethod
    def __torch_function__(cls, func: Any, *_: Any, **__: Any) -> Any:
        name = getattr(func, "__name__", func)
        raise TypeError(f"PyTorch's {name} got a PerShard, which is no one array. {_REMEDY}")


class Arguments:
    """`values`, nested in any way, whose split tensors are cut like `layout`.

    That is None if nothing is split. `tensors` are those that the ranks must agree on.
    """

    def __init__(self, op: str, values: Sequence[Any]) -> None:
        self.op = op
        self.values = map_leaves(lambda _, x: stood_for(x), tuple(values), sequences=True)
        self._leaves = leaves(self.values, sequences=True)
        self.tensors = [x for x in self._leaves.values() if type(x) is Tensor]
        fixed = [x for x in self._leaves.values() if type(x) is PerShard]
        if len({x.counts for x in fixed}) > 1:
            raise ValueError(f"{op}: {fixed} are parts of different batches")
        self.mesh = fixed[0].mesh if fixed else mesh_of(self.tensors)
        layouts = [x._rows for x in fixed] + [x._data.layout for x in self.tensors]
        self.layout: Any = next((own for own in layouts if own.split is not None), None)

    def refuse_gradients(self) -> None:
        """For a call whose result would pass no gradient back to its tensors."""
        if needs_grad(*self.tensors):
            raise RuntimeError(
                f"{self.op}: a tensor among the arguments needs a gradient, but none would reach "
                "it. Pass its detach(), or compute with distkit's ops, which have gradients."
            )

    def align(self) -> None:
        """Collective, so it follows the call's `note`."""
        for path, x in self._leaves.items():
            if type(x) is Tensor and x.split is not None:
                self._leaves[path] = x = self._aligned(x.detach(), x.split)
            if type(x) is Tensor:
                # Pending blocks are computed now, and not by several devices' threads at once.
                _ = x._data.blocks

    def _aligned(self, x: Tensor, own_axis: int) -> Tensor:
        layout = self.layout
        axes = (layout.split, own_axis) if x.ndim == layout.ndim else (own_axis, layout.split)
        for axis in axes:
            if x.shape[axis : axis + 1] == (layout.shape[layout.split],):
                return relayout(x, split_layout(x.shape, axis, layout.spans))
        raise ValueError(f"{self.op}: {x._data.layout} cannot be aligned with {layout}")

    def of_shard(self, slot: Slot, convert: Callable[[Array], Any]) -> Any:
        """The arguments for one shard, with each array of numbers put through `convert`."""
        return map_leaves(lambda path, _: self.part(path, slot, convert), self.values, True)

    def part(self, path: Path, slot: Slot, convert: Callable[[Array], Any]) -> Any:
        """What `of_shard` has at `path`."""

        def plain(path: Path, value: Any) -> Any:
            return convert(value) if is_array(value) and value.dtype.kind not in "OSUmM" else value

        value = self._leaves[path]
        if type(value) is PerShard:
            return map_leaves(plain, value.local_shards[slot.position], sequences=True)
        return plain(path, value._data.block(slot) if type(value) is Tensor else value)

    def axis_of(self, path: Path) -> int | None:
        """The axis along which the tensor at `path` is cut; None for anything else."""
        value = self._leaves[path]
        return value.split if type(value) is Tensor else None


@contextlib.contextmanager
def within_shard(op: str, slot: Slot) -> Iterator[None]:
    """For the user's function: it may not call distkit, and its error names the shard."""
    token = inside_shard.set(True)
    try:
        yield
    except Exception as error:
        error.add_note(f"Raised in {op}, for shard {slot.index}.")
        raise
    finally:
        inside_shard.reset(token)
