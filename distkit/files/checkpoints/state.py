"""A checkpoint's nested state, as a JSON tree and a list of arrays."""

import math
from typing import Any

import numpy as np

from distkit.devices.arrays import is_array
from distkit.generator import Generator
from distkit.tensors import Tensor

MAX_DEPTH = 100


class Flattened:
    """`tree` refers to `arrays` by position. For error messages, `names` says where each array
    first occurs, and `leaves` names every value.
    """

    def __init__(self, state: Any) -> None:
        self.arrays: list[Any] = []
        self.names: list[str] = []
        self.leaves: dict[str, Any] = {}
        self._positions: dict[int, int] = {}
        self.tree = self._encode(state, "state", 0)

    def _encode(self, value: Any, where: str, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise ValueError(
                f"save_checkpoint: state is nested more than {MAX_DEPTH} deep, or contains itself"
            )
        if isinstance(value, dict):
            keys = [self._key(key, where) for key in value]
            items = (self._encode(v, f"{where}[{k!r}]", depth + 1) for k, v in value.items())
            return {"dict": [list(pair) for pair in zip(keys, items)]}
        if isinstance(value, list | tuple):
            entries = [self._encode(v, f"{where}[{i}]", depth + 1) for i, v in enumerate(value)]
            return entries if isinstance(value, list) else {"tuple": entries}
        # As text, so that NaN equals NaN.
        self.leaves[where] = repr(value) if isinstance(value, float) else value
        return self._leaf(value, where)

    def _key(self, key: Any, where: str) -> Any:
        if isinstance(key, tuple):
            return {"tuple": [self._key(part, where) for part in key]}
        if isinstance(key, np.generic):
            key = key.item()
        if not isinstance(key, str | int | float | None):
            raise TypeError(
                f"save_checkpoint: {where} has a key of type {type(key).__name__}; keys must be "
                "strings, numbers, None or tuples of those"
            )
        return self._leaf(key, where)

    def _leaf(self, value: Any, where: str) -> Any:
        if isinstance(value, np.generic) and not isinstance(value, str):
            return {"scalar": self._position(np.asarray(value), where)}
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": repr(value)}
        if isinstance(value, str | int | float | None):
            return value
        if isinstance(value, Generator):
            return {"generator": value.state}
        if type(value) is Tensor or (is_array(value) and not np.ma.isMaskedArray(value)):
            return {"array": self._position(value, where)}
        raise TypeError(
            f"save_checkpoint: {where} is of type {type(value).__name__}; a checkpoint holds "
            "tensors, arrays, generators and JSON values, in dicts, lists and tuples"
        )

    def _position(self, array: Any, where: str) -> int:
        """An array that occurs twice is stored once, so tied weights stay tied."""
        if not is_storable(array.dtype):
            raise TypeError(
                f"save_checkpoint: {where} has dtype {array.dtype}; arrays of Python objects, "
                "records or variable-length strings cannot be stored"
            )
        if id(array) not in self._positions:
            self._positions[id(array)] = len(self.arrays)
            self.arrays.append(array)
            self.names.append(where)
        return self._positions[id(array)]


def is_storable(dtype: np.dtype) -> bool:
    return dtype.kind in "biufcmMSU" and dtype.itemsize > 0


def rebuilt(tree: Any, arrays: list[Any]) -> Any:
    """The state that `Flattened` took apart."""
    match tree:
        case list():
            return [rebuilt(entry, arrays) for entry in tree]
        case {"dict": pairs}:
            return {rebuilt(key, arrays): rebuilt(value, arrays) for key, value in pairs}
        case {"tuple": entries}:
            return tuple(rebuilt(entry, arrays) for entry in entries)
        case {"array": position}:
            return arrays[position]
        case {"scalar": position}:
            return arrays[position][()]
        case {"float": text}:
            return float(text)
        case {"generator": state}:
            return generator_with(state)
        case dict():
            raise ValueError(f"{list(tree)} is no kind of value")
    return tree


def generator_with(state: Any) -> Generator:
    generator = Generator(0)
    generator.state = state
    return generator
