"""Turning SIGTERM and SIGUSR1 into a request to stop, which the program honours when it can."""

import os
import signal
import threading
from typing import Any

from distkit.transports.process.notices import tell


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
    for number in (signal.SIGTERM, signal.SIGUSR1):
        _replaced[number] = signal.signal(number, _receive)
        # C libraries, unlike Python, may take an interrupted system call for an error.
        signal.siginterrupt(number, False)
    tell("polling")


def _receive(number: int, frame: object) -> None:
    _Request.received = True
    if number == signal.SIGTERM:
        tell("terminated")


def _forget() -> None:
    """A forked worker never asks, and `multiprocessing` counts on SIGTERM to end it."""
    for number, handler in _replaced.items():
        if signal.getsignal(number) is _receive:
            signal.signal(number, handler or signal.SIG_DFL)
    _replaced.clear()


os.register_at_fork(after_in_child=_forget)
