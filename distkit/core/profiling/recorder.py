"""Timing the calls that a program makes into distkit."""

import functools
import os
import re
import resource
import sys
import threading
import time
from collections.abc import Callable, Sequence
from types import CodeType, FrameType
from typing import Any, TypeVar

from distkit.core.errors import OWN_PREFIX
from distkit.core.profiling.log import MOST_ROWS, OWN_CODE, Log, Row, Span
from distkit.core.transports.tally import tally

F = TypeVar("F", bound=Callable[..., Any])

Step = tuple[str, int, str]  # of deferred work: the file and line that made it, and its op

MOST_SPANS = 100_000  # in a trace, over all ranks
# The families of ops that move an operand only because its layout differs from another's.
_ALIGNING = (
    "distkit.ops.elementwise",
    "distkit.ops.linalg.products",
    "distkit.ops.indexing.assignment",
)
_REALIGNED_SHARE = 0.1  # of this rank's share of an operand; a halo is less

# The profiles under way. While it is empty, a call costs one look at this list.
recorders: list["Recorder"] = []


def timed(fn: F) -> F:
    """Have profiles see a public call. `collective` does that for the ops that it checks."""

    @functools.wraps(fn)
    def checked(*args: Any, **kwargs: Any) -> Any:
        if recorders and (recorder := next_recorder(sys._getframe(1))):
            return recorder.checked(checked, args, kwargs)
        return fn(*args, **kwargs)

    return checked  # type: ignore[return-value]


def next_recorder(caller: FrameType) -> "Recorder | None":
    """A recorder that has yet to time the call that `caller` is making.

    What distkit calls within a call belongs to that call. The user's functions, such as
    `recompute`'s, make calls of their own.
    """
    thread, frame = threading.get_ident(), _outside(caller)
    for recorder in recorders:
        if recorder.thread == thread and recorder.callers[-1] is not frame:
            return recorder
    return None


def own_recorders() -> list["Recorder"]:
    """Those of this thread."""
    return [recorder for recorder in recorders if recorder.thread == threading.get_ident()]


def _outside(frame: FrameType) -> FrameType:
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(OWN_PREFIX):
        frame = frame.f_back
    return frame


class Recorder:
    """Charges every moment of one thread to a row: that of the call under way, or the next one.

    `finish` waits for work that a call has only started, as on a GPU.
    """

    def __init__(self, rank: int, num_ranks: int, finish: Callable[[], Any]) -> None:
        self.log = Log(rank, time.time(), max(MOST_SPANS // num_ranks, 100))
        self.num_ranks, self.finish, self.thread = num_ranks, finish, threading.get_ident()
        self.callers: list[FrameType | None] = [None]  # of the calls under way
        self.on_call: Callable[[], Any] | None = None  # runs after each outermost call
        self._open: list[Row] = []  # their rows
        self._sharing: list[Row] = []  # those of the deferred steps that are running
        self._numbers: dict[tuple[CodeType, int, str], int] = {}
        self._by_line: dict[tuple[str, int, str], int] = {}
        self._memory = _Memory()
        self._zero = time.perf_counter()
        self._now, self._waited, self._sent = 0.0, tally.waited, tally.sent

    def checked(self, fn: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """`fn(*args, **kwargs)`, timed. Reports of errors pass over frames of this name."""
        frame = _outside(sys._getframe(1))
        self.charge_gap(frame)
        number = self._row(frame.f_code, frame.f_lasti, fn.__name__)
        row, start, waited, sent = self.log.rows[number], self._now, self._waited, self._sent
        self.callers.append(frame)
        self._open.append(row)
        tally.moved = None
        try:
            return fn(*args, **kwargs)
        finally:
            self.finish()
            self.callers.pop()
            self._charge(self._open.pop())
            row.calls += 1
            self.log.add_span(Span(self._now - start, start, self._waited - waited, number))
            if tally.moved and fn.__module__.startswith(_ALIGNING):
                self._note_realigned(row, self._sent - sent)
            if self.on_call and not self._open:
                self.on_call()

    def charge_gap(self, frame: FrameType | None) -> None:
        """The time since the last call: an enclosing call's, or else the program's own."""
        if self._open:
            self._charge(self._open[-1])
            return
        code, offset = (frame.f_code, frame.f_lasti) if frame else (None, 0)
        number, start = self._row(code, offset, OWN_CODE), self._now
        self._charge(self.log.rows[number])
        self.log.rows[number].calls += 1
        if self._now - start > 1e-3:
            self.log.add_span(Span(self._now - start, start, 0.0, number))

    def begin_steps(self, steps: Sequence[Step]) -> None:
        """Deferred `steps` run next, and share the time with the call under way."""
        if self._open:
            sharing = self._sharing
            self._charge(self._open[-1])
            self._sharing = sharing
        else:
            self.charge_gap(_outside(sys._getframe(1)))
        self._sharing += [self.log.rows[self._row_at(*step)] for step in steps]

    def end_steps(self) -> None:
        """They ran by themselves, so the time is theirs alone."""
        self.finish()
        if self._sharing:
            self._charge(self._sharing.pop())

    def _charge(self, row: Row) -> None:
        start, now = self._now, time.perf_counter() - self._zero
        waiting = min(tally.waited - self._waited, now - start)
        compute = now - start - waiting
        rows, self._sharing, peak = [row, *self._sharing], [], self._memory.peak(now - start)
        for each in rows:
            each.compute += compute / len(rows)
            each.peak = max(each.peak, peak)
        row.waiting += waiting
        row.sent += tally.sent - self._sent
        if waiting or row.op != OWN_CODE:
            self.log.add_time(start, now, compute * (row.op != OWN_CODE), waiting)
        self.log.length = self._now = now
        self._waited, self._sent = tally.waited, tally.sent

    def _row(self, code: Any, offset: int, op: str) -> int:
        number = self._numbers.get((code, offset, op))
        if number is None:
            file, line = (code.co_filename, _line(code, offset)) if code else ("the end", 0)
            number = self._row_at(file, line, op)
            if len(self._numbers) < 4 * MOST_ROWS:
                self._numbers[code, offset, op] = number
        return number

    def _row_at(self, file: str, line: int, op: str) -> int:
        if (file, line, op) not in self._by_line and len(self.log.rows) >= MOST_ROWS:
            file, line = "other lines", 0
        number = self._by_line.setdefault((file, line, op), len(self.log.rows))
        if number == len(self.log.rows):
            self.log.rows.append(Row(file, line, op))
        return number

    def _note_realigned(self, row: Row, sent: int) -> None:
        source, target = tally.moved.sources[0], tally.moved.target
        # An element has at least a byte, and usually four or more.
        if sent > 4 * _REALIGNED_SHARE * source.size / self.num_ranks:
            row.realigned += 1
            row.layouts = f"{source.text} to {target.text}"


def _line(code: CodeType, offset: int) -> int:
    return next((line or 0 for start, stop, line in code.co_lines() if start <= offset < stop), 0)


class _Memory:
    """The process's resident memory. Tracing each allocation would slow the job severalfold."""

    # Too short a time to fill much memory, and so not worth asking the system.
    BRIEF = 1e-3

    def __init__(self) -> None:
        self.highest = self.held = 0
        self.unseen = self.BRIEF
        self.peak(0)

    def peak(self, elapsed: float) -> int:
        """Of the latest `elapsed` seconds: exact if it is a new record, else taken at their end."""
        self.unseen += elapsed
        if self.unseen < self.BRIEF:
            return self.held
        before, self.unseen = self.highest, 0.0
        if sys.platform == "linux":
            # `getrusage` would count the record of the program that started this one.
            found = _RESIDENT.findall(os.pread(_status(os.getpid()), 1 << 16, 0))
            self.highest, self.held = (1024 * int(kibibytes) for kibibytes in found)
        else:
            self.highest = self.held = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return self.highest if self.highest > before else self.held


_RESIDENT = re.compile(rb"\nVm(?:HWM|RSS):\s*(\d+)")


@functools.cache
def _status(pid: int) -> int:
    return os.open(f"/proc/{pid}/status", os.O_RDONLY)
