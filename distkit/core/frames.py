"""Telling the user's frames from distkit's own."""

from types import FrameType
from typing import Any

from distkit.core.errors import OWN_PREFIX


class _OwnModules(dict[Any, bool]):
    def __missing__(self, name: Any) -> bool:
        return self.setdefault(name, str(name).startswith(OWN_PREFIX))


is_own = _OwnModules()  # by a module's name


def user_frame(frame: FrameType) -> FrameType:
    """The nearest frame outside distkit, from `frame` outwards; else the outermost."""
    while is_own[frame.f_globals.get("__name__")] and (caller := frame.f_back):
        frame = caller
    return frame
