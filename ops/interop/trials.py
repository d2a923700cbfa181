"""Which functions of `map_shards` have been tried across seams, so that a loop pays only once."""

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from distkit.core.devices.arrays import is_array
from distkit.engine.tensors import Tensor
from distkit.ops.interop.halos import Job

_DEPTH = 4  # how far the things that a function refers to are followed
_BREADTH = 16  # entries of a container, and elements of an array, that count


class Record:
    """The calls of one function. It has passed once a trial could have shown a fault."""

    def __init__(self) -> None:
        self.calls, self.has_passed = 0, False

    def is_due(self) -> bool:
        """Until it has passed, at every doubling of the calls: the data may be flat at first."""
        return not self.has_passed and (self.calls + 1).bit_count() == 1

    def count(self, has_passed: bool) -> None:
        self.calls += 1
        self.has_passed |= has_passed


@functools.lru_cache(maxsize=1024)
def _record(key: Hashable) -> Record:
    return Record()


def record_of(fn: Callable[..., Any], job: Job, values: Sequence[Any]) -> Record | None:
    """None if there is no seam. Ranks agree on that, though their records may differ."""
    if job.axis is None or not job.layout.size:
        return None
    if not job.wrap and max(job.layout.spans.counts) == job.layout.shape[job.axis]:
        return None
    return _record((_traits(fn, _DEPTH), job.halo, job.wrap, _traits(values, 1, len(values))))


def _traits(value: Any, depth: int, breadth: int = _BREADTH) -> Hashable:
    """What may decide how far a function reaches. It is the same for a lambda that is made anew."""
    if isinstance(value, int | float | complex | str | np.generic | None):
        return repr(value)
    if type(value) is Tensor:
        # The length of the split axis may change from batch to batch.
        shape = [length for axis, length in enumerate(value.shape) if axis != value.split]
        return value.dtype, value.split, *shape
    if is_array(value):
        is_short = isinstance(value, np.ndarray) and value.size <= _BREADTH
        # A short array of integers may hold sizes. Floats, such as weights, change all the time.
        return value.shape, value.tobytes() if is_short and value.dtype.kind in "biu" else None
    if isinstance(value, ModuleType | type):
        return value.__name__
    parts = itertools.islice(_parts(value), None if callable(value) else breadth) if depth else ()
    name = value.__code__ if type(value) is FunctionType else _name(value)
    return name, *(_traits(part, depth - 1) for part in parts)


def _name(value: Any) -> tuple[Any, str]:
    return type(value), str(getattr(value, "__name__", "")) if callable(value) else ""


def _parts(value: Any) -> Any:
    if type(value) is FunctionType:
        named = [value.__globals__.get(name) for name in value.__code__.co_names]
        cells = map(_content, value.__closure__ or ())
        return [*cells, *named, *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords, *value.keywords.values()]
    if type(value) is MethodType:
        return [value.__func__, value.__self__]
    if isinstance(value, list | tuple):
        return value
    return (value if isinstance(value, dict) else getattr(value, "__dict__", {})).values()


def _content(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # the variable has no value yet
        return None
