"""From a call of a NumPy function to the call of the op that stands in for it."""

import contextlib
import functools
import inspect
import operator
from collections.abc import Callable
from inspect import Parameter
from typing import Any, NamedTuple

import numpy as np

from distkit.engine.toolkit.catalog import catalog
from distkit.engine.toolkit.results import delivered

# Run shard by shard, a sort, a median or a scan would give a wrong answer and no error.
ON_THE_WHOLE = "Call it on x.numpy(), a copy of the whole array with no gradient."

# These change no value: they choose a subclass or an order in memory, or let NumPy spoil its input.
HINTS = frozenset({"subok", "order", "overwrite_input"})


def unsupported(what: str, remedy: str = ON_THE_WHOLE) -> TypeError:
    return TypeError(f"{what} is not implemented for tensors. {remedy}")


@functools.cache
def stand_ins() -> dict[Any, Callable[..., Any]]:
    """For each NumPy function, the op that is declared to stand in for it."""
    found = {}
    for declared in catalog().values():
        for name in declared.numpy:
            with contextlib.suppress(AttributeError):
                found[operator.attrgetter(name)(np)] = declared.function
    return found


class _Binding(NamedTuple):
    order: tuple[str, ...]  # NumPy's parameters that go by position; none if it takes `*args`
    defaults: dict[str, Any]  # of NumPy's parameters
    names: dict[str, str]  # our name for each parameter that we have
    leading: dict[str, Any]  # our parameters that go by position alone, with their defaults


@functools.cache
def _binding(func: Any) -> _Binding:
    """Parameters that we require are matched by position, and the others by name."""
    ours = inspect.signature(stand_ins()[func]).parameters
    try:
        theirs = inspect.signature(func).parameters
    except ValueError:
        # Before NumPy 2.4 functions written in C have no signature; ours start the same way.
        theirs = ours
    required = {
        their: own
        for their, (own, p) in zip(theirs, ours.items())
        if p.POSITIONAL_ONLY in (p.kind, theirs[their].kind)
        or (p.default is p.empty and p.kind is not p.KEYWORD_ONLY)
    }
    defaults = {name: p.default for name, p in theirs.items() if name not in required}
    is_variadic = any(p.kind is Parameter.VAR_POSITIONAL for p in theirs.values())
    leading = {name: p.default for name, p in ours.items() if p.kind is p.POSITIONAL_ONLY}
    names = {name: name for name in ours} | required
    return _Binding(() if is_variadic else tuple(theirs), defaults, names, leading)


def call_stand_in(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    order, defaults, names, leading = _binding(func)
    # NumPy's functions have parameters, such as `out`, in between those that ours have.
    given = {**dict(zip(order, args)), **kwargs}
    passed = {name: v for name, v in given.items() if not _is_default(v, defaults.get(name, ...))}
    out = None if "out" in names else passed.pop("out", None)
    if unknown := passed.keys() - names.keys() - HINTS:
        raise unsupported(f"numpy.{func.__name__} with {', '.join(sorted(unknown))}")
    named = {names[name]: value for name, value in passed.items() if name in names}
    first = [named.pop(name, default) for name, default in leading.items()] if order else args
    result = stand_ins()[func](*first, **named)
    return delivered(func.__name__, result, out)


def _is_default(value: Any, default: Any) -> bool:
    return value is default or (type(value) is type(default) is str and value == default)
