"""Giving loaded state the types that a file cannot name: other libraries' arrays, and `like`'s."""

import importlib.util
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from distkit.core.devices.foreign import exported, imported, library_of, weakly_typed
from distkit.core.nests import Path, children, refilled, spelled


class ForeignArrays:
    """Makes PyTorch's and JAX's arrays, one object for each stored array.

    Those of a library that is not installed stay NumPy's, so that a checkpoint opens anywhere.
    """

    def __init__(self) -> None:
        self._made: dict[tuple[int, bool], Any] = {}
        self._for_jax: list[np.ndarray] = []

    def _once(self, array: np.ndarray, variant: bool, make: Callable[[], Any]) -> Any:
        if (id(array), variant) not in self._made:
            self._made[id(array), variant] = make()
        return self._made[id(array), variant]

    def torch(self, array: np.ndarray, requires_grad: bool) -> Any:
        if not _is_installed("torch"):
            return array
        tensor = self._once(array, False, lambda: exported(array, "torch"))
        return self._once(array, True, tensor.detach().requires_grad_) if requires_grad else tensor

    def jax(self, array: np.ndarray, is_weak: bool) -> Any:
        if not _is_installed("jax"):
            return array
        self._for_jax.append(array)
        made = self._once(array, False, lambda: exported(array, "jax"))
        return self._once(array, True, lambda: weakly_typed(made)) if is_weak else made

    def jax_key(self, array: np.ndarray, algorithm: str) -> Any:
        if not _is_installed("jax"):
            return array
        import jax

        return jax.random.wrap_key_data(array, impl=algorithm)

    def require_whole(self) -> None:
        """Not part of `jax`, whose errors are reported as damage to the checkpoint."""
        for array in self._for_jax:
            _require_room_in_jax(array.dtype)


def _is_installed(library: str) -> bool:
    return bool(sys.modules.get(library) or importlib.util.find_spec(library))


def _require_room_in_jax(dtype: np.dtype) -> None:
    import jax

    if (narrow := jax.dtypes.canonicalize_dtype(dtype)) != dtype:
        raise ValueError(
            f"JAX would narrow a stored array of {dtype} to {narrow}; turn on jax_enable_x64 "
            "before load_checkpoint"
        )


class Likeness:
    """Gives state the containers of a pattern, and its arrays' libraries and devices.

    The values and keys are the stored ones. So a new optimizer's state, which is still empty,
    serves as the pattern for a trained one's.
    """

    def __init__(self) -> None:
        self._moved: dict[tuple[int, str], Any] = {}  # so that tied arrays stay tied

    def of(self, state: Any, like: Any, path: Path = ()) -> Any:
        if library_of(state) and library_of(like):
            return self._array(state, like)
        stored, pattern = children(state, sequences=True), children(like, sequences=True)
        if pattern is None or state is None:
            return state
        is_sequence = isinstance(like, list | tuple)
        has_fields = hasattr(like, "_fields") or not (is_sequence or isinstance(like, Mapping))
        if stored is None or is_sequence != isinstance(state, list | tuple):
            raise _misfit(path, like, f"a value of type {type(state).__name__}")
        if has_fields and stored.keys() != pattern.keys():
            raise _misfit(path, like, f"{len(stored)} values" if is_sequence else f"{list(stored)}")
        items = {key: self.of(item, pattern.get(key), (*path, key)) for key, item in stored.items()}
        # A state_dict keeps its own metadata, which says how it was laid out.
        return refilled(state if hasattr(state, "_metadata") else like, items)

    def _array(self, array: Any, like: Any) -> Any:
        key = id(array), f"{type(like)} {getattr(like, 'device', '')}"
        if key not in self._moved:
            self._moved[key] = _placed_like(array, like)
        return self._moved[key]


def _placed_like(array: Any, like: Any) -> Any:
    library: Any = library_of(like)
    if library_of(array) != library:
        plain = np.array(imported(array))
        if library == "cupy":
            with like.device:
                return exported(plain, library)
        if library == "jax":
            _require_room_in_jax(plain.dtype)
        array = exported(plain, library)
    if library_of(array) == "jax" and like.committed:
        return sys.modules["jax"].device_put(array, like.sharding)
    if library != "torch":
        return array
    moved = array.detach().to(like.device)
    if isinstance(like, sys.modules["torch"].nn.Parameter):
        return sys.modules["torch"].nn.Parameter(moved, like.requires_grad)
    return moved.requires_grad_(array.requires_grad)


def _misfit(path: Path, like: Any, stored: str) -> ValueError:
    fields = getattr(like, "_fields", None) or getattr(like, "__dataclass_fields__", None)
    return ValueError(
        f"load_checkpoint: {spelled('like', path)} is a {type(like).__name__}"
        + (f" with the fields {list(fields)}" if fields else "")
        + f", but the checkpoint has {stored} there"
    )
