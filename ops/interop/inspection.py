"""Questions about shapes, dtypes and devices. None reads data, so one rank may ask alone."""

from typing import Any

import numpy as np

from distkit.core.devices.dtypes import float_limits
from distkit.core.mesh import Mesh, get_mesh
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import checked_device
from distkit.engine.toolkit.declaration import op

VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")  # of the Array API standard
_DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float32", "float64", "complex64", "complex128"),
)


def _hollow(x: Any) -> Any:
    """For a tensor, an array of its shape and dtype that takes no memory."""
    return np.broadcast_to(np.zeros((), x.dtype), x.shape) if type(x) is Tensor else x


def _dtype(x: Any) -> Any:
    return x.dtype if isinstance(x, Tensor | np.ndarray) else x


@op(check=False)
def shape(x: Any) -> tuple[int, ...]:
    """The shape of a tensor, an array or a list."""
    return x.shape if type(x) is Tensor else np.shape(x)


@op(check=False)
def ndim(x: Any) -> int:
    """The number of axes."""
    return len(shape(x))


@op(check=False)
def size(x: Any, axis: Any = None) -> int:
    """The number of elements, in all or along `axis`."""
    return np.size(_hollow(x), axis)


@op(check=False)
def iscomplexobj(x: Any) -> bool:
    """Whether the dtype is complex."""
    return np.iscomplexobj(_hollow(x))


@op(check=False)
def isrealobj(x: Any) -> bool:
    """Whether the dtype is not complex."""
    return not iscomplexobj(x)


@op(check=False)
def result_type(*operands: Any) -> np.dtype:
    """The dtype to which NumPy promotes these tensors, dtypes and numbers."""
    return np.result_type(*map(_dtype, operands))


@op(check=False)
def common_type(*tensors: Any) -> type:
    """The float or complex type that holds all of `tensors`."""
    return np.common_type(*map(_hollow, tensors))


@op(check=False)
def can_cast(source: Any, to: Any, casting: Any = "safe") -> bool:
    """Whether a tensor or a dtype may be cast to the dtype `to` by the rule `casting`."""
    return np.can_cast(_dtype(source), to, casting)


@op(check=False)
def min_scalar_type(x: Any) -> np.dtype:
    """The smallest dtype that holds a number; a tensor with axes gives its own."""
    return np.min_scalar_type(x.numpy() if type(x) is Tensor and not x.ndim else _hollow(x))


@op(check=False)
def einsum_path(*operands: Any, optimize: Any = "greedy") -> Any:
    """NumPy's order of contractions for operands of these shapes, and its report."""
    return np.einsum_path(*map(_hollow, operands), optimize=optimize)


@op(check=False)
def finfo(dtype: Any) -> Any:
    """NumPy's limits for a float or complex dtype, or for that of a tensor."""
    return float_limits(_dtype(dtype))


@op(check=False)
def iinfo(dtype: Any) -> Any:
    """NumPy's limits for an integer dtype, or for that of a tensor."""
    return np.iinfo(_dtype(dtype))


def check_version(version: str | None) -> None:
    if version is not None and version not in VERSIONS:
        raise ValueError(f"api_version={version!r} is not one of {', '.join(VERSIONS)}")


class NamespaceInfo:
    """What the Array API's `__array_namespace_info__()` tells."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> Mesh:
        return get_mesh()

    def devices(self) -> tuple[Mesh, ...]:
        """Making another mesh is collective, so only the default one is offered."""
        return (get_mesh(),)

    def default_dtypes(self, *, device: Any = None) -> dict[str, np.dtype]:
        checked_device(device)
        kinds = {"real floating": float, "complex floating": complex, "integral": int}
        return {kind: np.dtype(own) for kind, own in {**kinds, "indexing": np.intp}.items()}

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, np.dtype]:
        checked_device(device)
        found = {name: np.dtype(name) for name in _DTYPES}
        return {name: own for name, own in found.items() if kind is None or np.isdtype(own, kind)}
