"""Telling the user's frames from distkit's own."""

from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

from distkit.core.errors import NOT_USERS

F = TypeVar("F", bound=Callable[..., Any])


class _OwnModules(dict[Any, bool]):
    def __missing__(self, name: Any) -> bool:
        return self.setdefault(name, str(name).startswith(NOT_USERS))


is_own = _OwnModules()  # by a module's name


def user_frame(frame: FrameType) -> FrameType:
    """The nearest frame outside distkit and PyTorch, from `frame` outwards; else the outermost."""
    while is_own[frame.f_globals.get("__name__")] and (caller := frame.f_back):
        frame = caller
    return frame


def named(fn: F, name: str) -> F:
    """Tracebacks and distkit's own messages take a call's name from its code."""
    fn.__code__ = fn.__code__.replace(co_name=name)
    fn.__name__ = fn.__qualname__ = name
    return fn
