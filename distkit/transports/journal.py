"""The calls that this rank has made since ranks last compared them."""

import marshal
import sys
from collections import deque
from types import CodeType, FrameType
from typing import Any, NamedTuple

from xxhash import xxh3_64

KEPT = 2048  # calls remembered for a report; the digest covers all of them
_OWN = "distkit."


class Call(NamedTuple):
    op: str
    arguments: dict[str, Any]
    place: str


class Journal:
    """A running digest of calls, and enough of the calls to say which one differed."""

    def __init__(self) -> None:
        self.busy = False  # inside a noted call, whose inner calls say nothing new
        self._digest = xxh3_64()
        self._entries: deque[tuple[bytes, tuple[str, ...], CodeType, int]] = deque(maxlen=KEPT)
        self._count = 0

    def note(self, call: tuple[str, Any, Any], names: tuple[str, ...], frame: Any) -> None:
        """Add `call`: an op, its described positional arguments (called `names`) and keywords."""
        # Version 2 has no back-references, so equal values give equal bytes.
        data = marshal.dumps(call, 2)
        self._digest.update(data)
        while frame.f_globals.get("__name__", "").startswith(_OWN) and frame.f_back:
            frame = frame.f_back
        self._entries.append((data, names, frame.f_code, frame.f_lasti))
        self._count += 1

    def digest(self) -> int:
        return self._digest.intdigest()

    def clear(self) -> None:
        self._digest.reset()
        self._entries.clear()
        self._count = 0

    def calls(self) -> dict[int, Call]:
        """The remembered calls, by their position since the last comparison."""
        calls = {}
        first = self._count - len(self._entries)
        for position, (data, names, code, offset) in enumerate(self._entries, first):
            op, args, keywords = marshal.loads(data)
            labels = [*names, *(f"argument {i + 1}" for i in range(len(names), len(args)))]
            arguments = {**dict(zip(labels, args)), **dict(keywords)}
            calls[position] = Call(op, arguments, _place(code, offset))
        return calls


def _place(code: CodeType, offset: int) -> str:
    line = next((line for start, stop, line in code.co_lines() if start <= offset < stop), "?")
    return f"{code.co_filename}:{line}"


def _entry_point() -> tuple[str, str]:
    name = "a call"
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").startswith(_OWN):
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
