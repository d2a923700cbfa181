"""Finds CuPy, NCCL and the GPUs, or says what is missing. Nothing here opens a context."""

import functools
import os
import re
import warnings
from typing import Any

_INSTALL = "install distkit with the [cuda12] or [cuda13] extra that matches the driver"
_OLDEST_CUPY = (14, 2)  # 14.1's bincount writes out of bounds with millions of bins
_THREADS_PER_BLOCK = 256
# Many times what a GPU runs at once. Kernels loop over what is left, and so share their set-up.
_MOST_BLOCKS = 2**14


class NoGpuError(RuntimeError):
    """No GPU can be used. The text says what is missing."""


def load_cupy() -> Any:
    try:
        import cupy  # noqa: TID251
    except ImportError as error:
        absent = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        cause = "is not installed" if absent else f"cannot be imported ({str(error).strip()})"
        raise NoGpuError(f"CuPy {cause}; {_INSTALL}") from error
    if tuple(map(int, re.findall(r"\d+", cupy.__version__)[:2])) < _OLDEST_CUPY:
        oldest = ".".join(map(str, _OLDEST_CUPY))
        raise NoGpuError(f"CuPy {cupy.__version__} is older than {oldest}; {_INSTALL}")
    return cupy


def pinned_empty(shape: Any, dtype: Any) -> Any:
    """A NumPy array in page-locked memory, which a GPU reads and writes without the host."""
    import cupyx  # noqa: TID251

    return cupyx.empty_pinned(shape, dtype)


def grid_for(tasks: int) -> tuple[tuple[int], tuple[int]]:
    """The blocks and threads for a kernel that loops over its `tasks` in steps of the grid."""
    return (min(-(-tasks // _THREADS_PER_BLOCK), _MOST_BLOCKS),), (_THREADS_PER_BLOCK,)


def special_functions() -> Any:
    """CuPy's counterpart of `scipy.special`."""
    import cupyx.scipy.special  # noqa: TID251

    return cupyx.scipy.special


@functools.cache
def load_nccl() -> Any:
    """CuPy's NCCL module, or None without the library."""
    with warnings.catch_warnings():
        # CuPy warns when NCCL is absent, but distkit has other ways between ranks.
        warnings.simplefilter("ignore")
        from cupy.cuda import nccl  # noqa: TID251
    return nccl if nccl.available else None


def count_gpus() -> int:
    """How many GPUs this process sees. If none, NoGpuError says why."""
    runtime = load_cupy().cuda.runtime
    try:
        count, cause = runtime.getDeviceCount(), "the driver lists none"
    except RuntimeError as error:
        count, cause = 0, str(error)
    if count:
        return int(count)
    if "InsufficientDriver" in cause:
        raise NoGpuError(f"the NVIDIA driver is missing, or too old for this CuPy ({cause})")
    raise NoGpuError(f"CUDA finds no GPU ({cause}){visibility_note()}")


def visibility_note() -> str:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return "" if visible is None else f"; CUDA_VISIBLE_DEVICES is {visible!r}"


@functools.cache
def identity(index: int) -> str:
    """Equal for one card in any process, whatever number it has there, and for no other card."""
    runtime = load_cupy().cuda.runtime
    # CuPy reads the 16 bytes as a C string, so they may come with a tail, or cut short.
    uuid = runtime.getDeviceProperties(index)["uuid"][:16]
    return f"{uuid.hex()} {runtime.deviceGetPCIBusId(index)}"


@functools.cache
def platform() -> str:
    """What decides a GPU's rounding."""
    names = sorted({_card(index)["name"] for index in range(count_gpus())})
    return f"CuPy {load_cupy().__version__}, {' and '.join(names)}"


def report() -> dict[str, Any]:
    """What `distkit doctor` shows. Never raises.

    `cupy` and `nccl` are versions, or None. `gpus` has each visible card's `index`, `name`,
    `memory` in bytes and `capability`. `problem` says why there is no GPU to use, or is None.
    """
    found: dict[str, Any] = {"cupy": None, "nccl": None, "gpus": [], "problem": None}
    try:
        found["cupy"] = load_cupy().__version__
        found["nccl"] = _nccl_version()
        found["gpus"] = [_card(index) for index in range(count_gpus())]
    except Exception as error:
        found["problem"] = str(error)
    return found


def _nccl_version() -> str | None:
    if (nccl := load_nccl()) is None:
        return None
    code = nccl.get_version()
    return f"{code // 10000}.{code // 100 % 100}.{code % 100}"


def _card(index: int) -> dict[str, Any]:
    properties = load_cupy().cuda.runtime.getDeviceProperties(index)
    return {
        "index": index,
        "name": properties["name"].decode(),
        "memory": properties["totalGlobalMem"],
        "capability": f"{properties['major']}.{properties['minor']}",
    }
