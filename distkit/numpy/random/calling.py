"""What the methods of a generator share: the `split` keyword, and numbers as results."""

import functools
from collections.abc import Callable
from typing import Any

from distkit.core.generator import Generator
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import checked_shape
from distkit.numpy.functions import on_twin
from distkit.ops.interop.conversion import asarray
from distkit.ops.random.variates import Variate

_BY_SHAPE: Any = object()


def drawing(method: Callable[..., Any]) -> Callable[..., Any]:
    """Split a large result, or as `split=` says, and give a single value as Python's number."""

    @functools.wraps(method)
    def draw(*args: Any, split: int | None = _BY_SHAPE, **kwargs: Any) -> Any:
        result = on_twin(method, split is not None, *args, **kwargs)
        if type(result) is not Tensor:
            return result
        if split is not _BY_SHAPE:
            return result.gather() if split is None else asarray(result, split=split)
        return result if result.ndim or result.requires_grad else result.item()

    return draw


def leading_shape(size: Any) -> tuple[int, ...]:
    return () if size is None else checked_shape(size)


class Drawer:
    """Has the state from which its subclasses draw."""

    _state: Generator

    def _variate(self, op: str, size: Any) -> Variate:
        return Variate(op, size, self._state)
