"""How a rank ends: together with the others, or by ending the whole job."""

import atexit
import contextlib
import os
import signal
import sys
import time
import traceback
from types import TracebackType
from typing import Any, NoReturn

from distkit.errors import RankError, RankTimeoutError
from distkit.transports import reports
from distkit.transports.control import Control, Round, summarize
from distkit.transports.environment import claim_rank, detect_launch
from distkit.transports.joining import controls, publish_departure
from distkit.transports.runtime import running_mpi, start_mpi

_COMPARE = 1.0  # seconds to learn whether every rank has this same error
_DEFER = 3.0  # seconds to let a better placed rank explain and end the job
_DELIVER = 0.2  # seconds for the launcher to pass on what ranks have printed


class _Guard:
    pid: int | None = None
    watches_finalize = False
    finished = False
    previous_hook = staticmethod(sys.__excepthook__)


def guard_launched_rank() -> None:
    """On import: a rank can fail or leave even before its first distkit call."""
    launch = detect_launch()
    if launch:
        claim_rank()
    if launch and launch.size != 1:
        guard(running_mpi())


def guard(mpi: Any) -> None:
    """Make sure that this rank's end, whatever its cause, cannot leave others waiting."""
    if _Guard.pid is None:
        _Guard.pid = os.getpid()
        claim_rank()
        _Guard.previous_hook = staticmethod(sys.excepthook)
        sys.excepthook = _on_exception
        atexit.register(_on_exit)
    if mpi and not _Guard.watches_finalize:
        _Guard.watches_finalize = True
        # MPI deletes COMM_SELF's attributes first thing in Finalize, while it still works.
        key = mpi.Comm.Create_keyval(delete_fn=lambda *_: _finish(mpi))
        mpi.COMM_SELF.Set_attr(key, True)


def _on_exit() -> None:
    if _Guard.pid != os.getpid():
        return
    launch = detect_launch()
    if launch and launch.is_mpiexec and "mpi4py.MPI" not in sys.modules:
        # Otherwise the other ranks would wait inside MPI_Init, beyond any timeout.
        with contextlib.suppress(RuntimeError):
            start_mpi()
    if mpi := running_mpi():
        _finish(mpi)


def _finish(mpi: Any) -> None:
    if _Guard.finished:
        return
    _Guard.finished = True
    _flush()
    if not controls:
        publish_departure(mpi)
    try:
        _wait_for_all(list(controls.values()))
    except (RankError, RankTimeoutError) as error:
        _end_job(f"distkit: {error}\n", _DEFER)


def _wait_for_all(active: list[Control]) -> None:
    """Poll all groups at once: a rank that waits in one must still be heard in the others."""
    for control in active:
        if control.watch.broken:
            _end_job(f"distkit: {control.watch.broken}\n", _COMPARE)
    rounds = {control: control.announce_finish() for control in active}
    while rounds:
        first = next(iter(rounds))
        for control in first.watch.wait(lambda: _completed(rounds), None):
            _conclude(control, rounds)


def _completed(rounds: dict[Control, Round]) -> list[Control]:
    for control in rounds:
        control.watch.listen()
    return [control for control, last in rounds.items() if last.done()]


def _conclude(control: Control, rounds: dict[Control, Round]) -> None:
    last = rounds.pop(control)
    if last.someone_failed():
        # That rank may have handled its error. If not, it ends the job itself.
        control.journal.clear()
        rounds[control] = control.announce_finish()
    elif not last.agreed():
        accounts = control.accounts(None)
        if any(account.waiting_in for account in accounts):
            raise RankError(reports.explain_departure(accounts))
        # Extra calls at the very end harmed nobody; different ones gave wrong results.
        if text := reports.first_difference(accounts):
            _end_job(f"distkit.MismatchError: {text}\n", _DEFER if control.comm.rank else 0)


def _on_exception(
    kind: type[BaseException], error: BaseException, trace: TracebackType | None
) -> None:
    if _Guard.pid != os.getpid():
        _Guard.previous_hook(kind, error, trace)
        return
    _flush()
    mpi, launch = running_mpi(), detect_launch()
    rank = mpi.COMM_WORLD.rank if mpi and not launch else launch and launch.rank
    headline, delay = f"rank {rank} failed", 0.0
    if mpi and controls:
        control = max(controls.values(), key=lambda control: control.comm.size)
        if _all_fail_alike(control, error):
            everyone = control.comm.size == mpi.COMM_WORLD.size
            headline += ", and so did every other rank" + ("" if everyone else " of its mesh")
            delay = _DEFER if control.comm.rank else 0
        elif isinstance(error, RankError | RankTimeoutError):
            headline = f"rank {rank} cannot go on"
            delay = 0 if control.watch.speaker == control.comm.rank else _DEFER
    time.sleep(delay)
    _write(f"distkit: {headline}:\n")
    if _Guard.previous_hook is sys.__excepthook__:
        # One write, so that ranks do not interleave their lines.
        _write("".join(traceback.format_exception(kind, error, trace)))
    else:
        _Guard.previous_hook(kind, error, trace)
    _abort()


def _all_fail_alike(control: Control, error: BaseException) -> bool:
    if control.watch.broken or control.comm.size == 1 or isinstance(error, RankError):
        return False
    text, last = control.last_failure or ("", None)
    # A shard's failure has been reported already, on its way here.
    if last is None or last.number != control.rounds or text != summarize(error):
        last = control.report_failure(error)
    deadline = time.monotonic() + _COMPARE
    while not last.done():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.001)
    return bool(last.agreed())


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()


def _write(text: str) -> None:
    with contextlib.suppress(AttributeError, OSError, ValueError):
        sys.stderr.write(text)


def _end_job(text: str, delay: float) -> NoReturn:
    time.sleep(delay)
    _write(text)
    _abort()


def _abort() -> NoReturn:
    _flush()
    time.sleep(_DELIVER)
    launch = detect_launch()
    if launch and launch.is_mpiexec and "mpi4py.MPI" not in sys.modules:
        # Hydra ignores a rank that exits before MPI_Init, but not one that dies of a signal.
        os.kill(os.getpid(), signal.SIGKILL)
    if mpi := running_mpi():
        mpi.COMM_WORLD.Abort(1)
    os._exit(1)
