"""Turning an op's operands into tensors."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

import distkit as dk
from distkit.core.devices.arrays import is_array
from distkit.core.devices.base import Array
from distkit.core.layout.layouts import replicated
from distkit.core.mesh import Mesh, get_mesh
from distkit.engine.fusion.maps import chained
from distkit.engine.storage.blockwise import blockwise
from distkit.engine.storage.sharded import Sharded, converted
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import checked_dtype
from distkit.engine.toolkit.flat import Flat
from distkit.engine.toolkit.intake import plain_array
from distkit.engine.toolkit.recording import needs_grad, record, unchanged


def mesh_of(values: Iterable[Any]) -> Mesh:
    """The mesh of the tensors among `values`, or the default one."""
    found = None
    for value in values:
        if type(value) is Tensor and (mesh := value._data.mesh) is not found:
            if found is not None and mesh.twin is not found.twin:
                raise ValueError(
                    "tensors of two meshes cannot be mixed; init() was called between their "
                    "creation, or one was made inside `with mesh:`. Carry the data over with "
                    "x.numpy()."
                )
            found = mesh if found is None else mesh.twin
    return found or get_mesh()


def as_tensor(value: Any, mesh: Mesh | None = None, borrow: bool = False) -> Tensor:
    """`value` itself if it is a tensor, else a replicated one.

    With `borrow` the caller's array is used as it is where possible. That is only for ops that
    neither keep it nor return a view of it.
    """
    x = value if type(value) is Tensor else lend(value, mesh)
    data = x._data
    if not data.is_lent:
        return x
    (array,), device = data.blocks, data.mesh.devices[0]
    as_it_is = borrow and array.dtype == data.dtype and array.flags.c_contiguous
    if as_it_is and isinstance(array, np.ndarray) and array.dtype.kind != "V":
        # Every view of this leads to a memoryview, by which a deferred op knows not to keep it.
        block = device.put(np.asarray(array.data))
    elif as_it_is and (device.kind == "cpu" or not data.mesh.fuse):
        block = device.put(array)
    else:
        block = device.clone(array, data.dtype)
    return Tensor(Sharded(data.mesh, data.layout, data.dtype, [block]))


def lend(value: Any, mesh: Mesh | None = None, dtype: Any = None) -> Tensor:
    """`as_tensor`, but an array is not read until `relayout` or `move` takes the local rows of it.

    The result is fit for those, and for `cast`, alone. `dtype` is for reading Python numbers.
    """
    if type(value) is Tensor:
        return value
    if type(value) is np.ndarray:
        return _lent(mesh or get_mesh(), value, checked_dtype(value.dtype))
    if type(value) is Flat:
        return value.copy()
    if holds_tensors(value):
        # Through NumPy they would lose their gradients.
        return dk.stack(value)
    array = plain_array(value, None if is_array(value) else dtype)
    return _lent(mesh or get_mesh(), array, checked_dtype(array.dtype))


def _lent(mesh: Mesh, array: Array, dtype: np.dtype) -> Tensor:
    data = Sharded(mesh, replicated(array.shape), dtype, [array])
    data.is_lent = True
    return Tensor(data)


def holds_tensors(value: Any) -> bool:
    if not isinstance(value, list | tuple):
        return type(value) is Flat
    kinds = set(map(type, value))
    return Tensor in kinds or (
        not kinds.isdisjoint((list, tuple)) and any(map(holds_tensors, value))
    )


def as_tensors(*values: Any, borrow: bool = False) -> Sequence[Tensor]:
    """Tensors of one mesh. Nothing is borrowed that the tape might keep."""
    mesh = mesh_of(values)
    for value in values:
        if type(value) is not Tensor or value._data.is_lent:
            break
    else:
        return values
    lent = [lend(value, mesh) for value in values]
    # Asked only now, since a list may have held tensors that need a gradient.
    borrow = borrow and not needs_grad(*lent)
    return [as_tensor(x, mesh, borrow) for x in lent]


def cast(x: Tensor, dtype: np.dtype) -> Tensor:
    """`x` as `dtype`; `x` itself if it has it. The tape casts the gradient back."""
    data = x._data
    if data.is_lent:
        return _lent(data.mesh, data.blocks[0], dtype)
    if data.dtype == dtype:
        return x
    mesh, layout = data.mesh, data.layout
    later = chained(np.astype, layout, dtype, data)
    return record(later or blockwise(mesh, layout, dtype, converted, data, dtype), (x, unchanged))
