"""Enters public calls in the journal that ranks compare before they communicate."""

import functools
import inspect
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

from distkit.mesh import Mesh, get_mesh
from distkit.ops.describing import PLAIN, describe
from distkit.tensors import Tensor
from distkit.transports.journal import Parameters

F = TypeVar("F", bound=Callable[..., Any])

inside_shard: ContextVar[bool] = ContextVar("distkit_inside_shard", default=False)


def refuse_inside_shard(op: str) -> None:
    if inside_shard.get():
        raise RuntimeError(
            f"{op}: a function that map_shards runs cannot call distkit, since ranks hold "
            "different numbers of shards; use NumPy or CuPy on the arrays that it gets"
        )


def collective(fn: F) -> F:
    """Mark a public op. A call with a split tensor, or with `split=`, is noted for the check.

    Arguments are put in the signature's order and completed with the defaults, so that it does
    not matter how a rank spells the call.
    """
    op = fn.__name__
    parameters, defaults = _signature(fn)
    names = parameters[0] + parameters[1]
    # From the end, since `*args` comes in between.
    places = {name: place - len(names) for place, name in enumerate(names)}
    most = len(parameters[0])

    @functools.wraps(fn)
    def checked(*args: Any, **kwargs: Any) -> Any:
        if inside_shard.get():
            refuse_inside_shard(op)
        mesh: Any = _split_mesh(args) or (kwargs and _keyword_mesh(kwargs))
        journal = mesh and mesh.transport.journal
        if not journal or journal.busy:
            return fn(*args, **kwargs)
        whole = mesh.check == "values"
        values = []
        for arg in args:
            values.append(arg if type(arg) in PLAIN else describe(arg, whole))
        values += defaults[len(args) if len(args) < most else most :]
        for name in kwargs:
            if name in places:  # ops take no `**kwargs`, so `fn` refuses any other
                values[places[name]] = describe(kwargs[name], whole)
        journal.note((op, values), parameters, sys._getframe(1))
        journal.busy = True
        try:
            return fn(*args, **kwargs)
        finally:
            journal.busy = False

    return checked  # type: ignore[return-value]


def note(mesh: Mesh, op: str, /, **arguments: Any) -> None:
    """Note a call by hand: for ops whose arguments rightly differ between ranks, and for state."""
    refuse_inside_shard(op)
    if journal := mesh.transport.journal:
        whole = mesh.check == "values"
        values = [v if type(v) in PLAIN else describe(v, whole) for v in arguments.values()]
        journal.note((op, values), ((), tuple(arguments)), sys._getframe(1))


def _signature(fn: Callable[..., Any]) -> tuple[Parameters, list[Any]]:
    """The names of `fn`'s parameters, and their described defaults."""
    found = inspect.signature(fn).parameters.values()
    leading = [p for p in found if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    trailing = [p for p in found if p.kind is p.KEYWORD_ONLY]
    defaults = [
        b"left out" if p.default is p.empty else describe(p.default, False)
        for p in leading + trailing
    ]
    return (tuple(p.name for p in leading), tuple(p.name for p in trailing)), defaults


def _split_mesh(values: Any) -> Any:
    """The mesh of the first split tensor among `values`, or in a list among them."""
    for value in values:
        kind = type(value)
        if kind is Tensor:
            if value._data.layout.split is not None:
                return value._data.mesh
        elif (kind is list or kind is tuple) and (mesh := _list_mesh(value)):
            return mesh
    return None


def _list_mesh(values: Any) -> Any:
    """A list of numbers, which may be long, is passed over without a Python loop."""
    return Tensor in map(type, values) and _split_mesh(values)


def _keyword_mesh(kwargs: dict[str, Any]) -> Any:
    return _split_mesh(kwargs.values()) or (kwargs.get("split") is not None and get_mesh())
