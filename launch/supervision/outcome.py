"""What became of one attempt at a job: its status, the rank to blame, and whether to try again."""

import signal
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

# One failure sets off others. The blame goes to the first of the lowest order.
_OWN, _SILENT, _UNCLEAR = range(3)
_CONSEQUENCES = {"distkit.core.errors.RankError", "mpi4py.MPI.Exception"}
# Another attempt would only repeat the one, and nobody wants it after the other.
_FINAL = {
    "distkit.core.errors.MismatchError": "the ranks disagree, and would again",
    "builtins.KeyboardInterrupt": "it was interrupted",
}
# A killed rank's sockets close before its keeper hears of it, so its peers may speak first.
_HEAD_START = 0.15


class Failure(NamedTuple):
    order: int
    when: float
    rank: int
    cause: str
    status: int  # 0 if it is not known


def signal_name(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), f"signal {number}")


@dataclass
class Outcome:
    hosts: dict[int, str] = field(default_factory=dict)  # of the ranks that have reported
    failures: dict[int, Failure] = field(default_factory=dict)  # each rank's first
    shared_memory: set[str] = field(default_factory=set)  # files that the ranks' MPI has made
    self_reported: set[int] = field(default_factory=set)  # ranks that print their own failure
    finished: set[int] = field(default_factory=set)  # ranks that ended with status 0
    returncode: int = 0  # of `mpiexec`, or of the only rank
    ending_signal: int = 0  # by which the job was told to end
    final: str = ""  # why another attempt is pointless
    has_lost_rank: bool = False
    has_silent_host: bool = False
    was_warned: bool = False  # by SIGUSR1
    was_killed: bool = False  # by the launcher, which then wants no more news
    polls: bool = False  # the program has called `should_stop`
    has_stopped: bool = False  # and was told to
    rank_was_terminated: bool = False

    def hear(self, rank: int, message: dict[str, Any]) -> None:
        """Take in a message from a rank or its keeper."""
        match message["event"]:
            case "mapped":
                self.shared_memory.update(message["paths"])
            case "polling":
                self.polls = True
            case "stopping":
                self.has_stopped = True
            case "terminated":
                # Open MPI sends SIGTERM to the survivors of a failure, which is no pre-emption.
                self.rank_was_terminated |= not self.failures
            case "failed":
                kinds = message["kinds"]
                self.final = next((_FINAL[kind] for kind in kinds if kind in _FINAL), self.final)
                order = _UNCLEAR if _CONSEQUENCES.intersection(kinds) else _OWN
                if message["is_shown"]:
                    self.self_reported.add(rank)
                self._blame(rank, order, message["cause"], message["status"])
            case "ended":
                self.end(rank, message["status"], message["dismissed"])

    def end(self, rank: int, status: int, dismissed: bool = False) -> None:
        self.has_lost_rank |= status != 0
        if status == 0:
            self.finished.add(rank)
        if status == -signal.SIGINT:
            self.final = _FINAL["builtins.KeyboardInterrupt"]
        if status < 0 and not dismissed:
            cause = f"was killed by {signal_name(-status)}"
            self._blame(rank, _OWN, cause, 128 - status, _HEAD_START)
        elif status > 0 and not dismissed:
            self._blame(rank, _OWN, f"exited with status {status}", status)

    def lose(self, rank: int, is_silent: bool) -> None:
        """The link to `rank` broke with no word of its end."""
        self.has_lost_rank = True
        self.has_silent_host |= is_silent
        if is_silent:
            self._blame(rank, _SILENT, "is out of reach: its host does not answer", 0)
        else:
            cause = "was the first to vanish (by SIGKILL, MPI_Abort or the loss of its host)"
            # After other news, this is most likely `mpiexec` ending the job.
            order, early = (_UNCLEAR, _HEAD_START) if self.failures else (_OWN, 0)
            self._blame(rank, order, cause, 0, early)

    def miss(self, ranks: int, seconds: int) -> None:
        """Not all of the `ranks` have reported in `seconds`."""
        rank = min(set(range(ranks)) - self.hosts.keys())
        self.has_silent_host = True
        self._blame(rank, _SILENT, f"did not reach the launcher within {seconds} s", 0)

    def _blame(self, rank: int, order: int, cause: str, status: int, early: float = 0) -> None:
        if not self.was_killed:
            failure = Failure(order, time.monotonic() - early, rank, cause, status)
            self.failures.setdefault(rank, failure)

    @property
    def culprit(self) -> Failure | None:
        failed = self.returncode or self.was_killed
        return min(self.failures.values(), default=None) if failed else None

    @property
    def ended_by_signal(self) -> bool:
        """A program that stopped when asked, or got to its end first, has a status of its own."""
        has_ended_itself = self.has_stopped or (self.polls and not self.returncode)
        return bool(self.ending_signal) and (self.was_killed or not has_ended_itself)

    @property
    def status(self) -> int:
        if self.ended_by_signal:
            return 128 + self.ending_signal
        if self.culprit and self.culprit.status:
            return self.culprit.status
        code = self.returncode
        return 128 - code if code < 0 else code or int(self.was_killed)

    @property
    def is_news(self) -> bool:
        """Whether `explanation` adds to what the ranks have printed."""
        if self.ended_by_signal or self.returncode < 0:
            return True
        culprit = self.culprit
        if not culprit or culprit.rank in self.self_reported:
            return False
        # A single rank has said all that `python` would. On one host, ranks vanish by MPI_Abort.
        if self.has_silent_host or len(set(self.hosts.values())) > 1:
            return True
        return len(self.hosts) > 1 and culprit.status != 0

    def explanation(self) -> str:
        """Why the status is not 0."""
        if self.ended_by_signal:
            return f"the job was ended by {signal_name(self.ending_signal)}"
        if failure := self.culprit:
            host = self.hosts.get(failure.rank) if len(set(self.hosts.values())) > 1 else None
            return f"rank {failure.rank}{f' on {host}' if host else ''} {failure.cause}"
        if self.returncode < 0:
            return f"the job was ended by {signal_name(-self.returncode)}"
        return f"the job failed with status {self.status}"

    def objection_to_restart(self) -> str:
        heeded = self.was_warned and (self.polls or self.status == 128 + signal.SIGUSR1)
        if self.ending_signal or self.has_stopped or heeded:
            return "it was told to stop"
        return self.final
