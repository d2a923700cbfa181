"""Waiting for other ranks, with an ear for their notices and an eye on the clock."""

import os
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NoReturn

from distkit.core.errors import RankError, RankTimeoutError
from distkit.core.transports.agreement.journal import current_call
from distkit.core.transports.agreement.reports import explain_timeout
from distkit.core.transports.process.aborting import give_way
from distkit.core.transports.tally import tally

SPINS = range(64)  # polls before a waiting rank starts to yield its core
_QUIET = 0.005  # seconds of waiting before it listens for notices, and may sleep
_LONGEST_NAP = 0.01
_ROLL_CALL = 1.0  # seconds that ranks get to say that they are present


class Watch:
    """Notices are small messages that a rank sends to all others, and only when in trouble."""

    def __init__(self, comm: Any, members: tuple[int, ...]) -> None:
        self.comm, self.members = comm, members
        self.broken: Exception | None = None  # once set, these ranks can no longer be used
        self.finished = False  # this rank's program has ended
        self.failures: dict[int, dict[int, str]] = defaultdict(dict)  # by round, then by rank
        self.failed_cells: dict[int, Any] = {}  # in a notebook: by round, the cell that raised
        self._answers: dict[int, str | None] = {}  # to a roll call: where each rank waits
        self._timed_out_after: float | None = None
        self._sending: list[Any] = []
        # Moves posted messages on during a wait, and returns whether all have arrived.
        self.errand: Callable[[], bool] | None = None

    def announce(self, kind: str, *details: Any) -> None:
        notice = kind, self.comm.rank, *details
        others = (rank for rank in range(self.comm.size) if rank != self.comm.rank)
        self._sending = [request for request in self._sending if not request.Test()]
        self._sending += [self.comm.isend(notice, rank) for rank in others]

    def listen(self) -> None:
        while message := self.comm.improbe():
            match message.recv():
                case "failed", rank, number, cause:
                    self.failures[number][rank] = cause
                case "cell", _, number, cell:
                    self.failed_cells[number] = cell
                case "present", rank, seconds, waiting_in:
                    self._answers[rank] = waiting_in
                    self._answer(seconds)
                case "broken", rank, cause:
                    text = f"rank {self.members[rank]} failed and cannot go on: {cause}"
                    self.give_up(RankError(text), rank)

    def give_up(self, error: Exception, speaker: int) -> NoReturn:
        """Raise `error`, after which nothing can follow. `speaker` is best placed to explain it."""
        self.broken = error
        give_way(self.comm.rank, speaker)
        raise error

    def wait(
        self, done: Callable[[], Any], timeout: float, may_sleep: bool = True, since: float = 0
    ) -> Any:
        """Poll `done` until its result is true, and return that.

        A `timeout` of 0 never expires, but yields to another rank's. It runs from now, or `since`.
        Data moves only while MPI is polled, so transfers must not sleep.
        """
        for _ in SPINS:
            if result := done():
                return result
        began = time.monotonic()
        try:
            return self._wait_long(done, timeout, may_sleep, since or began)
        finally:
            tally.waited += time.monotonic() - began

    def _wait_long(
        self, done: Callable[[], Any], timeout: float, may_sleep: bool, start: float
    ) -> Any:
        while not (result := done()):
            waited = time.monotonic() - start
            if waited > _QUIET:
                self.listen()
                self._check_deadline(waited, timeout)
            is_idle = self.errand is None or self.errand()
            if waited > _QUIET and may_sleep and is_idle:
                time.sleep(min(waited / 50, _LONGEST_NAP))
            else:
                os.sched_yield()
        return result

    def _check_deadline(self, waited: float, timeout: float) -> None:
        if timeout and waited > timeout:
            self._answer(timeout)
        if self._timed_out_after is None or self.finished:
            return
        deadline = time.monotonic() + _ROLL_CALL
        while time.monotonic() < deadline and len(self._answers) < self.comm.size:
            time.sleep(_LONGEST_NAP)
            self.listen()
        text = explain_timeout(current_call(), self._timed_out_after, self.members, self._answers)
        self.give_up(RankTimeoutError(text), min(r for r, call in self._answers.items() if call))

    def _answer(self, seconds: float) -> None:
        """Start a roll call, or join it."""
        if self._timed_out_after is None:
            self._timed_out_after = seconds
            self._answers[self.comm.rank] = None if self.finished else current_call()
            self.announce("present", seconds, self._answers[self.comm.rank])
