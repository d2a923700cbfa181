"""Turning SIGTERM and SIGUSR1 into a request to stop, which the program honours when it can."""

import atexit
import os
import signal
import threading
from typing import Any

from distkit.core.transports.process.notices import tell

SIGNALS = (signal.SIGTERM, signal.SIGUSR1)


class _Request:
    received = False
    granted = False


_replaced: dict[int, Any] = {}  # the handlers from before, by signal


def is_requested() -> bool:
    """Whether this process has been asked to stop. The first call starts to listen."""
    if not _replaced:
        _listen()
    return _Request.received


def grant() -> None:
    """All ranks are about to learn of the request."""
    if not _Request.granted:
        _Request.received = _Request.granted = True
        tell("stopping")


def _listen() -> None:
    if threading.current_thread() is not threading.main_thread():
        raise RuntimeError(
            "should_stop: make the first call in the main thread, the only one in which Python "
            "can set signal handlers"
        )
    for number in SIGNALS:
        _replaced[number] = signal.signal(number, _receive)
        # C libraries, unlike Python, may take an interrupted system call for an error.
        signal.siginterrupt(number, False)
    # After a restart, the launcher has held a warning back for this moment.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGUSR1])
    tell("polling")


def _receive(number: int, frame: object) -> None:
    _Request.received = True
    if number == signal.SIGTERM:
        tell("terminated")


def _forget() -> None:
    """`multiprocessing` counts on SIGTERM to end a forked worker. SIGUSR1 stays harmless."""
    if signal.getsignal(signal.SIGTERM) is _receive:
        signal.signal(signal.SIGTERM, _replaced.get(signal.SIGTERM) or signal.SIG_DFL)
    if signal.getsignal(signal.SIGUSR1) is _receive:
        signal.signal(signal.SIGUSR1, _replaced.get(signal.SIGUSR1) or (lambda *_: None))
    _replaced.clear()


@atexit.register
def _ignore_to_the_end() -> None:
    """Python drops its handlers long before it exits, and MPI is finalised after that."""
    for number in _replaced:
        if signal.getsignal(number) is _receive:
            signal.signal(number, signal.SIG_IGN)


os.register_at_fork(after_in_child=_forget)
