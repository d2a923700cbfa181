"""The agreement check: before data moves, ranks compare digests in one small all-reduce."""

from array import array
from typing import Any, NoReturn

from xxhash import xxh3_64_intdigest

from distkit.errors import MismatchError, RankError
from distkit.transports import reports
from distkit.transports.journal import Journal, current_call
from distkit.transports.watch import Watch

_FINISHED = xxh3_64_intdigest(b"finished")
_NOTICE_LENGTH = 1000  # short enough to be delivered without the sender's further help


class Round:
    """One all-reduce. Its maxima tell whether all digests are equal and whether a rank failed."""

    __slots__ = ("done", "number", "values")

    def __init__(self, control: "Control", digest: int, failed: bool = False) -> None:
        mpi = control.mpi
        control.rounds += 1
        self.number = control.rounds
        self.values = array("q", (digest >> 1, -(digest >> 1), failed))
        buffer = (self.values, mpi.INT64_T)
        self.done = control.comm.Iallreduce(mpi.IN_PLACE, buffer, mpi.MAX).Test

    def agreed(self) -> bool:
        return self.values[0] == -self.values[1]

    def someone_failed(self) -> bool:
        return bool(self.values[2])


class Control:
    """The state that all meshes over one group of ranks share."""

    def __init__(self, mpi: Any, comm: Any) -> None:
        self.mpi, self.comm = mpi, comm
        self.data_comm = comm.Dup()
        self.user_comm = comm.Dup()  # `mesh.comm`: the user's traffic cannot meet distkit's
        node = comm.Split_type(mpi.COMM_TYPE_SHARED)
        self.node_rank, self.node_size = node.rank, node.size
        node.Free()
        self.journal = Journal()
        self.watch = Watch(comm)
        self.rounds = 0
        self.last_failure: tuple[str, Round] | None = None
        self._abandoned: list[Round] = []  # their buffers must outlive them
        self._out_of_step = False

    def check(self, signature: int, timeout: float) -> None:
        """Return once every rank has made the same calls and is about to do `signature`."""
        watch = self.watch
        if watch.broken:
            raise RankError(f"these ranks can no longer communicate: {watch.broken}")
        current = Round(self, self.journal.digest() ^ signature)
        try:
            if not current.done():
                watch.wait(lambda: current.done() or current.number in watch.failures, timeout)
        except BaseException as error:
            self._abandoned.append(current)
            self.abandon(error)
            raise
        if current.number in watch.failures or current.someone_failed():
            self._raise_failure(current, timeout)
        if not current.agreed():
            self._raise_mismatch()
        self.journal.clear()

    def report_failure(self, error: BaseException) -> Round:
        """Take part in the next round as a failed rank, without waiting for the others."""
        text = summarize(error)
        current = Round(self, self.journal.digest() ^ xxh3_64_intdigest(text.encode()), True)
        self.watch.announce("failed", (current.number, text))
        self._lose_step(current)
        self.last_failure = text, current
        return current

    def abandon(self, error: BaseException) -> None:
        """Messages may be half sent, so nothing can follow them. Tell the others."""
        if not self.watch.broken:
            self.watch.broken = RankError(f"rank {self.comm.rank} failed: {summarize(error)}")
            self.watch.announce("broken", summarize(error))

    def regain_step(self) -> None:
        """After a failure ranks stop at different calls; a new mesh starts them afresh."""
        if self._out_of_step:
            self.journal.clear()
            self._out_of_step = False

    def announce_finish(self) -> Round:
        self.regain_step()
        return Round(self, self.journal.digest() ^ _FINISHED)

    def accounts(self, waiting_in: str | None) -> list[reports.Account]:
        """Every rank's calls. Blocks, so it is only for after a round that all ranks joined."""
        accounts: list[reports.Account] = self.comm.allgather(
            reports.Account(self.journal.calls(), waiting_in)
        )
        self.journal.clear()
        return accounts

    def _lose_step(self, current: Round) -> None:
        self._abandoned = [old for old in self._abandoned if not old.done()] + [current]
        self.journal.clear()
        self._out_of_step = True

    def _raise_failure(self, current: Round, timeout: float) -> NoReturn:
        watch = self.watch
        self._lose_step(current)
        watch.wait(lambda: current.number in watch.failures, timeout)
        watch.speaker, cause = watch.failures.pop(current.number)
        raise RankError(f"rank {watch.speaker} failed, so {current_call()} cannot go on: {cause}")

    def _raise_mismatch(self) -> NoReturn:
        accounts = self.accounts(current_call())
        waiting = [rank for rank, account in enumerate(accounts) if account.waiting_in]
        if len(waiting) < len(accounts):
            self.watch.give_up(RankError(reports.explain_departure(accounts)), waiting[0])
        raise MismatchError(reports.explain_mismatch(accounts))


def summarize(error: BaseException) -> str:
    text = f"{type(error).__name__}: {error}"[:_NOTICE_LENGTH]
    return text.encode(errors="backslashreplace").decode()
