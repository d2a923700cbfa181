"""Waiting for other ranks, with an ear for their notices and an eye on the clock."""

import os
import time
from collections.abc import Callable
from typing import Any, NoReturn

from distkit.errors import RankError, RankTimeoutError
from distkit.transports.journal import current_call
from distkit.transports.reports import explain_timeout

_SPINS = range(64)  # polls before a waiting rank starts to yield its core
_QUIET = 0.005  # seconds of waiting before it listens for notices, and may sleep
_LONGEST_NAP = 0.01
_ROLL_CALL = 1.0  # seconds that ranks get to say that they are present


class Watch:
    """Notices are small messages that a rank sends to all others, and only when in trouble."""

    def __init__(self, comm: Any) -> None:
        self.comm = comm
        self.broken: Exception | None = None  # once set, these ranks can no longer be used
        self.speaker = comm.rank  # the rank that is best placed to tell the user why
        self.failures: dict[int, tuple[int, str]] = {}  # by round: a failed rank and its error
        self._present: set[int] = set()
        self._timed_out_after: float | None = None
        self._sending: list[Any] = []

    def announce(self, kind: str, detail: Any = None) -> None:
        others = (rank for rank in range(self.comm.size) if rank != self.comm.rank)
        self._sending = [request for request in self._sending if not request.Test()]
        self._sending += [self.comm.isend((kind, self.comm.rank, detail), rank) for rank in others]

    def listen(self) -> None:
        while message := self.comm.improbe():
            kind, rank, detail = message.recv()
            if kind == "failed":
                self.failures.setdefault(detail[0], (rank, detail[1]))
            elif kind == "present":
                self._timed_out_after = detail
                self._present.add(rank)
                self._answer()
            else:
                self.give_up(RankError(f"rank {rank} failed and cannot go on: {detail}"), rank)

    def give_up(self, error: Exception, speaker: int) -> NoReturn:
        self.broken, self.speaker = error, speaker
        raise error

    def wait(self, done: Callable[[], Any], timeout: float | None, may_sleep: bool = True) -> Any:
        """Poll `done` until its result is true, and return that.

        A `timeout` of 0 never expires, but yields to another rank's; None ignores that too.
        Data moves only while MPI is polled, so transfers must not sleep.
        """
        for _ in _SPINS:
            if result := done():
                return result
        start = time.monotonic()
        while not (result := done()):
            waited = time.monotonic() - start
            if waited > _QUIET:
                self.listen()
                self._check_deadline(waited, timeout)
            if waited > _QUIET and may_sleep:
                time.sleep(min(waited / 50, _LONGEST_NAP))
            else:
                os.sched_yield()
        return result

    def _check_deadline(self, waited: float, timeout: float | None) -> None:
        if timeout and waited > timeout:
            self._timed_out_after = timeout
        if timeout is None or self._timed_out_after is None:
            return
        self._answer()
        deadline = time.monotonic() + _ROLL_CALL
        while time.monotonic() < deadline:
            self.listen()
            time.sleep(_LONGEST_NAP)
        missing = [rank for rank in range(self.comm.size) if rank not in self._present]
        text = explain_timeout(current_call(), self._timed_out_after, missing)
        self.give_up(RankTimeoutError(text), min(self._present))

    def _answer(self) -> None:
        if self.comm.rank not in self._present:
            self._present.add(self.comm.rank)
            self.announce("present", self._timed_out_after)
