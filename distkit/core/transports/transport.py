"""One mesh's link to its other ranks."""

import contextlib
import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any, TypeVar

from xxhash import xxh3_64_intdigest

from distkit.core.devices.base import Array
from distkit.core.errors import RankError
from distkit.core.transports.agreement import board
from distkit.core.transports.agreement.cells import watch_cells
from distkit.core.transports.agreement.control import Control, Round
from distkit.core.transports.agreement.joining import control_for
from distkit.core.transports.agreement.journal import Journal
from distkit.core.transports.agreement.reports import summarize
from distkit.core.transports.carriers import pickles
from distkit.core.transports.carriers.host import HostCarrier, Messages
from distkit.core.transports.process.environment import RANK_PID, detect_launch
from distkit.core.transports.process.exits import guard, guard_launched_rank
from distkit.core.transports.process.runtime import running_mpi, start_mpi
from distkit.core.transports.tally import tally

T = TypeVar("T")
Action = Callable[[], Any]
_SHARE, _DEAL = 1, 4  # signatures

_forked: list[bool] = []  # not empty in a forked child; asking for the pid is a system call
os.register_at_fork(after_in_child=lambda: _forked.append(True))


def _nothing() -> None:
    pass


class Transport:
    """A mesh of one rank, which has nobody to reach; and the interface for more."""

    rank, size = 0, 1
    members: tuple[int, ...] = (0,)  # the ranks' numbers in the world, by which errors name them
    journal: Journal | None = None
    bytes_sent = 0  # of array data, by this rank
    uses_network = False  # whether some of the ranks share no memory

    def __init__(self, comm: Any = None) -> None:
        self.comm = comm

    def check(self, signature: int, always: bool = False, size: int = 0) -> int:
        """Meet the other ranks before moving data. `always`: even with the check off.

        Returns the largest `size` of the ranks that it met.
        """
        return size

    def transfer(self, sends: Messages, receives: Messages, meanwhile: Action = _nothing) -> None:
        """Send and fill arrays of any strides. Every rank calls it, after a `check`."""
        meanwhile()

    def swap(
        self, signature: int, sends: Messages, receives: Messages, meanwhile: Action = _nothing
    ) -> None:
        """`check`, and `transfer`. On one host small arrays travel with the check itself."""
        meanwhile()

    def post(self, sends: Messages, receives: Messages, tag: int) -> Callable[[], bool]:
        """Begin to send and fill contiguous host arrays. Returns a test of whether they are done.

        The data moves while that test or a check polls. `tag`, above 0, keeps these messages apart
        from others that are under way. All must be done before the next `transfer`.
        """
        return lambda: True

    def wait(self, done: Callable[[], Any]) -> None:
        """Poll `done`, which tests posted messages, until it is true."""
        done()

    def all_gather(self, signature: int, flat: Array, counts: Sequence[int]) -> None:
        """`check`, and complete `flat`, of which each rank has filled its run of `counts`."""

    def desks(self) -> memoryview | None:
        """Memory that all ranks share, if they can, with an equal part for each to write to.

        It is the caller's from a `check` on. What a rank writes before one, all can read after it.
        """
        return None

    def count_sent(self, nbytes: int) -> None:
        self.bytes_sent += nbytes
        tally.sent += nbytes

    def share(self, value: T) -> list[T]:
        """Every rank's small, picklable `value`."""
        return [value]

    def deal(self, values: list[T]) -> list[T]:
        """Hand rank `r` the small, picklable `values[r]`; return what each handed this rank."""
        return values

    def fail(self, error: BaseException) -> None:
        """Tell the other ranks that work on this rank's shards raised `error`."""

    def together(self, fn: Callable[[], T]) -> list[T]:
        """Every rank's small result of `fn`. If it raises anywhere, it raises on every rank."""
        return [fn()]

    @contextlib.contextmanager
    def while_waiting(self, errand: Callable[[], bool]) -> Iterator[None]:
        """Within the block, waits call `errand`, which returns whether it has nothing to do."""
        yield

    def confer(self, value: T | None) -> list[T] | None:
        """`share` in one round and with no check, so that the last rank to come need not wait.

        Every rank must be sure to make this call next, even after an error. All get None if one
        passes None, or if a value is larger than any so far; then they can use `share`.
        """
        return None if value is None else [value]


class MpiTransport(Transport):
    def __init__(self, control: Control, timeout: float, checks: bool) -> None:
        super().__init__(control.user_comm)
        self.control = control
        self._host = HostCarrier(control.mpi, control.data_comm)
        self.carrier: Any = self._host
        self.is_on_cpus = True
        self.rank, self.size = control.comm.rank, control.comm.size
        self.members, self.uses_network = control.members, not control.board
        self.journal = control.journal if checks else None
        self._timeout = timeout
        self._poison: str | None = None
        self._own_failure: tuple[Round, str] | None = None
        self._room = 0  # for each rank's pickle in `confer`

    def check(self, signature: int, always: bool = False, size: int = 0) -> int:
        control = self.control
        if _forked or control.mpi.Is_finalized():
            raise _no_mpi()
        if self._own_failure:
            self._settle_failure()
        if self._poison:
            raise RankError(f"this mesh is unusable; init() makes a new one. Cause: {self._poison}")
        if not (self.journal or always or control.watch.broken):
            return size
        try:
            return control.check(signature, self._timeout, size)
        except RankError as error:
            # A notebook's cell fails between calls, so its tensors are still good.
            if control.rounds not in control.watch.failed_cells:
                self._poison = str(error)
            raise

    def transfer(self, sends: Messages, receives: Messages, meanwhile: Action = _nothing) -> None:
        self._count(sends)
        self._carry(self.carrier.transfer, sends, receives, self._wait, meanwhile)

    def post(self, sends: Messages, receives: Messages, tag: int) -> Callable[[], bool]:
        self._count(sends)
        return self._carry(self._host.post, sends, receives, tag)

    def wait(self, done: Callable[[], Any]) -> None:
        self._carry(self._wait, done)

    def swap(
        self, signature: int, sends: Messages, receives: Messages, meanwhile: Action = _nothing
    ) -> None:
        if not self._by_mail(signature, sends, receives):
            return self.transfer(sends, receives, meanwhile)
        try:
            meanwhile()
        except Exception as error:
            self.fail(error)
            raise

    def all_gather(self, signature: int, flat: Array, counts: Sequence[int]) -> None:
        runs = {r: [flat[stop - counts[r] : stop]] for r, stop in enumerate(accumulate(counts))}
        own = runs.pop(self.rank)
        sends = dict.fromkeys(runs, own)
        if self._by_mail(signature, sends, runs):
            return
        if self._carry(self.carrier.all_gather, flat, counts, self._wait):
            self._count(sends)
        else:
            self.transfer(sends, runs)

    def _by_mail(self, signature: int, sends: Messages, receives: Messages) -> bool:
        """Make the check. Returns whether the arrays came with it, as on all ranks or on none."""
        seats: Any = self.control.board if self.journal and not _forked else None
        fits = seats and self.is_on_cpus and board.post(seats, self.rank, sends, receives)
        if self.check(signature, False, not fits) or not board.collect(seats, self.rank, receives):
            return False
        self._count(sends)
        return True

    def desks(self) -> memoryview | None:
        return self._carry(lambda: self.control.desks)

    def share(self, value: T) -> list[T]:
        own = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        self.control.mark = xxh3_64_intdigest(own) >> 1
        longest = self.check(_SHARE, always=True, size=len(own))
        if self.control.mark:  # which spares a network a round of messages
            return [pickle.loads(own) for _ in range(self.size)]
        return self._carry(pickles.all_gather, self.control.comm, own, longest, self._wait)

    def deal(self, values: list[T]) -> list[T]:
        self.check(_DEAL, always=True)
        return self._carry(pickles.all_to_all, self.control.comm, values, self._wait)

    def fail(self, error: BaseException) -> None:
        if _forked or self.control.mpi.Is_finalized():
            return
        if not self.journal:
            self.control.abandon(error)
        elif self._own_failure:
            self._settle_failure()
        if not (self._poison or self.control.watch.broken):
            self._own_failure = self.control.report_failure(error), summarize(error)

    def together(self, fn: Callable[[], T]) -> list[T]:
        own: Exception | None = None
        try:
            outcome: tuple[Any, Exception | None] = fn(), None
        except Exception as error:
            own, outcome = error, (None, _portable(error))
        outcomes = self.share(outcome)
        failed = [rank for rank, (_, error) in enumerate(outcomes) if error is not None]
        if not failed:
            return [result for result, _ in outcomes]
        first: Any = own if failed[0] == self.rank else outcomes[failed[0]][1]
        if len(failed) < self.size:
            first.add_note(f"Raised on rank {self.members[failed[0]]}, and repeated on every rank.")
        raise first

    @contextlib.contextmanager
    def while_waiting(self, errand: Callable[[], bool]) -> Iterator[None]:
        self.control.watch.errand = errand
        try:
            yield
        finally:
            self.control.watch.errand = None

    def confer(self, value: T | None) -> list[T] | None:
        def wait(done: Callable[[], Any]) -> Any:
            return self.control.watch.wait(done, self._timeout)

        if self.control.watch.broken:
            return None
        comm = self.control.data_comm
        values, self._room = self._carry(pickles.all_gather_within, comm, value, self._room, wait)
        return values

    def _count(self, sends: Messages) -> None:
        sent = 0
        for arrays in sends.values():
            for array in arrays:
                sent += array.nbytes
        self.count_sent(sent)

    def _wait(self, done: Callable[[], Any]) -> Any:
        return done() or self.control.watch.wait(done, self._timeout, may_sleep=False)

    def _carry(self, action: Callable[..., T], *args: Any) -> T:
        try:
            return action(*args)
        except BaseException as error:
            self.control.abandon(error)
            raise

    def _settle_failure(self) -> None:
        assert self._own_failure
        (reported, cause), self._own_failure = self._own_failure, None
        if not self.control.all_failed_alike(reported, self._timeout):
            self._poison = f"rank {self.control.world_rank} failed: {cause}"


def _no_mpi() -> RuntimeError:
    if _forked:
        return RuntimeError("a child process cannot communicate on its parent's mesh")
    return RuntimeError("MPI.Finalize() was called; distkit cannot reach other ranks after it")


def _portable(error: Exception) -> Exception:
    """`error` if it survives pickling, else a RuntimeError with its text."""
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(summarize(error))
    return copy


def connect(comm: Any, timeout: float, checks: bool) -> Transport:
    """Join the ranks of `comm`, or of the job; MPI is started only where there is a job."""
    if RANK_PID not in os.environ and detect_launch():
        guard_launched_rank()  # the import was told not to
    if comm is None and not detect_launch() and not running_mpi():
        return Transport()
    mpi = start_mpi()
    if mpi.COMM_WORLD.size > 1:
        guard(mpi)
    control = control_for(mpi, mpi.COMM_WORLD if comm is None else comm, timeout)
    if control.comm.size == 1:
        return Transport(control.user_comm)
    control.regain_step()
    watch_cells()
    return MpiTransport(control, timeout, checks)
