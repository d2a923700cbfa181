"""The agreement check: before data moves, ranks compare digests in one small all-reduce.

Ranks on one host look at their board first, and need the all-reduce only if something is amiss.
"""

import functools
import sys
import time
import traceback
from array import array
from typing import Any, NoReturn

from xxhash import xxh3_64_intdigest

from distkit.core.errors import MismatchError, RankError
from distkit.core.transports.agreement import reports
from distkit.core.transports.agreement.board import DIFFERENT, dissent, meet, open_board, open_desks
from distkit.core.transports.agreement.journal import Journal, current_call
from distkit.core.transports.agreement.watch import SPINS, Watch
from distkit.core.transports.process.aborting import give_way

_FINISHED = xxh3_64_intdigest(b"finished")


class Round:
    """One all-reduce. Its maxima tell whether all digests are equal, whether a rank failed, the
    largest of the sizes that ranks mention, and whether they all have the same `mark`."""

    __slots__ = ("_arguments", "done", "number", "values")

    def __init__(self, mpi: Any) -> None:
        self.values = array("q", (0, 0, 0, 0, 0, 0))
        self._arguments = mpi.IN_PLACE, (self.values, mpi.INT64_T), mpi.MAX

    def start(
        self, control: "Control", signature: int, failed: bool = False, size: int = 0
    ) -> "Round":
        self.number = control.rounds = control.rounds + 1
        if control.board:
            dissent(control.board, control.rank, self.number)
        digest = control.digest(signature)
        values = self.values
        values[0], values[1], values[2], values[3] = digest, -digest, failed, size
        values[4], values[5] = control.mark, -control.mark
        self.done = control.comm.Iallreduce(*self._arguments).Test
        return self

    def agreed(self) -> bool:
        return self.values[0] == -self.values[1]

    def someone_failed(self) -> bool:
        return bool(self.values[2])


class Control:
    """The state that all meshes over one group of ranks share."""

    def __init__(self, mpi: Any, comm: Any, members: tuple[int, ...]) -> None:
        self.mpi, self.comm = mpi, comm
        self.members = members  # the ranks' numbers in the world, which reports use
        self.rank, self.world_rank = comm.rank, members[comm.rank]
        self.board = open_board(mpi, comm)
        self.data_comm = comm.Dup()
        self.user_comm = comm.Dup()  # `mesh.comm`: the user's traffic cannot meet distkit's
        self.journal = Journal()
        self.watch = Watch(comm, members)
        self.rounds = 0
        # A hash for the next check to compare. That resets it, unless it finds all ranks' equal.
        self.mark = 0
        self._ready = Round(mpi)  # reused by every check
        self._last_failure: tuple[str, Round] | None = None
        self._abandoned: list[Round] = []  # their buffers must outlive them
        self._interruptions: list[BaseException] = []
        self._out_of_step = False

    @functools.cached_property
    def desks(self) -> memoryview | None:
        """The first use is collective, and follows a check."""
        return open_desks(self.mpi, self.comm) if self.board else None

    def digest(self, signature: int) -> int:
        """Of the calls so far and `signature`, in 63 bits, so that its negative fits an int64.

        The top bit is the one to drop: small signatures differ only in their lowest.
        """
        return (self.journal.digest() ^ signature) & (2**63 - 1)

    def check(self, signature: int, timeout: float, size: int = 0) -> int:
        """Wait until every rank has made the same calls and is about to do `signature`.

        Returns the largest `size` of any rank, which saves a round when objects follow.
        """
        if self.watch.broken:
            raise RankError(f"these ranks can no longer communicate: {self.watch.broken}")
        if not self.board:
            return self._check_by_messages(signature, timeout, size)
        self.mark = 0  # a board compares no marks
        own = self.board, self.rank, self.rounds + 1, self.digest(signature), size
        since = 0.0
        try:
            for _ in SPINS:
                if (largest := meet(*own)) is not None:
                    break
            else:
                since = time.monotonic()
                largest = self._wait_at_board(own, timeout)
            self.rounds += largest != DIFFERENT
        except BaseException as error:
            self.abandon(error)
            raise
        if largest == DIFFERENT:
            return self._check_by_messages(signature, timeout, size, since)
        self.journal.clear()
        return largest

    def _wait_at_board(self, own: tuple[Any, ...], timeout: float) -> int:
        def look() -> tuple[int] | None:
            # Another rank may be waiting for a message of the user's, which moves only inside MPI.
            self.comm.Iprobe()
            return None if (verdict := meet(*own)) is None else (verdict,)

        return int(self.watch.wait(look, timeout)[0])

    def _check_by_messages(
        self, signature: int, timeout: float, size: int, since: float = 0
    ) -> int:
        watch, current = self.watch, self._ready.start(self, signature, False, size)
        try:
            done = current.done
            for _ in SPINS:  # the usual case, without the closure and the call below
                if done():
                    break
            else:
                watch.wait(lambda: done() or current.number in watch.failures, timeout, since=since)
        except BaseException as error:
            self.abandon(error)
            raise
        highest, negated_lowest, failed, largest, most, negated_least = current.values
        self.mark = most if most == -negated_least else 0
        if failed or current.number in watch.failures:
            self._ready = Round(self.mpi)  # the old one may still be under way
            self._raise_failure(current, timeout)
        if highest != -negated_lowest:
            self._raise_mismatch()
        self.journal.clear()
        return largest

    def report_failure(self, error: BaseException) -> Round:
        """Take part in the next round as a failed rank, without waiting for the others."""
        text = reports.summarize(error)
        self.watch.announce("failed", self.rounds + 1, text)
        current = Round(self.mpi).start(self, xxh3_64_intdigest(text.encode()), failed=True)
        self._lose_step(current)
        self._last_failure = text, current
        give_way(self.rank, self.rank)
        return current

    def report_once(self, error: BaseException) -> Round:
        """As `report_failure`, unless a shard has just reported this same error."""
        return self.reported(error) or self.report_failure(error)

    def reported(self, error: BaseException) -> Round | None:
        """The latest round, if this rank took part in it with `error`."""
        text, last = self._last_failure or ("", None)
        is_same = last and last.number == self.rounds and text == reports.summarize(error)
        return last if is_same else None

    def skip_round(self) -> None:
        """Take part in a round that another rank has failed, to be in step with it afterwards."""
        self._lose_step(Round(self.mpi).start(self, 0))

    def all_failed_alike(self, reported: Round, timeout: float) -> bool:
        """Whether every rank had the same error at the same call, and so is still in step."""
        self.watch.wait(reported.done, timeout)
        self.watch.listen()
        return reported.agreed()

    def abandon(self, error: BaseException) -> None:
        """Messages may be half sent, so nothing can follow them. Tell the others."""
        # Its traceback holds the buffers that MPI may still write to.
        self._interruptions.append(error)
        if not self.watch.broken:
            cause = reports.summarize(error)
            self.watch.broken = RankError(f"rank {self.world_rank} failed: {cause}")
            self.watch.announce("broken", cause)
            give_way(self.rank, self.rank)

    def regain_step(self) -> None:
        """After a failure ranks stop at different calls; a new mesh starts them afresh."""
        if self._out_of_step:
            self.journal.clear()
            self._out_of_step = False

    def announce_finish(self) -> Round:
        self.watch.finished = True
        self.regain_step()
        return Round(self.mpi).start(self, _FINISHED)

    def conclude_finish(self, last: Round) -> bool:
        """Whether, by its completed `last` round, every rank has finished. Raises if one cannot."""
        if last.someone_failed():
            # That rank may have handled its error. If not, it ends the job itself.
            self.journal.clear()
            return False
        # Extra calls at the very end harmed nobody; different ones gave wrong results.
        if not last.agreed() and (text := reports.first_difference(self._accounts(None))):
            self.watch.give_up(MismatchError(text), 0)
        return True

    def _accounts(self, waiting_in: str | None) -> list[reports.Account]:
        """Every rank's calls; raises if some have left. Only for after a round that all joined."""
        under_way = sys.exception()
        handling = "".join(traceback.format_exception(under_way)) if under_way else None
        own = reports.Account(self.world_rank, self.journal.calls(), waiting_in, handling)
        accounts: list[reports.Account] = self.comm.allgather(own)
        self.journal.clear()
        waiting = [rank for rank, account in enumerate(accounts) if account.waiting_in]
        if 0 < len(waiting) < len(accounts):
            self.watch.give_up(RankError(reports.explain_departure(accounts)), waiting[0])
        return accounts

    def _lose_step(self, current: Round) -> None:
        self._abandoned = [old for old in self._abandoned if not old.done()] + [current]
        for number in [number for number in self.watch.failures if number < current.number]:
            del self.watch.failures[number]
        self.journal.clear()
        self._out_of_step = True

    def _raise_failure(self, current: Round, timeout: float) -> NoReturn:
        self._lose_step(current)
        causes = self.watch.wait(lambda: self.watch.failures.get(current.number), timeout)
        rank = min(causes)
        give_way(self.rank, rank)
        raise RankError(
            f"rank {self.members[rank]} failed, so {current_call()} cannot go on: {causes[rank]}"
        )

    def _raise_mismatch(self) -> NoReturn:
        accounts = self._accounts(current_call())
        error = MismatchError(reports.explain_mismatch(accounts, self.journal.platforms))
        # The message quotes that rank's exception, so its traceback need not repeat it.
        error.__suppress_context__ = reports.unwinding(accounts) is accounts[self.rank]
        raise error
