"""The calls that this rank has made since ranks last compared them."""

import marshal
import sys
from types import CodeType, FrameType
from typing import Any, NamedTuple

from xxhash import xxh3_64

from distkit.core.errors import NOT_USERS, OWN_PREFIX

KEPT = 2048  # the first calls, remembered for a report; the digest covers all of them
_WRAPPERS = ("checked", "unrepeated", "traced", "traced_call")

# An op, its parameters' names, how many of those come before its `*args`, and the descriptions of
# their defaults.
Signature = tuple[str, tuple[str, ...], int, tuple[Any, ...]]


class Call(NamedTuple):
    op: str
    arguments: dict[str, Any]
    place: str


class Journal:
    """A running digest of calls, and enough of the calls to say which one differed.

    The engine notes a call by adding its op and its arguments, marshalled, to `texts`. For the
    first calls it also adds four items to `entries`: that text, the signature, and the code and
    offset of the user's frame.
    """

    __slots__ = ("_digest", "busy", "entries", "platforms", "texts")

    def __init__(self) -> None:
        self.busy = False  # inside a noted call, whose inner calls say nothing new
        self.platforms: dict[int, str] = {}  # what each rank runs on, which may explain a mismatch
        self._digest = xxh3_64()
        self.texts: list[bytes] = []  # that the digest has yet to take in
        self.entries: list[Any] = []

    def digest(self) -> int:
        self._digest.update(b"".join(self.texts))
        self.texts.clear()
        return self._digest.intdigest()

    def clear(self) -> None:
        self._digest.reset()
        self.texts.clear()
        self.entries.clear()

    def calls(self) -> list[Call]:
        calls = []
        for data, (_, named, leading, _), code, offset in zip(*[iter(self.entries)] * 4):
            op, *values = marshal.loads(data)
            unnamed = [f"argument {leading + i + 1}" for i in range(len(values) - len(named))]
            names = [*named[:leading], *unnamed, *named[leading:]]
            calls.append(Call(op, dict(zip(names, values)), _place(code, offset)))
        return calls


def _place(code: CodeType, offset: int) -> str:
    line = next((line for start, stop, line in code.co_lines() if start <= offset < stop), "?")
    return f"{code.co_filename}:{line}"


def _entry_point() -> tuple[str, str]:
    name = "a call"
    frame: FrameType | None = sys._getframe()
    while frame and (module := str(frame.f_globals.get("__name__"))).startswith(NOT_USERS):
        called = frame.f_code.co_name
        if module.startswith(OWN_PREFIX) and called.isidentifier() and called not in _WRAPPERS:
            name = called
        frame = frame.f_back
    return name, _place(frame.f_code, frame.f_lasti) if frame else "the job's steps"


def call_site() -> str:
    """The user's file and line that called into distkit."""
    return _entry_point()[1]


def current_call() -> str:
    """The distkit call that this thread is inside, and where the user made it."""
    return " at ".join(_entry_point())
