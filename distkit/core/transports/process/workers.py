"""Keeping a rank's worker processes alive through a pre-emption.

A scheduler may send SIGTERM or SIGUSR1 to every process of a job. The rank still needs its workers
until it has saved, so they heed only the SIGTERM by which the rank itself ends them.
"""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator

from distkit.core.transports.process.preemption import SIGNALS

_CAN_TELL_SENDER = sys.platform == "linux"


@contextlib.contextmanager
def starting_workers() -> Iterator[None]:
    """Workers that start in this block hold both signals back until they call `shelter`."""
    # A fork server would hand its mask on to the program's other processes too.
    is_inherited = _CAN_TELL_SENDER and multiprocessing.get_start_method() != "forkserver"
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS if is_inherited else ())
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def shelter(worker: int) -> None:
    """The first call in a worker, in the form of a DataLoader's `worker_init_fn`."""
    signal.signal(signal.SIGUSR1, lambda *_: None)
    if _CAN_TELL_SENDER and (rank := multiprocessing.parent_process()):
        signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
        threading.Thread(target=_await_dismissal, args=(rank,), daemon=True).start()


def _await_dismissal(rank: multiprocessing.process.BaseProcess) -> None:
    while signal.sigwaitinfo([signal.SIGTERM]).si_pid != rank.pid and rank.is_alive():
        pass
    os._exit(0)
