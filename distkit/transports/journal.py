"""The calls that this rank has made since ranks last compared them."""

import marshal
import sys
from types import CodeType, FrameType
from typing import Any, NamedTuple

from xxhash import xxh3_64

KEPT = 2048  # the first calls, remembered for a report; the digest covers all of them
_OWN = "distkit."

# The names of an op's parameters: those before its `*args`, and those after.
Parameters = tuple[tuple[str, ...], tuple[str, ...]]


class Call(NamedTuple):
    op: str
    arguments: dict[str, Any]
    place: str


class _OwnModules(dict[Any, bool]):
    """Whether a module's name is distkit's. A look-up is faster than `startswith`."""

    def __missing__(self, name: Any) -> bool:
        self[name] = str(name).startswith(_OWN)
        return self[name]


_is_own = _OwnModules()


class Journal:
    """A running digest of calls, and enough of the calls to say which one differed."""

    __slots__ = ("_digest", "_entries", "busy")

    def __init__(self) -> None:
        self.busy = False  # inside a noted call, whose inner calls say nothing new
        self._digest = xxh3_64()
        self._entries: list[tuple[bytes, Parameters, CodeType, int]] = []

    def note(self, call: tuple[str, list[Any]], parameters: Parameters, frame: Any) -> None:
        """Add `call`: an op, and the described values of its `parameters`."""
        # Version 2 has no back-references, so equal values give equal bytes.
        data = marshal.dumps(call, 2)
        self._digest.update(data)
        if len(self._entries) < KEPT:
            while _is_own[frame.f_globals.get("__name__")] and frame.f_back:
                frame = frame.f_back
            self._entries.append((data, parameters, frame.f_code, frame.f_lasti))

    def digest(self) -> int:
        return self._digest.intdigest()

    def clear(self) -> None:
        self._digest.reset()
        self._entries.clear()

    def calls(self) -> list[Call]:
        calls = []
        for data, (leading, trailing), code, offset in self._entries:
            op, values = marshal.loads(data)
            unnamed = range(len(leading), len(values) - len(trailing))
            names = [*leading, *(f"argument {i + 1}" for i in unnamed), *trailing]
            calls.append(Call(op, dict(zip(names, values)), _place(code, offset)))
        return calls


def _place(code: CodeType, offset: int) -> str:
    line = next((line for start, stop, line in code.co_lines() if start <= offset < stop), "?")
    return f"{code.co_filename}:{line}"


def _entry_point() -> tuple[str, str]:
    name = "a call"
    frame: FrameType | None = sys._getframe()
    while frame and _is_own[frame.f_globals.get("__name__")]:
        if frame.f_code.co_name not in ("checked", "<lambda>", "<genexpr>", "<listcomp>"):
            name = frame.f_code.co_name
        frame = frame.f_back
    return name, _place(frame.f_code, frame.f_lasti) if frame else "the job's steps"


def call_site() -> str:
    """The user's file and line that called into distkit."""
    return _entry_point()[1]


def current_call() -> str:
    """The distkit call that this thread is inside, and where the user made it."""
    return " at ".join(_entry_point())
