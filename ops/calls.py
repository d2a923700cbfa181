"""Enters public calls in the journal that ranks compare before they communicate."""

import functools
import inspect
import os
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np
from xxhash import xxh3_64, xxh3_64_intdigest

from distkit.devices.arrays import is_gpu_array
from distkit.devices.base import Array
from distkit.devices.cpu import HOST
from distkit.generator import Generator
from distkit.mesh import Mesh, get_mesh
from distkit.tensors import Tensor
from distkit.transports.carrier import chunks
from distkit.transports.reports import ARRAY, TEXT

F = TypeVar("F", bound=Callable[..., Any])

_SAMPLE = 64  # elements of a replicated array that the default check compares
_PLAIN = frozenset({int, float, bool, str, complex, type(None), type(...)})

inside_shard: ContextVar[bool] = ContextVar("distkit_inside_shard", default=False)


def refuse_inside_shard(op: str) -> None:
    if inside_shard.get():
        raise RuntimeError(
            f"{op}: a function that map_shards runs cannot call distkit, since ranks hold "
            "different numbers of shards; use NumPy or CuPy on the arrays that it gets"
        )


def collective(fn: F) -> F:
    """Mark a public op. A call with a split tensor, or with `split=`, is noted for the check."""
    op = fn.__name__
    parameters = inspect.signature(fn).parameters.values()
    names = tuple(
        p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
    )

    @functools.wraps(fn)
    def checked(*args: Any, **kwargs: Any) -> Any:
        if inside_shard.get():
            refuse_inside_shard(op)
        mesh: Any = _split_mesh(args) or (kwargs and _keyword_mesh(kwargs))
        journal = mesh and mesh.transport.journal
        if not journal or journal.busy:
            return fn(*args, **kwargs)
        described = [arg if type(arg) in _PLAIN else describe(arg, mesh) for arg in args]
        keywords = _describe_keywords(kwargs, mesh) if kwargs else ()
        journal.note((op, described, keywords), names, sys._getframe(1))
        journal.busy = True
        try:
            return fn(*args, **kwargs)
        finally:
            journal.busy = False

    return checked  # type: ignore[return-value]


def note(mesh: Mesh, op: str, **arguments: Any) -> None:
    """Note a call by hand: for ops whose arguments rightly differ between ranks, and for state."""
    refuse_inside_shard(op)
    if journal := mesh.transport.journal:
        journal.note((op, (), _describe_keywords(arguments, mesh)), (), sys._getframe(1))


def _split_mesh(values: Any) -> Any:
    """The mesh of the first split tensor among `values`, or in a list among them."""
    for value in values:
        kind = type(value)
        if kind is Tensor:
            if value._data.layout.split is not None:
                return value._data.mesh
        elif (kind is list or kind is tuple) and (mesh := _split_mesh(value)):
            return mesh
    return None


def _keyword_mesh(kwargs: dict[str, Any]) -> Any:
    return _split_mesh(kwargs.values()) or (kwargs.get("split") is not None and get_mesh())


def _describe_keywords(kwargs: dict[str, Any], mesh: Mesh) -> list[tuple[str, Any]]:
    return [(name, describe(kwargs[name], mesh)) for name in sorted(kwargs)]


def describe(value: Any, mesh: Mesh) -> Any:
    """`value` in a bounded form that `marshal` takes, and that is equal on ranks that agree."""
    kind = type(value)
    if kind is Tensor:
        data = value._data
        if data.summary is None:
            values = summarize(data.blocks[0], mesh) if data.layout.is_replicated else None
            data.summary = data.layout.text, data.dtype.char, values
        return ARRAY, data.summary, value._node is not None
    if kind in _PLAIN:
        return value
    if isinstance(value, list | tuple):
        return _describe_sequence(value, mesh)
    if isinstance(value, np.ndarray) or is_gpu_array(value):
        return ARRAY, (str(value.shape), value.dtype.str, summarize(value, mesh)), False
    return _describe_other(value, mesh)


def _describe_sequence(values: Any, mesh: Mesh) -> Any:
    if len(values) <= _SAMPLE:
        return [describe(value, mesh) for value in values]
    tensors = type(values[0]) is Tensor
    some = values if tensors or mesh.check == "values" else [values[i] for i in _picks(len(values))]
    digest = xxh3_64_intdigest(repr([describe(value, mesh) for value in some]).encode())
    return TEXT, f"a list of {len(values)} (digest {digest:016x})"


def _describe_other(value: Any, mesh: Mesh) -> Any:
    if isinstance(value, slice):
        return (
            TEXT,
            f"slice{tuple(describe(v, mesh) for v in (value.start, value.stop, value.step))}",
        )
    if isinstance(value, np.generic | np.dtype | range):
        return TEXT, repr(value)
    if isinstance(value, Generator):
        return TEXT, str(value.state)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "__array__") and not isinstance(value, type) and not hasattr(value, "device"):
        return describe(np.asarray(value), mesh)
    return TEXT, getattr(value, "__name__", type(value).__name__)


@functools.lru_cache(maxsize=256)
def _picks(size: int) -> np.ndarray:
    """Positions spread by the golden ratio, so that they do not line up with rows or columns."""
    picks = np.sort((np.arange(_SAMPLE) * 0.6180339887498949 % 1 * size).astype(np.intp))
    picks[-1] = size - 1
    return picks


def summarize(array: Array, mesh: Mesh) -> tuple[list[Any], int] | None:
    """The first value and a digest. Reading a GPU would stall it, so only "values" does."""
    if array.dtype.char not in "?bBhHiIlLqQefdFD":
        return None
    if mesh.check == "values":
        digest = xxh3_64()
        for chunk in chunks(array):
            digest.update(HOST.put(chunk).tobytes())
        first = HOST.put(array[(slice(1),) * array.ndim]).ravel().tolist()
        return first, digest.intdigest()
    if not isinstance(array, np.ndarray):
        return None
    if array.size <= _SAMPLE:
        sample = array
    elif array.flags.c_contiguous and array.flags.aligned:
        sample = array.take(_picks(array.size))
    else:
        sample = array.flat[_picks(array.size)]
    return [sample.item(0)] if sample.size else [], xxh3_64_intdigest(sample.tobytes())
