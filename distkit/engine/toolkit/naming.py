"""Several ops from one function, where they have one signature and differ only by name."""

from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, Concatenate, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


def named(fn: Callable[Concatenate[str, P], R], name: str, doc: str) -> Callable[P, R]:
    """`fn` under `name`, which it is given as its first argument."""
    # A copy and no wrapper, so that Python's own errors about arguments show `name`.
    twin: Any = FunctionType(fn.__code__, fn.__globals__, name, fn.__defaults__)
    twin.__kwdefaults__, twin.__annotations__ = fn.__kwdefaults__, fn.__annotations__
    twin.__qualname__, twin.__doc__ = name, doc
    return MethodType(twin, name)
