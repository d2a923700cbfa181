"""How a rank ends: together with the others, or by ending the whole job."""

import atexit
import contextlib
import os
import sys
import time
import traceback
from types import TracebackType
from typing import Any

from distkit.core.errors import MismatchError, RankError, RankTimeoutError
from distkit.core.transports.agreement.control import Control, Round
from distkit.core.transports.agreement.joining import controls, publish_departure
from distkit.core.transports.agreement.reports import name_ranks, summarize
from distkit.core.transports.process.aborting import TURN, abort, await_turn, flush, say
from distkit.core.transports.process.environment import claim_rank, detect_launch
from distkit.core.transports.process.lineage import find_owner
from distkit.core.transports.process.notices import tell_failure, tell_shared_memory
from distkit.core.transports.process.runtime import running_mpi, start_mpi

_COMPARE = 1.0  # seconds to learn which ranks have this same error


class _Guard:
    pid: int | None = None
    watches_finalize = False
    finished = False
    abort_status = 0
    previous_hook = staticmethod(sys.__excepthook__)


def guard_launched_rank() -> None:
    """On import: a rank can fail or leave even before its first distkit call."""
    claim_rank(find_owner())
    launch = detect_launch()
    if launch and launch.size != 1:
        guard(running_mpi())


def guard(mpi: Any) -> None:
    """Make sure that this rank's end, whatever its cause, cannot leave others waiting."""
    if _Guard.pid is None:
        _Guard.pid = os.getpid()
        claim_rank(_Guard.pid)
        _Guard.previous_hook = staticmethod(sys.excepthook)
        sys.excepthook = _on_exception
        atexit.register(_on_exit)
        _heed_mpi4py_runner()
    if mpi and not _Guard.watches_finalize:
        _Guard.watches_finalize = True
        tell_shared_memory()
        # MPI deletes COMM_SELF's attributes first thing in Finalize, while it still works.
        key = mpi.Comm.Create_keyval(delete_fn=lambda *_: _finish(mpi))
        mpi.COMM_SELF.Set_attr(key, True)


def _heed_mpi4py_runner() -> None:
    """`python -m mpi4py` aborts on `sys.exit(3)`, but only after the wait in `_on_exit`."""
    runner: Any = sys.modules.get("mpi4py.run")
    if runner is None:
        return
    original = runner.set_abort_status

    def set_abort_status(status: Any) -> None:
        code = getattr(status, "code", status)
        _Guard.abort_status = (code % 256 or 1) if code and isinstance(code, int) else bool(code)
        original(status)

    runner.set_abort_status = set_abort_status


def _needs_no_abort() -> bool:
    """A scheduler's task that is not running MPI: only its exit status can tell the others."""
    launch = detect_launch()
    return not running_mpi() and not (launch and launch.is_mpiexec)


def _on_exit() -> None:
    if _Guard.pid != os.getpid() or _needs_no_abort():
        return
    if _Guard.abort_status:
        say(f"distkit: rank {_world_rank()} exited with status {_Guard.abort_status:d}\n")
        abort(_Guard.abort_status)
    if not _Guard.finished and (error := _missed_exception()):
        await_turn()
        say(f"distkit: rank {_world_rank()} failed: {summarize(error)}\n")
        abort()
    launch = detect_launch()
    if launch and launch.is_mpiexec and "mpi4py.MPI" not in sys.modules:
        # Otherwise the other ranks would wait inside MPI_Init, beyond any timeout.
        flush()
        with contextlib.suppress(RuntimeError):
            start_mpi()
    if mpi := running_mpi():
        _finish(mpi)


def _missed_exception() -> BaseException | None:
    """What ended the program, if the user's own `sys.excepthook` has replaced distkit's."""
    trace = getattr(sys, "last_traceback", None)
    # Consoles and pytest keep exceptions here too, but catch them below the outermost frame.
    if trace is None or trace.tb_frame.f_back or hasattr(sys, "ps1"):
        return None
    return sys.last_value


def _finish(mpi: Any) -> None:
    if _Guard.finished or _Guard.pid != os.getpid():
        return
    _Guard.finished = True
    flush()
    try:
        _wait_for_all(mpi)
    except (MismatchError, RankError, RankTimeoutError) as error:
        tell_failure(error)
        await_turn()
        say(f"distkit.{type(error).__name__}: {error}\n")
        abort()
    except KeyboardInterrupt:
        # MPI_Finalize would wait for the same ranks, and cannot be interrupted.
        abort()


def _wait_for_all(mpi: Any) -> None:
    """Poll all groups at once: a rank that waits in one must still be heard in the others."""
    for control in controls.values():
        if control.watch.broken:
            raise control.watch.broken
    rounds = {control: control.announce_finish() for control in controls.values()}
    # Others may be waiting to make a new mesh with this rank, unless all of them finish now.
    in_world = any(control.comm.size == mpi.COMM_WORLD.size for control in rounds)
    if not (in_world and _settle(rounds, time.monotonic() + _COMPARE)):
        publish_departure(mpi)
        _settle(rounds, float("inf"))


def _settle(rounds: dict[Control, Round], deadline: float) -> bool:
    """Drop each group from `rounds` once all its ranks have finished. False at the `deadline`."""

    def poll() -> bool:
        for control, last in list(rounds.items()):
            control.watch.listen()
            if last.done() and not control.conclude_finish(rounds.pop(control)):
                rounds[control] = control.announce_finish()
        return not rounds or time.monotonic() > deadline

    if rounds:
        next(iter(rounds)).watch.wait(poll, 0)
    return not rounds


def _on_exception(
    kind: type[BaseException], error: BaseException, trace: TracebackType | None
) -> None:
    if _Guard.pid != os.getpid() or _Guard.finished:
        _Guard.previous_hook(kind, error, trace)
    elif _needs_no_abort():
        # Python ends the program as usual, and so runs its `atexit` handlers.
        _report(f"rank {_world_rank()} failed", error, trace)
    else:
        try:
            flush()
            _report(_take_the_floor(error), error, trace)
        finally:
            abort()


def _report(what: str, error: BaseException, trace: TracebackType | None) -> None:
    headline = f"distkit: {what}:\n"
    if _Guard.previous_hook is sys.__excepthook__:
        say(headline + "".join(traceback.format_exception(type(error), error, trace)))
    else:
        say(headline)
        _Guard.previous_hook(type(error), error, trace)


def _take_the_floor(error: BaseException) -> str:
    """Wait while a better placed rank may still end the job; then return this one's headline."""
    rank = _world_rank()
    if isinstance(error, RankError | RankTimeoutError):
        await_turn()
        return f"rank {rank} cannot go on"
    alike = _ranks_failing_alike(error)
    if alike is None:
        # Most such errors, a failed import or Ctrl-C, hit every rank.
        time.sleep(_COMPARE if rank else 0)
    elif alike[0] != rank:
        time.sleep(TURN)
    if others := [other for other in alike or () if other != rank]:
        return f"rank {rank} failed, and so did {name_ranks(others)}"
    return f"rank {rank} failed"


def _ranks_failing_alike(error: BaseException) -> list[int] | None:
    """By their numbers in the world, in order. None if this rank cannot ask the others."""
    members = max(controls, key=len, default=())
    if not members or not running_mpi() or controls[members].watch.broken:
        return None
    control = controls[members]
    last, deadline = control.report_once(error), time.monotonic() + _COMPARE
    with contextlib.suppress(RankError, RankTimeoutError):
        control.watch.wait(lambda: last.done() or time.monotonic() > deadline, 0)
        if last.done() and last.agreed():
            return sorted(members)
        control.watch.listen()
    if control.watch.broken:
        return None
    causes = {**control.watch.failures.get(last.number, {}), control.comm.rank: summarize(error)}
    return sorted(members[rank] for rank, cause in causes.items() if cause == summarize(error))


def _world_rank() -> int:
    launch, mpi = detect_launch(), running_mpi()
    return launch.rank if launch else mpi.COMM_WORLD.rank if mpi else 0
