"""PyTorch's and JAX's arrays as NumPy's or CuPy's, and back. Neither is imported until then."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from distkit.core.devices import gpus
from distkit.core.devices.arrays import is_gpu_array, to_host
from distkit.core.devices.base import Array, Device, GpuArray
from distkit.core.devices.cpu import HOST
from distkit.core.devices.dtypes import as_portable, bfloat16, is_bfloat16

_ALIGNMENT = 64  # of what PyTorch allocates. Its BLAS rounds differently at other addresses.


def is_torch(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_torch_bfloat16(value: Any) -> bool:
    return is_torch(value) and value.dtype == sys.modules["torch"].bfloat16


def torch_is_recording() -> bool:
    """Whether PyTorch is loaded, and this thread is outside its `no_grad`."""
    torch = sys.modules.get("torch")
    return bool(torch and torch.is_grad_enabled())


def tracked_by_torch(value: Any) -> bool:
    return is_torch(value) and value.requires_grad and torch_is_recording()


def library_of(value: Any) -> str | None:
    """Which of "numpy", "cupy", "torch" and "jax" made this array; None for anything else."""
    if isinstance(value, np.ndarray):
        return "numpy"
    if is_gpu_array(value):
        return "cupy"
    if is_torch(value):
        return "torch"
    return "jax" if isinstance(value, getattr(sys.modules.get("jax"), "Array", ())) else None


def imported(value: Any, near: Device = HOST) -> Array:
    """An array of any of the libraries as NumPy's or CuPy's, in the same memory where possible.

    A PyTorch tensor on a GPU stays there if `near` is a GPU too, so the host needs no CuPy.
    """
    if not is_torch(value):
        return value if is_gpu_array(value) else np.asarray(value)
    if is_torch_bfloat16(value):
        return imported(value.detach().view(sys.modules["torch"].int16), near).view(bfloat16())
    if value.is_cuda and near.kind == "cuda":
        return near.call(near.xp.from_dlpack, value.detach().resolve_conj().resolve_neg())
    return value.numpy(force=True)


def weakly_typed(array: Any) -> Any:
    """A JAX array as one that, like a Python number, takes the dtype of what it meets."""
    import jax.numpy

    # JAX has no public conversion, but an array that is filled with a Python number is weak.
    return jax.numpy.full(array.shape, np.zeros((), array.dtype).item()).at[...].set(array)


def exported(array: Array, library: str, device: Any = None) -> Any:
    """`array`, which nothing else may use afterwards, as one of `library`.

    `device` is PyTorch's, the CPU unless given.
    """
    if library == "torch":
        tensor = to_torch(array, device or "cpu")
        return tensor.clone() if tensor.data_ptr() % _ALIGNMENT else tensor
    if library == "cupy":
        return array if is_gpu_array(array) else gpus.load_cupy().asarray(array)
    if library == "jax":
        import jax.numpy

        return jax.numpy.asarray(to_host(array))
    return to_host(array)


def to_torch(array: GpuArray, device: Any, copy: bool = False) -> Any:
    """`array` on PyTorch's `device`; in the same memory if it can be, unless `copy` is set."""
    import torch

    if is_bfloat16(array.dtype):
        return to_torch(as_portable(array), device, copy).view(torch.bfloat16)
    if is_gpu_array(array) and torch.device(device).type == "cuda":
        with array.device:
            tensor = torch.from_dlpack(array if array.flags.forc else array.copy())
        return tensor.to(device, copy=copy)
    array = to_host(array)
    if min(array.strides, default=0) < 0 or not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    if copy or not array.flags.writeable:
        return torch.tensor(array, device=device)
    return torch.from_numpy(array).to(device)


@contextlib.contextmanager
def torch_single_threaded() -> Iterator[None]:
    """Holds PyTorch, if it is loaded, to one thread: its rounding depends on how many it uses."""
    torch: Any = sys.modules.get("torch")
    threads = torch.get_num_threads() if torch else 1
    if threads > 1:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        if threads > 1:
            torch.set_num_threads(threads)
