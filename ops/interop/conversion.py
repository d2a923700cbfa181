"""Making tensors as NumPy and the Array API do: `asarray`, `from_dlpack`, and changing device."""

from typing import Any

import numpy as np

from distkit.core.devices.base import Array
from distkit.core.mesh import Mesh
from distkit.engine.storage.blockwise import made
from distkit.engine.storage.sharded import Sharded, Slot, compute
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import DType, Operand, checked_device, checked_dtype
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.memory_order import copy_of, like_model, strides_of
from distkit.engine.toolkit.movement import relayout
from distkit.engine.toolkit.operands import holds_tensors, lend, mesh_of
from distkit.engine.toolkit.recording import fresh, linear
from distkit.engine.toolkit.stages import is_dense
from distkit.engine.toolkit.views import as_array, is_scalar
from distkit.ops.creation import new_layout, tensor
from distkit.ops.shape.axes import with_ndim

_DLPACK_CPU = 1


@op(aliases=["asanyarray"], step=False, order="K")
def asarray(
    data: Operand,
    dtype: DType = None,
    *,
    device: Any = None,
    copy: bool | None = None,
    split: int | None = None,
) -> Tensor:
    """`data` itself if it is a tensor as asked for, and else a copy, through which gradients flow.

    Arrays, lists and numbers are replicated unless `split` names an axis. `copy=True` always
    gives a new tensor, and `copy=False` raises in place of that.
    """
    if type(data) is Tensor or holds_tensors(data):
        if dtype is not None and isinstance(data, list | tuple):
            # Each on its own, since their common dtype may hold fewer digits than `dtype`.
            with mesh_of(data):
                data = [asarray(entry, dtype) for entry in data]
        result = _converted(lend(data), dtype, device, split)
    else:
        with checked_device(device):
            result = tensor(data, dtype, split=split)
        result = like_model(result, data) if isinstance(data, np.ndarray) else result
    if copy is False and result is not data:
        raise ValueError("asarray: copy=False, but this takes a copy; a tensor shares no memory")
    if result is data and (copy or is_scalar(result)):
        result = copy_of(fresh(result, data), result)
    return as_array(result)


def _converted(x: Tensor, dtype: Any, device: Any, split: int | None) -> Tensor:
    x = x if device is None else to_device(x, device)
    if split is not None:
        layout = new_layout("asarray", x.mesh, x.shape, split)
        x = x if layout.split == x.split else relayout(x, layout)
    return x if dtype is None or checked_dtype(dtype) == x.dtype else x.astype(dtype)


@op(step=False, view=True, order="K")
def array(
    data: Operand,
    dtype: DType = None,
    *,
    copy: bool | None = True,
    ndmin: int = 0,
    split: int | None = None,
) -> Tensor:
    """`asarray`, but a copy unless told otherwise, and with at least `ndmin` axes."""
    result = asarray(data, dtype, copy=copy, split=split)
    return with_ndim(result, ndmin) if result.ndim < ndmin else result


@op(step=False, view=True)
def ascontiguousarray(data: Operand, dtype: DType = None) -> Tensor:
    """With at least one axis: a view if NumPy would have `data` in C order, and else a copy."""
    x = with_ndim(asarray(data, dtype), 1)
    return x if is_dense(x.shape, strides_of(x)) else x.copy()


@op(step=False)
def from_dlpack(x: Any, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """A replicated copy of another library's array. A tensor is treated as by `asarray`."""
    if type(x) is Tensor:
        return asarray(x, device=device, copy=copy)
    if copy is False:
        raise BufferError("from_dlpack: copy=False, but a tensor shares no memory with an array")
    mesh = checked_device(device)
    first = mesh.devices[0]
    is_on_host = x.__dlpack_device__()[0] == _DLPACK_CPU
    source = np.from_dlpack(x) if is_on_host else first.call(first.xp.from_dlpack, x)
    return asarray(source, device=mesh)


@op(method=True, step=False)
def to_device(x: Tensor, device: Any, *, stream: None = None) -> Tensor:
    """`x` on the mesh `device`; `x` itself if it is there. Every shard must stay on its rank."""
    mesh, home = checked_device(device, mesh_of([x])), x.mesh
    if stream is not None:
        raise ValueError("to_device: distkit orders its own copies, so stream must be None")
    if mesh.twin is home.twin:
        return x
    if x.split is not None and _holders(x, mesh) != _holders(x, home):
        raise ValueError(
            "to_device: the two meshes deal these shards to different ranks; give each rank the "
            "same number of devices in both, or go through save and load"
        )
    return linear(x, lambda data: _carried(data, mesh), lambda grad: _carried(grad, home))


def _holders(x: Tensor, mesh: Mesh) -> list[tuple[int, range]]:
    count = x._data.layout.num_shards
    ranks = enumerate(mesh.transport.members)
    return [(member, mesh.placement.shards_of(rank, count)) for rank, member in ranks]


def _carried(data: Sharded, mesh: Mesh) -> Sharded:
    def kernel(slot: Slot) -> Array:
        return slot.device.clone(blocks[slot.position])

    blocks = made(data).blocks
    return compute(mesh, data.layout, data.dtype, kernel)


@op(step=False, order="K")
def asarray_chkfinite(data: Operand, dtype: DType = None) -> Tensor:
    """`asarray`, but NaN and infinities are a ValueError."""
    x = asarray(data, dtype)
    if not x.isfinite().all():
        raise ValueError("asarray_chkfinite: the data must not contain infs or NaNs")
    return x


@op(check=False)
def fromiter(iter: Any, dtype: DType, count: int = -1, *, split: int | None = None) -> Tensor:
    """The numbers that an iterable gives, which every rank runs through."""
    return tensor(np.fromiter(iter, dtype, count), split=split)


@op(check=False)
def frombuffer(
    buffer: Any, dtype: DType = float, count: int = -1, offset: int = 0, *, split: int | None = None
) -> Tensor:
    """A copy of the numbers in a buffer. Unlike NumPy's, it shares no memory with that."""
    return tensor(np.frombuffer(buffer, dtype, count, offset), split=split)
